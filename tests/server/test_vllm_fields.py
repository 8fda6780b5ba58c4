"""The request fields of vLLM and OpenAI that have no work to do here."""

import json
import re

import pytest
from support.replies import complete
from support.server import Server

PROMPTS = {
    "/v1/completions": {"prompt": "Hello"},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hello"}]},
}
# As in vLLM's request classes, 0.32 and then 0.6.
DEFAULTS = json.loads("""{
    "echo": false, "frequency_penalty": null, "presence_penalty": null, "logit_bias": null, "n": 1, "seed": null,
    "stop": [], "stream": false, "stream_options": null, "suffix": null, "top_p": null, "user": null,
    "use_beam_search": false, "top_k": null, "min_p": null, "repetition_penalty": null, "watermarking": null,
    "length_penalty": 1.0, "stop_token_ids": [], "include_stop_str_in_output": false, "ignore_eos": false,
    "min_tokens": 0, "skip_special_tokens": true, "spaces_between_special_tokens": true, "truncate_prompt_tokens": null,
    "truncation_side": null, "allowed_token_ids": null, "prompt_logprobs": null, "logprob_token_ids": null,
    "bad_words": [], "prompt_embeds": null, "response_format": null, "structured_outputs": null, "priority": 0,
    "session_id": null, "return_tokens_as_token_ids": null, "return_token_ids": null, "routed_experts_prompt_start": 0,
    "return_token_offsets": false, "mm_payload": "tensors", "return_mm_kwargs": null, "cache_salt": null,
    "kv_transfer_params": null, "ec_transfer_params": null, "vllm_xargs": null, "repetition_detection": null,
    "thinking_token_budget": null, "stream_interval": null,
    "best_of": null, "early_stopping": false, "guided_json": null, "guided_regex": null, "guided_choice": null,
    "guided_grammar": null, "guided_decoding_backend": null, "guided_whitespace_pattern": null}""")
IDLE = {
    "best_of": 1,
    "length_penalty": 0.5,
    "stream_interval": 4,
    "return_token_offsets": True,
    "routed_experts_prompt_start": 2,
    "watermarking": True,
    "mm_payload": "none",
    "session_id": "a",
    "user": "a",
    "guided_decoding_backend": "outlines",
    "modalities": ["text"],
    "prediction": {"type": "content", "content": "Hello"},
    "store": True,
    "metadata": {"a": "b"},
    "service_tier": "auto",
}


@pytest.fixture(scope="module")
def server(tiny):
    with Server(tiny) as running:
        yield running


@pytest.mark.parametrize("path", PROMPTS)
@pytest.mark.parametrize("fields", [DEFAULTS, IDLE], ids=["defaults", "idle"])
def test_these_change_nothing(server, path, fields):
    body = PROMPTS[path] | {"temperature": 0, "max_tokens": 8}
    response = server.post(path, body | fields)
    assert response.status_code == 200, response.text
    assert response.json()["choices"] == server.post(path, body).json()["choices"]


@pytest.mark.parametrize("path", PROMPTS)
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("modalities", ["text", "audio"]),
        ("best_of", 20_000),
        ("use_beam_search", "wide"),
        ("kv_transfer_params", {"do_remote_decode": True}),
        ("stream_interval", 0),
        ("routed_experts_prompt_start", -1),
        ("length_penalty", "long"),
    ],
)
def test_these_are_refused_by_name(server, path, field, value):
    response = server.post(path, PROMPTS[path] | {field: value})
    assert (response.status_code, response.json()["error"]["param"]) == (400, field)


def test_a_completion_marks_its_drafted_tokens(tiny):
    with Server(tiny, "--no-speculative-config.adaptive") as server:
        choice = complete(server, "aaaa", allowed_token_ids=[64], return_drafted=True)
    accepted = choice["usage"]["completion_tokens_details"]["accepted_prediction_tokens"]
    assert len(choice["drafted"]) == 16 and sum(choice["drafted"]) == accepted > 0


def test_the_fingerprint_follows_what_decides_a_reply(server, tiny):
    def fingerprint(running):
        return running.post("/v1/completions", {"prompt": "a", "max_tokens": 1}).json()["system_fingerprint"]

    def fingerprint_with(*flags):
        with Server(tiny, *flags) as other:
            return fingerprint(other)

    assert re.fullmatch(r"outrider-[\d.]+-[0-9a-f]{8}", fingerprint(server))
    assert fingerprint_with("--threads", 1) == fingerprint(server) != fingerprint_with("-q", "int8")
    assert fingerprint_with("--fingerprint-mode", "none") is None
    assert fingerprint_with("--fingerprint-mode", "custom", "--fingerprint-value", 'a"b') == 'a"b'


def test_a_chat_has_the_same_fingerprint(tiny_server):
    def post(path, **fields):
        return tiny_server.post(path, PROMPTS[path] | {"max_tokens": 1} | fields)

    expected = post("/v1/completions").json()["system_fingerprint"]
    last_chunk = json.loads(post("/v1/chat/completions", stream=True).text.split("data: ")[-2])
    assert post("/v1/chat/completions").json()["system_fingerprint"] == last_chunk["system_fingerprint"] == expected
