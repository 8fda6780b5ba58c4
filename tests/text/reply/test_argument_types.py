"""In qwen3_coder's format values are bare text, so only the schema tells their types. The oracle is jsonschema."""

import datetime
import enum
import itertools
import json
import random
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
import pytest
from support.model_turns import content_and_calls, rendered_turn

CODE = ["  if a:\n\tb\n\n", "\n", " 1", "2\n", "a\r\n", "x</parameter>", "</parameter>\n", "</parameter>\n</parameter>"]
CODE += ['{\n  "a": 1\n}', "<tool_call>", "'a'", '"a"', "1_000", "+1", "(1)", "007", ""]
LITERALS = [0, 2, 123, -1, 1.5, True, False, None, [], [1], ["1"], {}, {"n": 1}, {"n": "1"}]
STRING, INTEGER, NULL = ({"type": name} for name in ("string", "integer", "null"))


def printed(value):
    return json.dumps(value) if isinstance(value, list | dict) else str(value)


VALUES = [*LITERALS, *map(printed, LITERALS), *CODE, "true", "null"]


class Level(enum.IntEnum):
    TWO = 2


class Digits(enum.StrEnum):
    SOME = "123"


class Tree(pydantic.BaseModel):
    n: int
    children: list["Tree"] = []


class Text(pydantic.BaseModel):
    a: str
    b: str = ""
    kind: Literal["text"]


class Count(pydantic.BaseModel):
    a: int
    b: int = 0
    kind: Literal["count"]


def with_a(schema, **rest):
    return {"type": "object", "properties": {"a": schema}} | rest


ANNOTATIONS = [str, int, float, bool, str | None, int | None, int | str, Level, Digits, Digits | int, Tree, Tree | str]
ANNOTATIONS += [list[int] | None, list[int] | str, dict[str, int], tuple[int], Literal["2", 123], Literal[None], Any]
ANNOTATIONS += [Annotated[int, pydantic.Field(gt=2)] | str, datetime.date | bool, pydantic.JsonValue]
SCHEMAS = [pydantic.create_model("Call", a=(annotation, ...)).model_json_schema() for annotation in ANNOTATIONS]
SCHEMAS += [
    # As zod-to-json-schema and zod 4 write them.
    with_a({"type": ["string", "number"]}, additionalProperties=False),
    with_a({"anyOf": [{"not": {}}, STRING]}),
    with_a({"anyOf": [{"anyOf": [{"not": {}}, INTEGER]}, NULL]}),
    {"properties": {"b": {"type": "boolean"}, "a": {"$ref": "#/properties/b"}}},
    {"$ref": "#/definitions/Call", "definitions": {"Call": with_a(INTEGER)}},
    {"allOf": [with_a({"type": ["string", "integer"]}), with_a(STRING)]},
    {"type": "object", "propertyNames": STRING, "additionalProperties": {"type": "number"}},
    # By hand.
    with_a({"allOf": [{"description": "A"}, {"$ref": "#/$defs/a~1b%20c"}]}, **{"$defs": {"a/b c": INTEGER}}),
    with_a({"$ref": "#it"}, **{"$defs": {"x": {"$anchor": "it", "type": "array"}}}),
    with_a({"$ref": "it.json"}, **{"$id": "https://example.com/call", "$defs": {"x": {"$id": "it.json"} | INTEGER}}),
    with_a({"anyOf": [{"$ref": "#"}, INTEGER]}),
    with_a({"oneOf": [INTEGER, {"type": "number"}, STRING]}),
    with_a({"type": ["integer", "string"], "enum": ["2", 123]}),
    with_a({"const": "123"}),
    with_a({"const": 123}),
    with_a({"not": STRING}),
    with_a({"not": {"type": ["number", "null"]}}),
    with_a({"if": STRING, "then": {"pattern": "^1"}, "else": {"const": 2}}),
    {"patternProperties": {"^a$": INTEGER, "^b": STRING}, "additionalProperties": STRING},
    {"patternProperties": {"^b": STRING}, "additionalProperties": {"type": "boolean"}},
    {"allOf": [{"properties": {"b": STRING}}], "unevaluatedProperties": INTEGER},
    {"anyOf": [with_a(STRING, required=["a"]), with_a(INTEGER, required=["b"])]},
    {"dependentSchemas": {"a": with_a(INTEGER)}},
]


