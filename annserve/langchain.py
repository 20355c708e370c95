"""A LangChain vector store on a local or a served index. It needs the `langchain` extra."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from annserve import api
from annserve.errors import InvalidInputError
from annserve.metric import Metric

if TYPE_CHECKING:
    from annserve.client import RemoteIndex
    from annserve.index.index import Index


class AnnserveVectorStore(VectorStore):
    """Each document is an item whose metadata is the document's, plus its text under `text_key`.

    Searches take the index's own options: `filter`, `recall`, `effort` and `exact`. Scores are distances.
    """

    def __init__(
        self, index: "Index | RemoteIndex", embedding: Embeddings, *, text_key: str = "page_content"
    ) -> None:
        self.index = index
        self._embedding = embedding
        self._text_key = text_key

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        index: "Index | RemoteIndex | None" = None,
        path: api.Location | None = None,
        metric: str = "cosine",
        **options: Any,
    ) -> Self:
        """Add texts to `index`, or to the index at `path`, which is made with `metric` if it is not there."""
        if index is None and path is not None:
            exists = api.is_index(path)
            index = api.open(path) if exists else api.create(path, len(embedding.embed_query("size")), metric)
        elif index is None or path is not None:
            raise InvalidInputError("give either index or path", field="index")
        store = cls(index, embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **_: Any,  # LangChain's indexing passes batch_size
    ) -> list[str]:
        texts = list(texts)
        records = metadatas or [{}] * len(texts)
        names = [str(uuid.uuid4()) if id is None else id for id in ids or [None] * len(texts)]
        if not len(texts) == len(records) == len(names):
            raise InvalidInputError(f"got {len(texts)} texts, {len(records)} metadatas and {len(names)} ids")
        if any(self._text_key in record for record in records):
            raise InvalidInputError(f"the metadata uses {self._text_key!r}; choose another text_key")
        if texts:
            stored = [{**record, self._text_key: text} for record, text in zip(records, texts, strict=True)]
            self.index.upsert(self._stored(names), self._embedding.embed_documents(texts), stored)
        return names

    def delete(self, ids: list[str] | None = None, *, filter: Any = None, **_: Any) -> bool:
        """Delete by ids or by filter. To delete everything, say so with `filter={}`."""
        self.index.delete(None if ids is None else self._stored(ids), filter=filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [self._document(item["id"], item["metadata"]) for item in self.index.get(self._stored(ids))]

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **options)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **options: Any
    ) -> list[Document]:
        return self._documents(self.index.search(embedding, k, **options))

    def similarity_search_with_score(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        hits = self.index.search(self._embedding.embed_query(query), k, **options)
        return list(zip(self._documents(hits), hits.distances.tolist(), strict=True))

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, k, fetch_k, lambda_mult, **options)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        hits = self.index.search(embedding, max(k, fetch_k), **options)
        documents = self._documents(hits)
        chosen = maximal_marginal_relevance(np.array(embedding), list(hits.vectors), lambda_mult, k)
        return [documents[place] for place in chosen]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        """For vectors of length 1, each of these is the cosine. LangChain wants it within 0 and 1."""
        cosine: Callable[[float], float] = {
            Metric.COSINE: lambda distance: 1 - distance,
            Metric.DOT: lambda distance: -distance,
            Metric.L2: lambda distance: 1 - distance**2 / 2,
        }[self.index.metric]
        return lambda distance: min(1.0, max(0.0, cosine(distance)))

    def _stored(self, ids: Sequence[str]) -> list[Any]:
        """LangChain's ids are strings, but an index that was built from a file may have integers."""
        if self.index.info()["id_type"] != "int64":
            return list(ids)
        return [int(id) if str(id).removeprefix("-").isdecimal() and str(int(id)) == id else id for id in ids]

    def _documents(self, hits: Any) -> list[Document]:
        return list(map(self._document, hits.ids.tolist(), hits.metadata))

    def _document(self, id: int | str, record: dict[str, Any]) -> Document:
        metadata = {key: value for key, value in record.items() if key != self._text_key}
        return Document(record.get(self._text_key, ""), id=str(id), metadata=metadata)
