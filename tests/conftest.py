import pytest

pytest.register_assert_rewrite("tests.index.contract", "tests.index.support", "tests.server.support")