@pytest.fixture
def read_back(parse):
    def run(schema, arguments, template="Qwen3-Coder"):
        pieces = parse(rendered_turn(template, [("f", arguments)]), "qwen3_coder", {"f": schema}, reasoning="optional")
        ((_, found),) = content_and_calls(pieces)[1]
        return found

    return run


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_a_valid_value_comes_back_unless_another_is_written_alike(read_back, schema):
    validator = jsonschema.Draft202012Validator(schema)
    valid = [value for value in VALUES if validator.is_valid({"a": value})]
    assert valid
    for value, template in zip(valid, itertools.cycle(["Qwen3-Coder", "Qwen3.5-4B"])):
        alike = [other for other in valid if printed(other) == printed(value)]
        if value in ("true", "null"):
            alike += [other for other in valid if json.dumps(other) == value]
        expected = min(alike, key=lambda other: isinstance(other, str))
        found = read_back(schema, {"a": value}, template)["a"]
        assert json.dumps(found) == json.dumps(expected), value


@pytest.mark.parametrize(
    "schema",
    [
        pydantic.TypeAdapter(Annotated[Text | Count, pydantic.Field(discriminator="kind")]).json_schema(),
        {
            "if": {"properties": {"kind": {"const": "text"}}},
            "then": {"properties": {"a": STRING, "b": STRING}},
            "else": {"properties": {"a": INTEGER, "b": INTEGER}},
        },
    ],
)
def test_another_argument_may_decide_the_type(read_back, schema):
    for call in ({"a": "1", "b": "2", "kind": "text"}, {"a": 1, "b": 2, "kind": "count"}):
        for items in itertools.permutations(call.items()):
            assert list(read_back(schema, dict(items)).items()) == list(items)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (STRING | {"nullable": True}, None),
        ({"allOf": [INTEGER], "nullable": True}, None),
        ({"minimum": 1}, 2),
        ({"format": "int32"}, 2),
        ({"maxLength": 5}, "123"),
        ({"format": "date"}, "2024"),
        ({"items": INTEGER}, [1]),
        ({"required": ["n"]}, {"n": 1}),
        ({"type": "dict"}, {"n": 1}),
        ({"type": "float"}, 1.5),
        ({"type": "STRING"}, "12"),
        ({"type": "Integer"}, 12),
        ({"anyOf": [{"$ref": "#/properties/a"}, INTEGER]}, 2),
        ({"$ref": "#/nowhere", "pattern": "("}, "2"),
        (INTEGER, 10**30),
    ],
)
def test_what_a_schema_only_implies(read_back, schema, value):
    assert json.dumps(read_back(with_a(schema), {"a": value})) == json.dumps({"a": value})


def test_a_schema_that_takes_exponential_time_to_check_is_read(read_back):
    rules = {f"r{i}": {"anyOf": [{"$ref": f"#/$defs/r{i + 1}"}] * 2} for i in range(60)}
    rules["r60"] = {"type": ["integer", "string"]}
    assert read_back(with_a({"$ref": "#/$defs/r0"}, **{"$defs": rules}), {"a": 2}) == {"a": 2}


def test_malformed_schemas_lose_no_argument(read_back):
    rng = random.Random(0)
    keywords = ["type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf", "not", "if", "then", "properties", "a"]
    keywords += ["patternProperties", "additionalProperties", "required", "items", "pattern", "dependencies", "minimum"]

    def junk(depth):
        if depth == 0 or rng.random() < 0.2:
            return rng.choice([*LITERALS, "#", "#/properties/a", "string", "integer", "(", ""])
        if rng.random() < 0.2:
            return [junk(depth - 1) for _ in range(2)]
        return {keyword: junk(depth - 1) for keyword in rng.sample(keywords, 3)}

    for _ in range(300):
        value = rng.choice(LITERALS)
        assert printed(read_back(with_a(junk(3), anyOf=junk(3)), {"a": value})["a"]) == printed(value)
