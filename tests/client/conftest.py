import uuid

import pytest

import annserve
from annserve.server.process import running

KEY = "a-key"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("remote"), env={"ANNSERVE_API_KEY": KEY}) as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    with annserve.Client(server.url, api_key=KEY) as client:
        yield client


@pytest.fixture
def create(client):
    return lambda dim, metric="l2": client.create(uuid.uuid4().hex, dim, metric)
