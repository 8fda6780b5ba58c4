"""The grammars under which a model may choose to call strict tools."""

import copy
import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Literal

import jsonschema
import pydantic
import pytest
from support.model_turns import SHAPES, TEMPLATES, content_and_calls, rendered_turn
from support.models import tiny_model
from support.server import Server
from tokenizers import Tokenizer

PROBE = Path(__file__).parents[3] / os.environ.get("OUTRIDER_BUILD_DIR", "build/dev") / "bin/call_grammar_probe"
HARMONY = [f"<|{name}|>" for name in ("channel", "message", "constrain", "call", "return")]
DEEPSEEK = [f"<｜tool▁{name}｜>" for name in ("call▁begin", "call▁end", "sep")]
OTHERS = ["<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>", "<|tool_call|>", "<|/tool_call|>"]
OTHERS += ["<|tool_call>", "<tool_call|>", '<|"|>', "<arg_key>", "</arg_value>", "｜DSML｜", "<|tool_call_start|>"]
OTHERS += ["<|tool_call_begin|>", "<|tool_calls_section_begin|>", "<minimax:tool_call>", "<function_calls>"]
NEXT = "<|end|><|start|>assistant"


class Place(pydantic.BaseModel, extra="forbid"):
    city: Literal["Oslo", "1"]
    near: list["Place"] = pydantic.Field([], max_length=1)


class Trip(pydantic.BaseModel, extra="forbid"):
    to: Place
    days: int | None = pydantic.Field(ge=1, le=9)
    note: str = pydantic.Field("", min_length=1, max_length=4)
    code: str = pydantic.Field("00", pattern="^[0-9]{2}$")
    fast: bool = False


TOOLS = {"trip": Trip.model_json_schema(), "clock": {"type": "object", "additionalProperties": False}}
TRIP = {"to": {"city": "Oslo", "near": [{"city": "1"}]}, "days": None, "note": "true", "code": "12", "fast": True}
FAULTS = [{"days": 10}, {"to": {"city": "Rome"}}, {"note": "12345"}, {"note": ""}, {"code": "1"}, {"other": 1}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Has the marks as tokens. Those of its copy in `plain` are text."""
    folder = tiny_model(tmp_path_factory.mktemp("marks"), vocab_size=320)
    shutil.copytree(folder, folder / "plain", ignore=shutil.ignore_patterns("*.safetensors"))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(HARMONY + DEEPSEEK + OTHERS)
    tokenizer.save(str(folder / "tokenizer.json"))
    # A reply ends with another token than a message does.
    for place in (folder, folder / "plain"):
        (place / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|pad|>"}))
    return folder


@pytest.fixture(scope="module")
def server(model):
    with Server(model, "--max-model-len", 1024, "--generation-config", "vllm") as running:
        yield running


def grammar(folder, format, texts=(), tools=TOOLS, is_in_message=False):
    """In a text, ¦ parts what would be a mark."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    replies = [[token for part in text.split("¦") for token in tokenizer.encode(part).ids] for text in texts]
    request = {"tokenizer": str(folder), "format": format, "tools": tools, "replies": replies}
    request["is_in_message"] = is_in_message
    return json.loads(
        subprocess.run(PROBE, input=json.dumps(request), text=True, capture_output=True, check=True).stdout
    )


@pytest.mark.parametrize("folder", [".", "plain"])
# Seed's template prints objects as Python does. Its parser reads those, but the grammar asks for JSON.
@pytest.mark.parametrize("template", [name for name in TEMPLATES if "Seed" not in name])
def test_it_accepts_just_the_valid_calls_of_the_models_own_template(model, folder, template):
    format, _, most_calls = TEMPLATES[template]
    good = [[("trip", TRIP)], [("clock", {}), ("trip", {"to": {"city": "1"}, "days": 3})][:most_calls]]
    bad = [[("trip", TRIP | fault)] for fault in FAULTS] + [[("trip", {"days": 1})]]
    if not format.startswith("llama"):
        bad.append([("other", {})])
    texts = ["Just {text} [here] <too>.", *(rendered_turn(template, calls) for calls in good + bad)]
    assert grammar(model / folder, format, texts)["accepts"] == [True] * 3 + [False] * len(bad)


@pytest.mark.parametrize("format", [name for name in SHAPES if name != "pythonic"])
def test_it_holds_each_format_to_the_schema(model, format):
    tools = {"f": {"properties": {"a": {"type": "integer", "maximum": 5}}, "required": ["a"]}}
    texts = ["So: " + SHAPES[format] % value for value in (1, 6, "x")]
    assert grammar(model, format, texts, tools)["accepts"] == [True, False, False]


@pytest.mark.parametrize("template", ["google-gemma-4-31B-it", "LFM2.5-8B-A1B", "Olmo-3-7B-Instruct"])
def test_literals_have_any_of_their_optional_members(model, template):
    pair = {"type": "array", "items": {"enum": ["x", 2]}, "minItems": 2, "maxItems": 3}
    properties = {"a": {"type": "string"}, "B": pair, "c": {}, "d": {"type": "null"}, "e": {"type": "number"}}
    values = {"a": "<b>", "B": ["x", 2], "c": [{"k": [1.5, "v", False]}], "d": None, "e": -1}
    some = [dict(items) for size in range(6) for items in itertools.combinations(values.items(), size)]
    faults = [{"B": ["x"]}, {"B": [2] * 4}, {"B": ["y", 2]}, {"a": 1}, {"z": 1}]
    tools = {"f": {"properties": properties}, "free": None}
    calls = [("f", arguments) for arguments in some] + [("free", values)] + [("f", fault) for fault in faults]
    texts = [rendered_turn(template, [call]) for call in calls]
    assert grammar(model, TEMPLATES[template][0], texts, tools)["accepts"] == [True] * 33 + [False] * len(faults)


def test_gpt_oss_may_reason_and_then_call_or_answer(model):
    thought = f"<|channel|>analysis<|message|>On <|¦channel|>.{NEXT}"
    headers = ["<|channel|>commentary to=functions.%s <|constrain|>json", " to=functions.%s<|channel|>commentary json"]
    good = [f"{thought}<|channel|>final<|message|>Hi<|return|>"]
    bad = [thought, "<|¦channel|>final<|message|>Hi"]
    for header in headers:
        good += [f"{start}{header % 'trip'}<|message|>{json.dumps(TRIP)}<|call|>" for start in ("", thought)]
        bad += [f"{thought}{header % name}<|message|>{{}}" for name in ("trip", "other")]
    assert grammar(model, "openai", good + bad)["accepts"] == [True] * len(good) + [False] * len(bad)
    assert grammar(model, "openai", ["so.", f"so.{NEXT}{good[1]}"], is_in_message=True)["accepts"] == [True, True]
    assert grammar(model, "openai", tools={"a b": None}) is None


@pytest.mark.parametrize(
    ("syntax", "definition"), [("regex", r'say "\w+"\n'), ("lark", 'start: "say \\"" /\\w+/ "\\"\\n"')]
)
def test_a_custom_tools_text_is_bare_in_xml(model, syntax, definition):
    text = {"type": "string", "x-grammar": {"syntax": syntax, "definition": definition}}
    tools = {"run": {"properties": {"input": text}, "required": ["input"]}, "loose": None}
    calls = [("run", {"input": 'say "hi"\n'}), ("loose", {"a": "<b>", "c": 1}), ("run", {"input": "say hi"})]
    texts = [rendered_turn("Qwen3-Coder", [call]) for call in calls]
    assert grammar(model, "qwen3_coder", texts, tools)["accepts"] == [True, True, False]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "pattern": 'b"'},
        {"type": "string", "pattern": "^a", "maxLength": 3},
        {"type": "string", "minLength": 3, "not": {"pattern": "\n"}},
        {"type": "string", "allOf": [{"$ref": "#/$defs/short"}, {"pattern": "c$"}]},
        {"type": "string", "anyOf": [{"enum": ["a", "ab"]}, {"minLength": 4}]},
    ],
)
def test_a_bare_string_keeps_to_all_its_keywords(model, schema):
    tool = {"properties": {"text": schema}, "required": ["text"], "$defs": {"short": {"maxLength": 3}}}
    values = ["", "a", "ab", 'ab"', 'ab"c', "a\nc", "é\\c", "abc"]
    call = "<tool_call>\n<function=f>\n<parameter=text>\n{}\n</parameter>\n</function>\n</tool_call>"
    texts = [call.format(value) for value in [*values, 'x\n</parameter>\nb"']]
    valid = [jsonschema.Draft202012Validator(tool).is_valid({"text": value}) for value in values]
    assert grammar(model, "qwen3_coder", texts, {"f": tool})["accepts"] == [*valid, False]


