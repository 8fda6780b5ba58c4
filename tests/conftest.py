import sys

import pytest
from support.package import FOLDER

sys.path.insert(0, str(FOLDER))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A small random Llama whose vocabulary is padded beyond its tokenizer's."""
    from support.models import tiny_model  # PyTorch is slow to import, and many tests do without it.

    return tiny_model(tmp_path_factory.mktemp("tiny"), vocab_size=272, num_hidden_layers=4)


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")  # Only the tests in cuda/ use the host's GPU.
        patch.setenv("OUTRIDER_PACKED_CACHE_DIR", str(tmp_path_factory.mktemp("packed")))
        yield
