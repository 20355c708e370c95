#!/usr/bin/env bash
# The kernel tests on the NEON forms, under qemu-user. Needs Debian's qemu-user and mmdebstrap, and uv.
#     scripts/test_arm.sh [PYTEST ARGUMENTS]
set -euo pipefail
cd "$(dirname "$0")/.."
root=${ARM_ROOT:-$HOME/.cache/annserve/arm64}

if [ ! -d "$root/site" ]; then
  . /etc/os-release
  mmdebstrap --quiet --variant=extract --arch=arm64 --include=python3,libstdc++6 "$VERSION_CODENAME" "$root"
  version=$(basename "$(readlink -f "$root/usr/bin/python3")")
  uv pip install --quiet --target "$root/site" --python-platform aarch64-manylinux_2_28 \
    --python-version "${version#python}" --constraint constraints.txt --requirement pyproject.toml pytest
fi

[ $# -gt 0 ] || set -- tests/kernels --ignore tests/kernels/test_other_cpus.py
# Graviton 2 and Apple's CPUs have the dot-product instruction; NUMBA_CPU_FEATURES=+neon leaves it out.
NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=${NUMBA_CPU_FEATURES:-+neon,+dotprod} \
  PYTHONPATH="$root/site:$PWD" PYTHONPYCACHEPREFIX="$root/bytecode" \
  env -u OPENBLAS_CORETYPE qemu-aarch64 -cpu neoverse-n1 -L "$root" "$root/usr/bin/python3" -m pytest -q "$@"
