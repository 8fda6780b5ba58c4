"""The tools that Kimi K2.5's template is given. OUTRIDER_TEST_KIMI_SOURCE names tool_declaration_ts.py from the model's
repository, and without it the comparison with that program is skipped."""

import contextlib
import json
import os
import random
import runpy

import pytest

TEMPLATE = (
    "{% if tools_ts_str %}{{ tools_ts_str }}{% else %}{{ tools | tojson }}{% endif %}"
    "{% for message in messages %}¶{{ message.content }}{% endfor %}"
)
TYPES = ["string", "number", "integer", "boolean", "null", "object", "array"]
VALUES = ["a", 'é "b"\n', "", 0, 7, 1.5, 1e-7, True, None, [1, "é"], {"b": 1, "a": None}]


def tool(parameters, name="f", **function):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **function}}


@pytest.fixture
def shown(render):
    return lambda tools, **kwargs: render(chat_template=TEMPLATE, tools=tools, kwargs=kwargs)["prompt"].split("¶")[0]


def test_a_tool_is_declared(shown):
    properties = {
        "unit": {"enum": ["c", "f"], "default": "c"},
        "days": {"type": "array", "items": {"type": "integer", "minimum": 1}},
        "where": {"$ref": "#/$defs/Place", "description": "A place."},
    }
    place = {"type": "object", "properties": {"name": {"type": ["string", "null"]}}, "additionalProperties": False}
    parameters = {"properties": properties, "required": ["where"], "$defs": {"Place": place}}
    assert shown([tool(parameters, "weather", description="Looks.\n\nUp.")]) == (
        "# Tools\n\n## functions\nnamespace functions {\n"
        "interface Place {\n  name?: string | null,\n  [k: string]: never\n}\n"
        "// Looks.\n\n// Up.\ntype weather = (_: {\n"
        "  // A place.\n  where: Place,\n"
        "  days?: Array<\n    // minimum: 1\n    number\n  >,\n"
        '  // Default: "c"\n  unit?: "c" | "f"\n'
        "}) => any;\n}\n"
    )


def test_a_schema_that_cannot_be_written_is_shown_as_sorted_json(shown):
    tools = [tool({}), tool({"properties": {"a": {"const": 1}}}, "g")]
    assert shown(tools) == json.dumps(tools, sort_keys=True)


def test_a_request_may_give_its_own(shown):
    assert shown([tool({})], tools_ts_str="own").endswith("own")


def random_schema(rng, depth=0, kind=None):
    def inner():
        return random_schema(rng, depth + 1)

    def some(**keywords):
        return {key: make() for key, make in keywords.items() if rng.random() < 0.4}

    def named(count):
        return {name: inner() for name in rng.sample(["b", "a", "Z", "é", "a b"], rng.randrange(count))}

    kinds = [*TYPES[:5], "enum", "union", "other", *(["object", "array", "anyOf"] * 2 if depth < 3 else [])]
    kind = kind or rng.choice(kinds)
    schema = some(description=lambda: rng.choice(["", "One.", "One.\n\nTwo.\n"]), default=lambda: rng.choice(VALUES))
    schema |= some(
        minimum=rng.random, maximum=lambda: 9, pattern=lambda: "^a$", minLength=lambda: 1, maxItems=lambda: 3
    )
    if kind == "object":
        schema |= {"properties": named(4)} | some(required=lambda: ["b", "é"], additionalProperties=inner)
        schema |= {"$defs": named(3)} if rng.random() < (0.1 if depth else 0.5) else {}
    elif kind == "array":
        schema |= some(items=inner)
    elif kind == "anyOf":
        return schema | {"anyOf": [inner(), inner()]}
    elif kind == "enum":
        values = rng.choice([VALUES[:3], VALUES[3:5], rng.sample(VALUES, 2)])
        return schema | {"enum": values} | some(type=lambda: rng.choice(["string", "number", ["null", "integer"]]))
    elif kind == "union":
        return schema | {"type": rng.sample(TYPES, 2)}
    elif kind == "other":
        return rng.choice([True, False, {}, schema, schema | {"$ref": "#"}, schema | {"$ref": "#/$defs/a"}])
    return schema | {"type": kind}


@pytest.mark.skipif("OUTRIDER_TEST_KIMI_SOURCE" not in os.environ, reason="there is no tool_declaration_ts.py")
def test_declarations_are_those_of_the_authors_program(shown):
    encode = runpy.run_path(os.environ["OUTRIDER_TEST_KIMI_SOURCE"])["encode_tools_to_typescript_style"]
    rng = random.Random(0)
    written = 0
    for _ in range(2000):
        tools = [tool(random_schema(rng, kind="object"), name, description="Do.") for name in "fg"[: rng.randint(1, 2)]]
        # Their tokenizer sorts the keys, and gives up on any exception.
        expected = json.dumps(tools, sort_keys=True, ensure_ascii=False)
        with contextlib.suppress(Exception):
            expected = encode(json.loads(expected))
            written += 1
        assert shown(tools) == expected
    assert written > 1000
