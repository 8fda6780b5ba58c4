import ast
import json
import random
import re

import pytest
from support.model_turns import SHAPES, TEMPLATES, content_and_calls, joined, rendered_turn

ALPHABET = [*"ab \"'\\\n\t{}[](),:=<>é😀", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "</parameter>x", "'''"]
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
TOOLS = {"f": {"properties": {"a": {"type": "integer"}}}, "g": {}}
GEMMA_QUOTES = {"gemma4": '<|"|>', "functiongemma": "<escape>"}
KEY = re.compile(r'(?<=<parameter=)a|(?<=<arg_key>)a|(?<=name=")a')
F, G = ("f", {"a": 1}), ("g", {})


def random_value(rng, alphabet=ALPHABET, key_alphabet=ALPHABET, depth=0):
    text, key = ("".join(rng.choices(letters, k=rng.randrange(8))) for letters in (alphabet, key_alphabet))
    values = [text, text, rng.randint(-(10**20), 10**20), rng.gauss() * 10 ** rng.randint(-9, 20), True, False, None]
    if depth < 2:
        items = [random_value(rng, alphabet, key_alphabet, depth + 1) for _ in range(rng.randrange(3))]
        values += [items, {f"{key}{index}": item for index, item in enumerate(items)}]
    return rng.choice(values)


def random_calls(rng, count, format=None):
    """Gemma's keys and LFM2's strings have no escapes, so they cannot hold everything."""
    alphabet = [letter for letter in ALPHABET if format != "lfm2" or letter not in ("\\", "'", "'''")]
    keys = "abé" if format == "gemma4" else alphabet
    return [
        (f"tool_{i}", {f"key_{k}": random_value(rng, alphabet, keys) for k in range(rng.randrange(4))})
        for i in range(count)
    ]


def schema_of(arguments):
    properties = {key: {"type": TYPES.get(type(value), "null"), "description": key} for key, value in arguments.items()}
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize("template", TEMPLATES)
def test_calls_come_back_from_the_models_own_template(parse, template):
    format, _, most_calls = TEMPLATES[template]
    rng = random.Random(template)
    for _ in range(25):
        calls = random_calls(rng, rng.randint(1, most_calls), format)
        text = rendered_turn(template, calls)
        tools = {name: schema_of(arguments) for name, arguments in calls}
        pieces = parse(text, format, tools, reasoning="optional", incremental=rng.random() < 0.5)
        assert content_and_calls(pieces) == ("", calls), text


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_turn_may_be_cut_anywhere(probe, template):
    format, _, most_calls = TEMPLATES[template]
    calls = [("f", {"a": 1, "b": 'é "x"\n<y>', "c": [1.5, {"d": "e"}, True]}), G][:most_calls]
    text = rendered_turn(template, calls)
    tools = {name: schema_of(arguments) for name, arguments in calls}
    for cut in range(len(text)):
        steps = probe([text[:cut], text[cut:]], format, tools, reasoning="optional")
        assert content_and_calls(joined(steps)) == ("", calls), cut


def test_calls_come_back_from_pythons_own_printing(parse):
    rng = random.Random(0)
    for _ in range(100):
        calls = random_calls(rng, rng.randint(1, 3))
        show = rng.choice([repr, ascii])
        printed = [f"{name}({', '.join(f'{k}={show(v)}' for k, v in values.items())})" for name, values in calls]
        assert content_and_calls(parse(f"[{', '.join(printed)}]", "pythonic")) == ("", calls)


@pytest.mark.parametrize(
    "literal",
    ["'''it's\n\"so\"'''", '""', r"'\0\101\x41\a\v'", "(1, 2,)", "[ .5 , 5., -.5e3, +1_000 ]", "{1: None}", "'a\\\nb'"],
)
def test_python_literals(parse, literal):
    expected = json.loads(json.dumps(ast.literal_eval(literal)))
    assert content_and_calls(parse(f"[f(a = {literal} ,)]", "pythonic")) == ("", [("f", {"a": expected})])


def test_json_is_accepted_just_where_python_accepts_it(parse):
    rng = random.Random(0)
    for _ in range(400):
        text = json.dumps({"a": random_value(rng)})
        place = rng.randrange(1, len(text) - 1)
        text = text[:place] + rng.choice(["", *'0-.e",:[]{\\ ']) + text[place + rng.randrange(2) :]
        try:
            expected = [("f", json.JSONDecoder(strict=False).raw_decode(text)[0])]
        except ValueError:
            expected = []
        assert content_and_calls(parse(f"[TOOL_CALLS]f{text}", "mistral", incremental=False))[1] == expected, text


