import pytest


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A small random Llama whose vocabulary is padded beyond its tokenizer's."""
    from support.models import tiny_model  # PyTorch is slow to import, and many tests do without it.

    return tiny_model(tmp_path_factory.mktemp("tiny"), vocab_size=272, num_hidden_layers=4)
