"""Calls that the model chooses to make, under `strict` and --tool-strict-level."""

import json
import shutil

import jsonschema
import pytest
from support.conversations import CITY, UNSATISFIABLE, WEATHER, call_text, saying
from support.server import Server

STRICT = {"type": "function", "function": WEATHER | {"strict": True}}
LAX = {"type": "function", "function": WEATHER}
CLOCK = {"type": "function", "function": {"name": "clock"}}
GOOD, BAD, UNKNOWN = call_text("weather", city="Oslo"), call_text("weather", city=1), call_text("launch")
MARK = 259


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    """Has <tool_call> as one token, so that a bias makes it begin a call."""
    folder = shutil.copytree(tiny, tmp_path_factory.mktemp("hermes"), dirs_exist_ok=True)
    path = folder / "tokenizer.json"
    path.write_text(path.read_text().replace("<|tool|>", "<tool_call>"))
    return folder


def serve(model, *flags, parser="hermes"):
    return Server(
        model, "--chat-template", "{{ 1 }}:", "--enable-auto-tool-choice", "--tool-call-parser", parser, *flags
    )


@pytest.fixture(scope="module")
def hermes(model):
    with serve(model, "--reasoning-parser", "qwen3") as running:
        yield running


def ask(server, tools, **fields):
    body = {"messages": [{"role": "user", "content": "Hi"}], "tools": tools, "seed": 0}
    if "guided_choice" in fields:
        body["logit_bias"] = {MARK: 100}  # Spelled with other tokens, the mark would be text.
    return server.post("/v1/chat/completions", body | fields)


def test_a_random_model_can_only_write_valid_calls(hermes):
    reply = ask(hermes, [STRICT], logit_bias={MARK: 100}, max_tokens=300, n=3).raise_for_status().json()
    for choice in reply["choices"]:
        calls = choice["message"]["tool_calls"]
        assert len(calls) >= 2 and {call["function"]["name"] for call in calls} == {"weather"}
        for call in calls:
            jsonschema.validate(json.loads(call["function"]["arguments"]), CITY)


def test_a_keyword_that_no_grammar_enforces_is_checked_and_the_rest_enforced(hermes):
    days = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2, "not": {"uniqueItems": True}}
    schema = {"type": "object", "properties": {"days": days}, "required": ["days"]}
    tools = [{"type": "function", "function": {"name": "plan", "parameters": schema, "strict": True}}]
    reply = ask(hermes, tools, logit_bias={MARK: 100}, max_tokens=200).raise_for_status().json()
    assert json.loads(reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]) == {"days": [1, 1]}
    schema["properties"]["days"] = UNSATISFIABLE
    assert '"not" at /days' in ask(hermes, tools, logit_bias={MARK: 100}, max_tokens=200).json()["error"]["message"]


def test_a_schema_that_nothing_fits_is_refused(hermes):
    schema = {"type": "object", "properties": {"a": False}, "required": ["a"]}
    tools = [{"type": "function", "function": {"name": "plan", "parameters": schema, "strict": True}}]
    error = ask(hermes, tools).json()["error"]
    assert (error["code"], error["param"]) == (400, "tools") and "no value" in error["message"]


def test_a_violation_is_an_error(hermes):
    assert ask(hermes, [STRICT, CLOCK], **saying(GOOD + call_text("clock", any=1))).is_success
    for text in (BAD + GOOD, GOOD + BAD, UNKNOWN):
        error = ask(hermes, [STRICT], **saying(text)).json()["error"]
        assert (error["code"], error["param"]) == (400, "tools")
    *chunks, last, done = ask(hermes, [STRICT], stream=True, **saying(BAD)).text.split("data: ")[1:]
    assert "breaks its schema" in json.loads(last)["error"]["message"] and done == "[DONE]\n\n"
    assert not any(json.loads(chunk)["choices"][0]["finish_reason"] for chunk in chunks)


def test_a_call_that_is_cut_short_is_no_violation(hermes):
    stream = ask(hermes, [STRICT], stream=True, max_tokens=42, logit_bias={MARK: 100}).text
    assert '"name":"weather"' in stream and '"finish_reason":"length"' in stream


def test_another_format_is_checked(model):
    with serve(model, parser="pythonic") as server:
        assert ask(server, [STRICT], **saying("[weather(city='Oslo')]")).is_success
        assert ask(server, [STRICT], **saying("[weather(city='Rome')]")).status_code == 400


@pytest.mark.parametrize(
    ("level", "statuses"), [("auto", [200, 200, 200]), ("function", [200, 200, 400]), ("parameter", [200, 400, 400])]
)
def test_the_servers_level(model, level, statuses):
    with serve(model, "--tool-strict-level", level) as server:
        assert [ask(server, [LAX], **saying(text)).status_code for text in (GOOD, BAD, UNKNOWN)] == statuses