@pytest.mark.parametrize(
    ("format", "text", "content", "calls"),
    [
        ("hermes", '<tool_call>{"arguments": {"a": 1}, "name": "f"}', "", [F]),
        ("hermes", r'<tool_call>{"name": "f", "arguments": "{\"a\": 1}"}{"name": "g"}</tool_call>', "", [F, G]),
        ("hermes", '<tool_call>{"name": "g", "arguments": {"s": "a\nb"}}', "", [("g", {"s": "a\nb"})]),
        ("hermes", 'Use <tool_call>:\n<tool_call>{"name": "g"}</tool_call>\nOK', "Use <tool_call>:\n\nOK", [G]),
        ("llama3_json", '{"type": "function", "name": "f", "parameters": {"a": 1}}; {"name": "g"}', "", [F, G]),
        ("llama3_json", 'So: {"name": "f", "parameters": {"a": 1}}', "So:", [F]),
        ("mistral", 'Wait.[TOOL_CALLS] [{"name": "f", "arguments": {"a": 1}}, {"name": "g"}]', "Wait.", [F, G]),
        ("mistral", '[TOOL_CALLS]f{"a": 1}[TOOL_CALLS]g[ARGS]{}', "", [F, G]),
        ("phi4_mini_json", 'See functools. functools[{"name": "f", "parameters": {"a": 1}}]', "See functools.", [F]),
        ("phi4_mini_json", '<|tool_call|>[{"name": "g"}, {"name": "g"}]<|/tool_call|>', "", [G, G]),
        ("phi4_mini_json", '<|tool_call|>{"name": "f", "arguments": {"a": 1}}<|/tool_call|>', "", [F]),
        ("phi4_mini_json", 'functools[{"name": "g"}]<|/tool_call|> OK', "OK", [G]),
        ("phi4_mini_json", 'functools[{"name": "g"}\n<|/tool_call|>', "", [G]),
        ("granite", '<|tool_call|> {"name": "g"}', "", [G]),
        ("jamba", '<tool_calls>\n{"name": "g"}, {"name": "g"}\n</tool_calls>', "", [G, G]),
        ("pythonic", "[g()]<|python_end|>", "", [G]),
        ("deepseek_v31", SHAPES["deepseek_v31"] % 1 + "<｜tool▁call▁end｜><｜tool▁calls▁end｜>", "", [F]),
        ("deepseek_v3", f"So.{SHAPES['deepseek_v3'] % 1}\n{SHAPES['deepseek_v3'] % 1}```", "So.```", [F, F]),
        ("llama4_pythonic", "<|python_start|>[f(a=1),\n g(),]<|python_end|>", "", [F, G]),
        ("pythonic", "See [1]. [f(a=1)]", "See [1].", [F]),
        ("lfm2", "<|tool_call_start|>[g(s='print('hi')\nx=1')]", "", [("g", {"s": "print('hi')\nx=1"})]),
        ("lfm2", "<|tool_call_start|>[g(s='{'k': 'v', 'j': 1}')]", "", [("g", {"s": "{'k': 'v', 'j': 1}"})]),
        ("glm47", "<tool_call>g \r\n</tool_call>", "", [("g", {})]),
        ("gemma4", '<|tool_call>call:g{"s":"x"}<tool_call|>', "", [("g", {"s": "x"})]),
        ("lfm2", "<|tool_call_start|>[g(s='it's\n', t='f('x')')]", "", [("g", {"s": "it's\n", "t": "f('x')"})]),
        ("olmo3", "So.<function_calls>f(a=1)\ng(b=null)</function_calls>", "So.", [F, ("g", {"b": None})]),
        ("granite", '<tool_call> [{"name": "f", "arguments": {"a": 1}}, {"name": "g"}]', "", [F, G]),
        ("gemma4", '<|tool_call>call:g{ <|"|>a:b<|"|>: [x y, None] }', "", [("g", {"a:b": ["x y", None]})]),
        ("kimi_k2", "<|tool_call_begin|> g:12 <|tool_call_argument_begin|> {} <|tool_call_end|>Yes", "Yes", [G]),
        ("glm45", "<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>1</arg_value>\n</tool_call>", "", [F]),
        ("deepseek_v4", (SHAPES["deepseek_v4"] % 1).replace("false", "true"), "", [("f", {"a": "1"})]),
        ("deepseek_v4", SHAPES["deepseek_v4"] % "many", "", [("f", {"a": "many"})]),
        ("minimax_m2", SHAPES["minimax_m2"] % "\nx\n", "", [("f", {"a": "\nx\n"})]),
        ("qwen3_coder", "<function=f><parameter=a>1</parameter></function><function=g></function>", "", [F, G]),
        ("qwen3_coder", "<tool_call>\n<function=f>\n<parameter=a>\n1\n</function>\n</tool_call>", "", [F]),
    ],
)
@pytest.mark.parametrize("incremental", [False, True])
def test_other_ways_in_which_models_write_calls(parse, format, text, content, calls, incremental):
    assert content_and_calls(parse(text, format, TOOLS, incremental=incremental)) == (content, calls)


