import pytest
from support.encoders import EMBEDDER, RERANKER
from support.server import Server


@pytest.fixture(scope="module")
def embedder():
    with Server(EMBEDDER, "--dtype", "float32") as server:
        yield server


@pytest.fixture(scope="module")
def reranker():
    with Server(RERANKER, "--dtype", "float32") as server:
        yield server
