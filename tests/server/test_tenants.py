"""Nothing that one API key sends shows to another."""

import pytest
from support.proposers import speculation_flags
from support.server import Server

TEXT = "A prompt that is longer than a few blocks of the cache. " * 3
MESSAGES = [{"role": "user", "content": TEXT}]


@pytest.fixture(scope="module")
def keyed(tiny):
    flags = ["--api-key", "a", "b", "--enable-prompt-tokens-details"]
    with Server(tiny, *flags, *speculation_flags({"method": "suffix"}, adaptive=False)) as server:
        yield server


def usage(server, key, path, body):
    return server.http.post(path, json=body, headers={"Authorization": f"Bearer {key}"}).json()["usage"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", {"prompt": TEXT, "max_tokens": 1}),
        ("/v1/chat/completions", {"messages": MESSAGES, "max_tokens": 1}),
        ("/v1/responses", {"input": TEXT, "max_output_tokens": 1}),
        ("/v1/messages", {"messages": MESSAGES, "max_tokens": 1}),
    ],
)
def test_cached_prompts_stay_with_their_key(keyed, path, body):
    first, again, other = (usage(keyed, key, path, body | {"cache_salt": path}) for key in "aab")
    assert other == first != again


def test_a_key_is_the_same_in_either_header(keyed):
    body = {"prompt": "Another " + TEXT, "max_tokens": 1}
    usage(keyed, "a", "/v1/completions", body)
    reply = keyed.http.post("/v1/completions", json=body, headers={"x-api-key": "a"}).json()
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] > 0


def test_suffix_drafts_stay_with_their_key(keyed):
    body = {"prompt": [1, 2, 3], "temperature": 1, "seed": 4, "max_tokens": 60, "ignore_eos": True}
    first, again, other = (usage(keyed, key, "/v1/completions", body)["completion_tokens_details"] for key in "aab")
    assert other == first and again["accepted_prediction_tokens"] > 40 > first["accepted_prediction_tokens"]
