"""Fashion-MNIST with its labels (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence)."""

import gzip
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pooch
from numpy.typing import NDArray

from annserve.cache import cache_root
from annserve.errors import InvalidInputError, UnavailableError

ADDRESS = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
FILES = {
    "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}


class Labelled(NamedTuple):
    images: NDArray[np.float32]  # a row of pixels from 0 to 1 for each
    labels: NDArray[np.int64]


def load(folder: Path | None = None) -> tuple[Labelled, Labelled]:
    """The training and test sets: from `folder`, else from Debian's package, else downloaded once."""
    folder = folder or (DEBIAN_FOLDER if DEBIAN_FOLDER.is_dir() else _download())
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise InvalidInputError(f"{folder} lacks {', '.join(missing)}; they are at {ADDRESS}", field="data")
    paths = [folder / name for name in FILES]
    return _labelled(*paths[:2]), _labelled(*paths[2:])


def _download() -> Path:
    folder = cache_root() / "fashion-mnist"
    try:
        for name, checksum in FILES.items():
            pooch.retrieve(ADDRESS + name, checksum, name, folder)
    except (OSError, ValueError) as error:
        raise UnavailableError(
            f"could not download Fashion-MNIST from {ADDRESS} ({type(error).__name__}); give --data a folder "
            "with its four .gz files, or install Debian's dataset-fashion-mnist"
        ) from error
    return folder


def _labelled(images_path: Path, labels_path: Path) -> Labelled:
    images, labels = _read_idx(images_path, 3), _read_idx(labels_path, 1)
    if len(images) != len(labels):
        raise InvalidInputError(
            f"{images_path} has {len(images)} images, and {labels_path} {len(labels)} labels"
        )
    pixels = np.divide(images.reshape(len(images), -1), 255, dtype=np.float32)
    return Labelled(pixels, labels.astype(np.int64))


def _read_idx(path: Path, dimensions: int) -> NDArray[np.uint8]:
    """An IDX file of bytes: 0x0800 plus the number of dimensions, their sizes, then the values."""
    try:
        content = gzip.decompress(path.read_bytes())
        magic, *shape = header = np.frombuffer(content, ">u4", 1 + dimensions)
        if magic != 0x800 + dimensions:
            raise ValueError("its header is wrong")
        return np.frombuffer(content, np.uint8, offset=header.nbytes).reshape(shape)
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
        raise InvalidInputError(f"{path} is damaged, or is not a gzipped IDX file ({error})") from error
