"""From what the user named (files, folders, a known set) to the files to read, in order."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from annserve.datasets import catalog
from annserve.datasets.formats import SUFFIXES, suffix_of
from annserve.errors import InvalidInputError, NotFoundError

Source = str | PathLike[str]

# TEXMEX and big-ann name a set's files by role: sift_base.fvecs, query.public.10K.u8bin.
_ROLES = {
    "truth": r"groundtruth|gt\d*|gnd",
    "queries": r"query|queries",
    "learn": r"learn",
    "base": r"base",
}


class Files(NamedTuple):
    name: str
    rows: list[Path]
    queries: Path | None = None
    truth: Path | None = None


def locate(sources: Source | Sequence[Source], beside: Path | None = None) -> Files:
    """`beside` is a metadata file, which may lie in a source's folder without being one of its parts."""
    found = [_locate(one, beside) for one in ([sources] if isinstance(sources, str | PathLike) else sources)]
    if not found:
        raise InvalidInputError("name at least one file, folder or known data set")
    if len(found) == 1:
        return found[0]
    paths = [path for files in found for path in files.rows]
    if len({re.sub(r"\d+", "0", str(path)) for path in paths}) == 1:
        paths.sort(key=_natural)  # a shell expands part-* to part-1, part-10, part-2
    return Files(found[0].name, paths)


def _locate(source: Source, beside: Path | None) -> Files:
    path = Path(source).expanduser()
    if str(source) in catalog.CATALOG and not path.exists():
        return _locate(catalog.fetch(str(source)).absolute(), beside)._replace(name=str(source))
    if not path.exists() or not str(source):
        raise NotFoundError(f"{source}: no such file or folder, nor a name in `annserve datasets list`")
    if not path.is_dir():
        return Files(Path(path.name.removesuffix(".gz")).stem, [path])
    files = sorted((file for file in path.rglob("*") if _is_part(file, path, beside)), key=_natural)
    roles: dict[str | None, list[Path]] = {}
    for file in files:
        roles.setdefault(_role(file), []).append(file)
    name = path.resolve().name
    if "base" in roles and "queries" in roles:
        queries, truth = roles["queries"], roles.get("truth", [])
        if len(queries) > 1 or len(truth) > 1 or None in roles:
            raise InvalidInputError(f"{path} holds more than one set; name the files: {_listed(files)}")
        return Files(name, roles["base"], queries[0], truth[0] if truth else None)
    if not files:
        raise InvalidInputError(f"{path} holds no file of a known format ({' '.join(SUFFIXES)})")
    if len(set(map(suffix_of, files))) > 1 or ("queries" in roles and len(roles) > 1):
        raise InvalidInputError(f"{path} holds files of several kinds; name those to read: {_listed(files)}")
    return Files(name, files)


def _is_part(file: Path, folder: Path, beside: Path | None) -> bool:
    hidden = any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)  # Spark's _SUCCESS
    if (
        hidden
        or file.is_dir()
        or suffix_of(file) not in SUFFIXES
        or file.stem.lower() in ("readme", "license")
    ):
        return False
    return beside is None or file.resolve() != beside.resolve()


def _role(file: Path) -> str | None:
    words = re.split(r"[._-]", file.stem.lower())
    return next((role for role, name in _ROLES.items() if any(re.fullmatch(name, w) for w in words)), None)


def _natural(path: Path) -> list[str | int]:
    return [int(piece) if odd % 2 else piece for odd, piece in enumerate(re.split(r"(\d+)", str(path)))]


def _listed(files: list[Path]) -> str:
    return ", ".join(file.name for file in files[:12]) + ", …" * (len(files) > 12)
