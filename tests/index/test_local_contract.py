from tests.index.contract import IndexContract


class TestLocalIndex(IndexContract):
    pass
