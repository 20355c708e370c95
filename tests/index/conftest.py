import itertools

import pytest

import annserve


@pytest.fixture
def create(tmp_path):
    """Makes empty indexes, which compact only when asked."""
    numbers = itertools.count()

    def create(dim, metric="l2"):
        return annserve.create(tmp_path / f"index{next(numbers)}", dim, metric, auto_compact=False)

    return create
