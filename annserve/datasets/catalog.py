"""Public data sets by name: where they come from, how they are checked, and where they are kept."""

import os
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from annserve import progress
from annserve.errors import InvalidInputError, NotFoundError, UnavailableError

SAMPLE = Path(__file__).parent / "sample" / "sample.npz"


class Entry(NamedTuple):
    about: str
    url: str | None = None
    checksum: str | None = None


_ANN_BENCHMARKS, _TEXMEX = "https://ann-benchmarks.com", "ftp://ftp.irisa.fr/local/texmex/corpus"
CATALOG = {
    "sample": Entry("29,000 × 128, l2: SIFT descriptors of public-domain photographs"),
    "siftsmall": Entry(
        "10,000 × 128, l2: SIFT descriptors (TEXMEX)",
        f"{_TEXMEX}/siftsmall.tar.gz",
        "md5:0b8324a7a82d7f2663d7dcbd57642df7",
    ),
    "sift1m": Entry(
        "1,000,000 × 128, l2: SIFT descriptors (TEXMEX, in ann-benchmarks' copy)",
        f"{_ANN_BENCHMARKS}/sift-128-euclidean.hdf5",
        "sha256:dd6f0a6ed6b7ebb8934680f861a33ed01ff33991eaee4fd60914d854a0ca5984",
    ),
    "sift1m-texmex": Entry(
        "1,000,000 × 128, l2: the same, in TEXMEX's own files",
        f"{_TEXMEX}/sift.tar.gz",
        "md5:b23d1b3b2ee8469d819b61ca900ef0ed",
    ),
    "gist1m": Entry(
        "1,000,000 × 960, l2: GIST descriptors (TEXMEX)",
        f"{_TEXMEX}/gist.tar.gz",
        "md5:31185e0f00854f74d27e8ad8d52628a9",
    ),
    "fashion-mnist": Entry(
        "60,000 × 784, l2: pictures of clothes (Zalando)",
        f"{_ANN_BENCHMARKS}/fashion-mnist-784-euclidean.hdf5",
        "sha256:7f24e5122b71346346686a6ea80e08d9145b9c020f9f2db4c4c799dfcfc96a07",
    ),
    "glove-100": Entry(
        "1,183,514 × 100, cosine: word vectors (Stanford's GloVe)",
        f"{_ANN_BENCHMARKS}/glove-100-angular.hdf5",
        "sha256:544af1d5e84e112cd4749571dcfd8ca109818a572f850af75a3a09e093a953c4",
    ),
}


def location(name: str) -> Path:
    """The file or folder that holds a known set once it has been fetched."""
    if name not in CATALOG:
        raise NotFoundError(f"no data set is named {name!r}; the known ones are {', '.join(CATALOG)}")
    url = CATALOG[name].url
    if url is None:
        return SAMPLE
    return Path(os.environ.get("ANNSERVE_DATASETS") or "datasets") / Path(url).name.removesuffix(".tar.gz")


def fetch(name: str) -> Path:
    """Download a known set unless it is here, check it, and return its location."""
    target = location(name)
    _, url, checksum = CATALOG[name]
    if url is None or checksum is None or target.is_dir():
        return target
    file = target.with_name(Path(url).name)
    with progress.step(f"{'Checking' if file.exists() else 'Downloading'} {name}"):
        _retrieve(url, checksum, file)
    if file != target:
        with progress.step(f"Unpacking {name}"), tempfile.TemporaryDirectory(dir=file.parent) as work:
            with tarfile.open(file) as archive:
                archive.extractall(work, filter="data")
            (Path(work) / target.name).rename(target)  # so that a folder which exists is whole
    return target


def _retrieve(url: str, checksum: str, file: Path) -> None:
    import ftplib

    import pooch

    if file.exists():  # pooch would replace a file that differs, and it may be the user's own
        algorithm, _, expected = checksum.partition(":")
        if pooch.file_hash(str(file), algorithm) != expected:
            raise InvalidInputError(
                f"{file} is not the published file: its checksum differs. Remove it to download {url}, "
                "or give its path to read it as it is"
            )
        return
    pooch.get_logger().setLevel("WARNING")
    downloader = (
        pooch.FTPDownloader(timeout=30, chunk_size=2**20)
        if url.startswith("ftp:")
        # ann-benchmarks.com refuses Python's own User-Agent.
        else pooch.HTTPDownloader(timeout=30, chunk_size=2**20, headers={"User-Agent": "annserve"})
    )
    way_out = f"Get the file another way and put it at {file.absolute()}"
    try:
        pooch.retrieve(url, checksum, file.name, file.parent, downloader=downloader)
    except ftplib.all_errors as error:  # which include OSError, and so requests' errors
        cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        raise UnavailableError(f"could not download {url} ({cause}).\n{way_out}") from error
    except ValueError as error:
        raise UnavailableError(f"what came from {url} has the wrong checksum.\n{way_out}") from error
