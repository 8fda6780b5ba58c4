import pytest


@pytest.fixture(scope="session")
def llm(tiny):
    from outrider import LLM

    return LLM(tiny, dtype="float32", enable_lora=True, scheduling_policy="priority")
