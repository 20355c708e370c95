import numpy as np
import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_tests.integration_tests.vectorstores import EMBEDDING_SIZE, VectorStoreIntegrationTests

import annserve
from annserve.langchain import AnnserveVectorStore


class TestLocal(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        return AnnserveVectorStore(annserve.create(tmp_path / "store", EMBEDDING_SIZE), self.get_embeddings())


class TestServed(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, create):
        return AnnserveVectorStore(create(EMBEDDING_SIZE, "cosine"), self.get_embeddings())


class Angles(DeterministicFakeEmbedding):
    """A text is an angle in degrees."""

    def embed_query(self, text):
        angle = np.radians(float(text) if text.isdigit() else 0)
        return [np.cos(angle), np.sin(angle)]

    def embed_documents(self, texts):
        return [*map(self.embed_query, texts)]


def texts_of(documents):
    return [document.page_content for document in documents]


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_filters_relevance_and_diversity(tmp_path, metric):
    texts, records = ["10", "11", "60", "170"], [{"even": n % 2 == 0} for n in range(4)]
    store = AnnserveVectorStore.from_texts(
        texts, Angles(size=2), records, path=tmp_path / "store", metric=metric
    )
    assert texts_of(store.similarity_search("0", filter={"even": False})) == ["11", "170"]
    scores = [score for _, score in store.similarity_search_with_relevance_scores("0")]
    assert scores == pytest.approx([*np.cos(np.radians([10, 11, 60])), 0], abs=1e-6)
    assert texts_of(store.max_marginal_relevance_search("0", k=2, fetch_k=3, lambda_mult=0.1)) == ["10", "60"]


def test_an_index_built_from_a_table_is_a_store(tmp_path):
    index = annserve.build([[1, 0], [0, 1]], tmp_path / "built", metadata=[{"text": "a"}, {"text": "b"}])
    store = AnnserveVectorStore(index, Angles(size=2), text_key="text")
    [found] = store.similarity_search("90", k=1)
    assert (found.id, found.page_content, store.get_by_ids([found.id])) == ("1", "b", [found])
    with pytest.raises(annserve.AnnserveError, match="text_key"):
        store.add_texts(["5"], [{"text": "mine"}])
    with pytest.raises(annserve.AnnserveError, match="ids or"):
        store.delete()
    assert len(index) == 2
