"""Search the docstrings of Python's own library by meaning: embed, build, serve, filter, update and report.

    pip install onnxruntime 'tokenizers>=1' huggingface-hub
    python examples/search_docstrings.py

The first run downloads all-MiniLM-L6-v2 (90 MB). It leaves docstrings.parquet, indexes/docstrings and
reports/docstrings in the current folder.
"""

import ast
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import annserve
from annserve.server.process import running

MODEL = "Xenova/all-MiniLM-L6-v2"
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))


def embed(texts: list[str]) -> np.ndarray:
    """The sum of each text's token vectors. Under cosine it needs no scaling."""
    vectors = np.empty((len(texts), 384), np.float32)
    by_length = np.argsort([len(text) for text in texts])  # so that a batch needs little padding
    for rows in np.array_split(by_length, len(texts) // 32 + 1):
        batch = tokenizer.encode_batch([texts[row] for row in rows], padding=Padding())
        ids, mask = np.array([e.ids for e in batch]), np.array([e.attention_mask for e in batch])
        tokens = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        vectors[rows] = (tokens * mask[..., None]).sum(axis=1)
    return vectors


def documented(parent: ast.Module | ast.ClassDef, name: str) -> Iterator[tuple[str, dict[str, object]]]:
    """The dotted name and metadata of each class and function with a docstring."""
    for node in parent.body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and (docstring := ast.get_docstring(node)):
            metadata = {"module": name.split(".")[0], "lines": len(ast.unparse(node).splitlines())}
            yield f"{name}.{node.name}", metadata | {"text": docstring.splitlines()[0]}
        if isinstance(node, ast.ClassDef):
            yield from documented(node, f"{name}.{node.name}")


def show(title: str, hits: annserve.Hits) -> None:
    print(f"\n{title}")
    for name, distance, metadata in zip(hits.ids, hits.distances, hits.metadata, strict=True):
        print(f"  {distance:.2f}  {name}: {metadata['text']}")


modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
items = dict(item for file in modules for item in documented(ast.parse(file.read_bytes()), file.stem))
print(f"Embedding {len(items):,} docstrings")
vectors = embed([metadata["text"] for metadata in items.values()])

# Recall is measured on held-out rows. Once you have real questions, give their vectors as `queries=`.
# discard_writes lets a second run replace the index that this run writes to.
built = annserve.build(
    vectors,
    "indexes/docstrings",
    metric="cosine",
    ids=list(items),
    metadata=list(items.values()),
    discard_writes=True,
)
built.export("docstrings.parquet")
question = "delete a folder and everything in it"
query = embed([question])[0]
show(question, built.search(query, k=3, recall=0.99))

with running("indexes") as server:  # what `annserve serve indexes` starts
    index = annserve.Client(server.url).index("docstrings")
    short = {"module": {"$in": ["os", "pathlib"]}, "lines": {"$lt": 20}}
    show("Only short ones in os and pathlib", index.search(query, k=3, filter=short))

    text = "Remove a directory and all of its contents."
    index.upsert("mine.wipe", embed([text])[0], {"module": "mine", "lines": 3, "text": text})
    index.delete(filter={"module": "shutil"})
    show("With our own function, and without shutil", index.search(query, k=3))

# The exported file states its metric, so the benchmark uses cosine too.
bench = ["bench", "docstrings.parquet", "--methods", "clique,exact,faiss-hnsw", "--point-seconds", "0.1"]
subprocess.run([sys.executable, "-m", "annserve", *bench], check=True)