@pytest.mark.parametrize(
    ("format", "trigger"),
    [
        ("deepseek_v3", DEEPSEEK[0]),
        ("deepseek_v31", DEEPSEEK[0]),
        ("gemma4", "<|tool_call>"),
        ("glm47", "<tool_call>"),
        ("hermes", "<tool_call>"),
        ("kimi_k2", "<|tool_call_begin|>"),
        ("lfm2", "<|tool_call_start|>"),
        ("minimax_m2", "<minimax:tool_call>"),
        ("llama3_json", "<|python_tag|>"),
        ("mistral", "[TOOL_CALLS]"),
        ("openai", "<|call|>"),
        ("phi4_mini_json", "<|tool_call|>"),
        ("qwen3_coder", "<tool_call>"),
    ],
)
def test_a_random_model_writes_only_valid_calls(model, server, parse, format, trigger):
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tools = copy.deepcopy(TOOLS)
    if format in ("gemma4", "lfm2"):  # Their grammars leave recursive values to the check.
        tools["trip"]["$defs"]["Place"]["properties"]["near"]["items"] = {"enum": ["a", 1]}
    # Inside a string it would repeat the trigger, and at the end of a message of gpt-oss's it could go on for long.
    biases = {tokenizer.token_to_id(trigger): 8, tokenizer.token_to_id("<|end|>"): 5 if format == "openai" else -100}
    biases[tokenizer.token_to_id("c")] = -1  # It would mostly call the clock.
    body = {"prompt": "Hi", "n": 6, "seed": 0, "max_tokens": 300, "logit_bias": biases, "skip_special_tokens": False}
    body["structured_outputs"] = {"structural_tag": grammar(model, format, tools=tools)["source"]}
    names = set()
    for choice in server.post("/v1/completions", body).raise_for_status().json()["choices"]:
        settings = {"reasoning": "optional", "marks": "openai_gptoss"} if format == "openai" else {}
        pieces = parse(choice["text"].replace("¦", ""), format, tools, incremental=False, **settings)
        for name, arguments in content_and_calls(pieces)[1]:
            jsonschema.validate(arguments, tools[name])
            names.add(name)
    assert names == set(TOOLS)
