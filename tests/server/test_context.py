"""A max_tokens beyond the room that the prompt leaves is shortened, and a prompt that does not fit is refused."""

import pytest
from support.server import Server

CONTEXT = 96
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def small(tiny):
    with Server(tiny, "--max-model-len", CONTEXT) as server:
        yield server


@pytest.mark.parametrize("wanted", [CONTEXT - 1, 2**31 - 1, 2**63 - 1])
@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/v1/completions", {"prompt": "Hi"}, "max_tokens"),
        ("/v1/chat/completions", {"messages": HI}, "max_completion_tokens"),
        ("/v1/responses", {"input": "Hi"}, "max_output_tokens"),
        ("/v1/messages", {"messages": HI}, "max_tokens"),
    ],
)
def test_the_reply_fills_the_context(small, path, body, field, wanted):
    usage = small.post(path, body | {field: wanted, "ignore_eos": True}).raise_for_status().json()["usage"]
    parts = ("prompt_tokens", "completion_tokens", "input_tokens", "cache_read_input_tokens", "output_tokens")
    assert sum(usage.get(part) or 0 for part in parts) == CONTEXT


def test_each_prompt_of_a_call_gets_its_own_room(small):
    body = {"prompt": [[1], [1] * (CONTEXT - 1)], "max_tokens": 1000, "ignore_eos": True, "return_token_ids": True}
    choices = small.post("/v1/completions", body).json()["choices"]
    assert [(len(c["token_ids"]), c["finish_reason"]) for c in choices] == [(CONTEXT - 1, "length"), (1, "length")]


def test_a_generous_max_tokens_does_not_truncate_the_prompt_away(small):
    body = {"prompt": [1] * 200, "max_tokens": 1000, "truncate_prompt_tokens": -1}
    assert small.post("/v1/completions", body).json()["usage"]["prompt_tokens"] == CONTEXT // 2


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"prompt": [1] * CONTEXT}, f"has {CONTEXT} input tokens"),
        ({"prompt": "a " * 500}, "has 1000 input tokens"),
        ({"prompt": "a " * 500_000}, f"has at least {2 * CONTEXT} input tokens"),
        ({"prompt": "a" * 90, "min_tokens": 7}, "lower min_tokens"),
    ],
    ids=["full", "long", "huge", "min_tokens"],
)
def test_what_cannot_fit_is_refused(small, fields, said):
    response = small.post("/v1/completions", {"max_tokens": 1000} | fields)
    assert response.status_code == 400 and "maximum context length" in response.text and said in response.text