@pytest.mark.parametrize("format", [format for format, shape in SHAPES.items() if KEY.search(shape)])
@pytest.mark.parametrize("key", [" a", "a ", "\n\ta \r\n"])
def test_the_space_around_a_key_is_no_part_of_it(parse, format, key):
    assert content_and_calls(parse(KEY.sub(key, SHAPES[format]) % 1, format, TOOLS)) == ("", [F])
    spaced = {"f": {"properties": {" a ": {"type": "integer"}}}}
    assert content_and_calls(parse(KEY.sub(" a ", SHAPES[format]) % 1, format, spaced)) == ("", [("f", {" a ": 1})])


@pytest.mark.parametrize("format", SHAPES)
@pytest.mark.parametrize(
    "text",
    [
        " a < b, <tool \n",
        '{"name": "Ann"}',
        '{"name": "Ann", "age": 3}',
        'Say {"name": "other", "parameters": {}} or [other(a=1)]',
        "[1, 2] [] [f(x)] [see (above)]",
        "<tool_call>\nno,\nnot</tool_call> [TOOL_CALLS] none <|python_tag|>print(1)",
        """[g(s="x" t="y")]""",
        "use <tool_call> tags like this </tool_call>",
    ],
)
def test_other_text_is_content(parse, format, text):
    assert parse(text, format, TOOLS) == [("content", text)]


@pytest.mark.parametrize(
    ("format", "text"),
    [(format, shape % 1) for format, shape in SHAPES.items() if format not in ("phi4_mini_json", "pythonic")]
    + [
        ("phi4_mini_json", '<|tool_call|>[{"name": "f", "arguments": {"a": 1}}]'),
        ("pythonic", "<|python_start|>[f(a=1)]"),
    ],
)
def test_a_call_whose_marks_are_spelled_is_content(parse, format, text):
    spelled = "¦".join(text)
    assert parse(spelled, format, TOOLS) == [("content", text)]
    assert content_and_calls(parse(spelled + text, format, TOOLS)) == (text, [F])
    quoted = SHAPES[format] % "¦".join(json.dumps(text[:16], ensure_ascii=False))
    if format in GEMMA_QUOTES:
        quoted = SHAPES[format] % "¦".join(text[:24]).join([GEMMA_QUOTES[format]] * 2)
    assert text[:8] in content_and_calls(parse(quoted, format, TOOLS))[1][0][1]["a"]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, "\n  a\n", "\n  a\n"),
        ({"type": "integer"}, "many", "many"),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, '"a"', '"a"'),
        ({"anyOf": [{"type": "null"}, {"$ref": "#/$defs/list"}]}, "['a']", ["a"]),
        ({"enum": [1, 2]}, "2", 2),
        ({"$ref": "#/properties/a"}, "2", "2"),
        ({"type": "boolean"}, "TRUE", True),
        (5, "true", "true"),
    ],
)
def test_types_come_from_the_schema(parse, schema, text, value):
    tools = {"f": {"properties": {"a": schema}, "$defs": {"list": {"type": "array"}}}}
    assert content_and_calls(parse(SHAPES["qwen3_coder"] % text, "qwen3_coder", tools)) == ("", [("f", {"a": value})])


@pytest.mark.parametrize("format", SHAPES)
def test_a_call_that_is_cut_off_is_content(parse, format):
    text = SHAPES[format] % 1
    for size in range(1, text.index("1") + 2):
        assert parse(text[:size], format, TOOLS, incremental=False) == [("content", text[:size])]


def test_what_follows_a_fault_in_streamed_arguments_is_content(parse):
    pieces = parse(SHAPES["hermes"] % "'x'", "hermes")
    assert pieces == [("call", "f"), ("arguments", '{"a": '), ("content", "'x'}}\n</tool_call>")]


@pytest.mark.parametrize("format", SHAPES)
def test_damaged_text_is_never_lost(parse, format):
    rng = random.Random(format)
    for _ in range(60):
        text = SHAPES[format] % 1 * 2
        for _ in range(rng.randint(1, 5)):
            place = rng.randrange(len(text))
            text = text[:place] + rng.choice(ALPHABET) + text[place + rng.randrange(3) :]
        for incremental in (True, False):
            pieces = parse(text, format, TOOLS, incremental=incremental)
            assert pieces == [("content", text)] or any(kind == "call" for kind, _ in pieces)
        content_and_calls(pieces)  # Whole calls have valid JSON.


@pytest.mark.parametrize("format", SHAPES)
def test_arguments_arrive_before_the_call_ends(probe, format):
    begun = SHAPES[format].partition("%s")[0].replace("false", "true") + GEMMA_QUOTES.get(format, '"') + 'some", '
    begun += "b=" if format == "lfm2" else ""  # Only the next key shows that a raw quote was the last.
    (call, arguments), *_ = probe([begun], format)
    assert call == ["call", "f"] and "some" in arguments[1]


@pytest.mark.parametrize("format", SHAPES)
def test_long_and_deep_text(parse, format):
    text = SHAPES[format].partition("%s")[0] + "[" * 30_000
    assert parse(text, format, TOOLS, incremental=False) == [("content", text)]
