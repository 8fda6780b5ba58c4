import pytest
from support.conversations import agent_server, plain_server
from support.server import SMALL_MODEL, Server


@pytest.fixture(scope="session")
def server():
    with Server(SMALL_MODEL, "--max-model-len", 4096, "--enable-prompt-tokens-details") as running:
        yield running


@pytest.fixture(scope="session")
def tokenizer():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download(SMALL_MODEL, "tokenizer.json"))


@pytest.fixture(scope="session")
def tiny_server(tiny):
    with Server(tiny) as running:
        yield running


@pytest.fixture(scope="module")
def plain(tiny):
    with plain_server(tiny) as server:
        yield server


@pytest.fixture(scope="module")
def agent(tiny):
    with agent_server(tiny) as server:
        yield server
