import uuid

import numpy as np
import pytest

import annserve
from tests.server.support import DIM, IDS, METADATA, VECTORS, serving


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """`docs` has string ids and metadata, `bare` neither, and `large` is large enough to use the memory."""
    folder = tmp_path_factory.mktemp("served") / "indexes"
    annserve.build(VECTORS, folder / "docs", ids=IDS, metadata=METADATA)
    annserve.build(VECTORS, folder / "bare")
    annserve.build(np.random.default_rng(1).normal(size=(20_000, 32)).astype(np.float32), folder / "large")
    return folder


@pytest.fixture(scope="session")
def api(folder):
    with serving(folder) as api:
        yield api


@pytest.fixture(scope="session")
def keyed(folder):
    """A server with keys, and its log."""
    keys = {"ANNSERVE_API_KEY": "write-secret", "ANNSERVE_READ_KEY": "read-secret"}
    log = folder.parent / "keyed.log"
    with log.open("w") as file, serving(folder, env=keys, log=file) as api:
        api.log = log
        yield api


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """A server with two workers, on a folder of its own."""
    folder = tmp_path_factory.mktemp("pair")
    with serving(folder, "--workers", "2") as api:
        api.folder = folder
        yield api


@pytest.fixture
def fresh(api):
    """The name of an empty index."""
    name = uuid.uuid4().hex
    assert api.put(f"/indexes/{name}", json={"dim": DIM}).status_code == 201
    yield name
    api.delete(f"/indexes/{name}")
