import functools

import pytest


@pytest.fixture(scope="session")
def vision_model(tmp_path_factory):
    """Gives a family's folder and its oracle."""
    from support.vision import tiny_vision_model

    @functools.cache
    def make(family, **text):
        folder = tmp_path_factory.mktemp(family)
        return folder, tiny_vision_model(folder, family, text)

    return make
