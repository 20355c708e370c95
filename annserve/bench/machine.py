"""The hardware and software that figures were measured on."""

import platform
import re
import resource
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import psutil

from annserve.bench.results import Machine
from annserve.threads import usable_cpus


def describe(packages: Iterable[str]) -> Machine:
    versions = {name: version(name) for name in ("annserve", "numba", "numpy", *packages)}
    return Machine(
        cpu=_cpu(),
        threads=usable_cpus(),
        memory_bytes=psutil.virtual_memory().total,
        system=f"{platform.system()} {platform.machine()}",
        versions={"python": platform.python_version()} | {name: v for name, v in versions.items() if v},
    )


def version(package: str) -> str:
    """Empty if the package is not installed."""
    return next((found.version for found in metadata.distributions(name=package)), "")


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage starts from the peak of the parent process.
    return int(_field("/proc/self/status", "VmHWM").split()[0]) * 1024


def _cpu() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    flags = _field("/proc/cpuinfo", "flags|Features").split()
    widest = [
        name for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2"), ("asimd", "NEON")) if flag in flags
    ]
    return ", ".join([_field("/proc/cpuinfo", "model name") or platform.machine(), *widest[:1]])


def _field(path: str, name: str) -> str:
    found = re.search(rf"^(?:{name})\s*:\s*(.*)$", Path(path).read_text(), re.MULTILINE)
    return found[1] if found else ""
