"""The requests in reported/, each written after a public report about another engine, on a real model."""

import json
import re
from pathlib import Path

import pytest
from support.server import DATA, SMALL_MODEL, Server

FOLDER = Path(__file__).with_name("reported")
SHOW_PROMPT = {"return_prompt_text": True}


def serve(*flags):
    return Server(SMALL_MODEL, "--served-model-name", "m", "--max-model-len", 4096, *flags)


def sample_template(name):
    path = DATA / f"chat_templates/{name}.jinja"
    return path if path.exists() else pytest.skip("the sample templates are absent")


def body_of(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def post(server, path, body):
    # httpx cannot encode half a surrogate pair, so the text is made here.
    reply = server.http.post(path, content=json.dumps(body), headers={"content-type": "application/json"})
    assert reply.status_code == 200, reply.text
    return reply.json()


def chat(server, name, **fields):
    return post(server, "/v1/chat/completions", body_of(name) | fields)


@pytest.fixture(scope="module")
def bare():
    with serve() as server:
        yield server


@pytest.fixture(scope="module", params=["Qwen-Qwen2.5-7B-Instruct", "the model's own template"])
def with_tools(request):
    template = ["--chat-template", sample_template(request.param)] if "Qwen" in request.param else []
    with serve(*template, "--enable-auto-tool-choice", "--tool-call-parser", "hermes") as server:
        yield server


def test_a_built_in_tool_is_left_out(with_tools):
    body = body_of("built-in-tool")
    lengths = [
        post(with_tools, "/v1/responses", body | {"tools": body["tools"][:count]})["usage"]["input_tokens"]
        for count in (0, 1, 2)
    ]
    assert lengths[0] < lengths[1] == lengths[2]


def test_a_custom_tools_call_fits_its_grammar(with_tools, tokenizer):
    body = body_of("custom-tool")
    lengths = [
        post(with_tools, "/v1/responses", body | {"tools": tools})["usage"]["input_tokens"]
        for tools in (body["tools"][:1], body["tools"][1:], body["tools"])
    ]
    assert max(lengths[:2]) < lengths[2]
    forced = {"tool_choice": {"type": "custom", "name": "apply_patch"}, "max_output_tokens": 100, "temperature": 0}
    forced["logit_bias"] = {tokenizer.token_to_id("END"): 50}
    (call,) = post(with_tools, "/v1/responses", body | forced)["output"]
    assert (call["type"], call["name"]) == ("custom_tool_call", "apply_patch")
    assert re.fullmatch("BEGIN[a-z ]+END", call["input"])


def test_a_cut_off_call_stays_in_the_prompt(with_tools):
    assert "buy mi" in chat(with_tools, "cut-off-call", **SHOW_PROMPT)["prompt_text"]


def test_half_an_emoji_is_replaced(bare):
    assert "cut here \ufffd<|im_end|>" in chat(bare, "half-an-emoji", **SHOW_PROMPT)["prompt_text"]


def test_a_bounded_string_holds_escapes(bare):
    assert re.search(r'"text":\s*"\\\\\\\\', chat(bare, "escape-in-bounded-string")["choices"][0]["message"]["content"])


def test_a_pattern_and_a_length_both_hold(bare):
    title = json.loads(chat(bare, "pattern-and-length")["choices"][0]["message"]["content"])["title"]
    assert re.fullmatch("[A-Z][a-z ]{1,7}", title)


def test_a_stop_string_does_not_end_reasoning():
    with serve("--chat-template", FOLDER / "think.jinja", "--reasoning-parser", "qwen3") as server:
        message = chat(server, "stop-in-reasoning")["choices"][0]["message"]
    assert "capital" in message["reasoning"] and message["content"] == "Paris"


@pytest.mark.parametrize("template", ["gemma3", "mistralai-Mistral-Nemo-Instruct-2407"])
def test_neighbours_of_one_role_are_both_shown(template):
    with serve("--chat-template", sample_template(template)) as server:
        for name in ("two-system-messages", "two-user-messages"):
            prompt = chat(server, name, **SHOW_PROMPT)["prompt_text"]
            assert all(message["content"] in prompt for message in body_of(name)["messages"])
