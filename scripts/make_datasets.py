#!/usr/bin/env -S uv run --script
# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "faiss-cpu", "h5py", "numpy", "onnxruntime", "opencv-python-headless", "tokenizers<1", "torch",
#     "transformers",
# ]
# ///
"""Make real benchmark data sets from Debian packages, in ann-benchmarks' HDF5 layout.

    make_datasets.py OUT_DIR [photo-sift] [fashion-mnist] [wordnet-minilm] [wordnet-mpnet]

Run `apt-get update` first. A data set that is already in OUT_DIR is left alone.
Rows are shuffled; queries are held out of the base. `distances` are not squared.
"""

import argparse
import gzip
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import faiss
import h5py
import numpy as np

Split = tuple[np.ndarray, np.ndarray]
QUERIES = 10_000
MPNET_ROWS = 50_000
PHOTO_PACKAGES = ("lomiri-wallpapers-16.04", "lomiri-wallpapers-20.04", "mate-backgrounds",
                  "plasma-workspace-wallpapers", "ukui-wallpapers")  # fmt: skip


def unpack(work: Path, *packages: str) -> Path:
    subprocess.run(["apt-get", "download", "-qq", *packages], cwd=work, check=True)
    for deb in work.glob("*.deb"):
        subprocess.run(["dpkg", "-x", deb, work / "root"], check=True)
    return work / "root"


def hold_out(rows: np.ndarray, base_size: int, seed: int) -> Split:
    if len(rows) < base_size + QUERIES:
        raise SystemExit(f"only {len(rows)} rows; {base_size + QUERIES} are needed")
    order = np.random.default_rng(seed).permutation(len(rows))
    return rows[order[QUERIES : QUERIES + base_size]], rows[order[:QUERIES]]


def photo_sift(work: Path, seed: int) -> Split:
    """1,000,000 SIFT descriptors (128 bytes each) of the photographs and paintings in PHOTO_PACKAGES."""
    import cv2

    largest: dict[str, Path] = {}  # one file per picture: some ship in several sizes
    files = (p for p in unpack(work, *PHOTO_PACKAGES).rglob("*.jpg") if not p.is_symlink())
    for path in sorted(files, key=lambda p: (p.stat().st_size, p)):
        sized = "contents" in path.parts
        name = path.parts[path.parts.index("contents") - 1] if sized else path.stem
        largest["Elephants" if name.startswith("Elephants") else name] = path
    sift = cv2.SIFT_create(nfeatures=60_000, contrastThreshold=0.008)
    found = []
    for _, path in sorted(largest.items()):
        image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        scale = min(1.0, 3200 / max(image.shape))
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        descriptors = sift.detectAndCompute(image, None)[1]
        if descriptors is not None:
            found.append(descriptors.astype(np.uint8))
    return hold_out(np.unique(np.concatenate(found), axis=0), 1_000_000, seed)


def fashion_mnist(work: Path, seed: int) -> Split:
    """Zalando's Fashion-MNIST with its own split, as ann-benchmarks uses it."""
    root = unpack(work, "dataset-fashion-mnist")

    def images(prefix: str) -> np.ndarray:
        raw = gzip.decompress(next(root.rglob(f"{prefix}-images*")).read_bytes())
        return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784)

    return images("train"), images("t10k")


def definitions(work: Path) -> list[str]:
    """WordNet's definitions, shortest first so that batches need little padding."""
    root = unpack(work, "wordnet-base")
    lines = (line for f in sorted(root.rglob("data.*")) for line in f.read_text().splitlines())
    glosses = {line.split("|", 1)[1].split('; "')[0].strip() for line in lines if " | " in line}
    return sorted(glosses, key=lambda text: (len(text), text))


def wordnet_minilm(work: Path, seed: int) -> Split:
    """100,000 WordNet definitions embedded by all-MiniLM-L6-v2 (384 floats, unit length)."""
    return hold_out(minilm(definitions(work)), 100_000, seed)


def wordnet_mpnet(work: Path, seed: int, rows: int = MPNET_ROWS) -> Split:
    """WordNet definitions embedded by all-mpnet-base-v2 (768 floats, unit length)."""
    base, queries = hold_out(np.array(definitions(work), object), rows, seed)
    vectors = np.empty((rows + QUERIES, 768), np.float32)
    for batch, embedded in mpnet([*base, *queries]):
        vectors[batch] = embedded
    return vectors[:rows], vectors[rows:]


def mpnet(texts: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Row numbers and their vectors, a batch at a time. The model runs in bfloat16; pooling is in float32."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    repo = "sentence-transformers/all-mpnet-base-v2"
    tokenizer = AutoTokenizer.from_pretrained(repo)
    model = AutoModel.from_pretrained(repo, dtype=torch.bfloat16).eval()
    tokens = tokenizer(texts, truncation=True, max_length=48)["input_ids"]
    lengths = np.array([len(ids) for ids in tokens])
    for length in np.unique(lengths):  # texts of one length need no padding
        rows = np.flatnonzero(lengths == length)
        for batch in np.array_split(rows, -(-len(rows) * length // 768)):
            with torch.inference_mode():
                states = model(torch.tensor([tokens[row] for row in batch])).last_hidden_state
            yield batch, torch.nn.functional.normalize(states.float().mean(1)).numpy()


def minilm(texts: list[str]) -> np.ndarray:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    repo = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(48)
    model = onnxruntime.InferenceSession(hf_hub_download(repo, "onnx/model.onnx"))
    out = np.empty((len(texts), 384), np.float32)
    for start in range(0, len(texts), 64):
        batch = tokenizer.encode_batch(texts[start : start + 64])
        ids = np.array([e.ids for e in batch])
        mask = np.array([e.attention_mask for e in batch])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        out[start : start + 64] = (model.run(None, inputs)[0] * mask[..., None]).sum(1)
    return out / np.linalg.norm(out, axis=1, keepdims=True)


def write(path: Path, base: np.ndarray, queries: np.ndarray, distance: str) -> None:
    base, queries = base.astype(np.float32), queries.astype(np.float32)
    squared, neighbors = faiss.knn(queries, base, 100)
    squared = np.maximum(squared, 0)
    partial = path.with_suffix(".partial")
    with h5py.File(partial, "w") as f:
        f.attrs.update(type="dense", distance=distance, dimension=base.shape[1], point_type="float")
        f["train"], f["test"], f["neighbors"] = base, queries, neighbors.astype(np.int32)
        f["distances"] = squared / 2 if distance == "angular" else np.sqrt(squared)
    partial.rename(path)


DATASETS: dict[str, tuple[Callable[[Path, int], Split], int, str]] = {
    "photo-sift": (photo_sift, 128, "euclidean"),
    "fashion-mnist": (fashion_mnist, 784, "euclidean"),
    "wordnet-minilm": (wordnet_minilm, 384, "angular"),
    "wordnet-mpnet": (wordnet_mpnet, 768, "angular"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", default=list(DATASETS))
    parser.add_argument("--seed", type=int, default=0, help="another seed holds out other queries")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        make, dim, distance = DATASETS[name]
        target = args.out / f"{name}-{dim}-{distance}.hdf5"
        if not target.exists():
            with tempfile.TemporaryDirectory() as work:
                write(target, *make(Path(work), args.seed), distance)
        print(target, flush=True)
