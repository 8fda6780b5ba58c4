"""JSON schemas: the public samples, and one for each way in which keywords combine."""

import json

import jsonschema
from support.server import DATA

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
SMALL = {"type": "integer", "minimum": 1, "maximum": 5}
WORD = {"type": "string", "maxLength": 3}
TREE = {"type": "object", "properties": {"n": SMALL, "kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}}

# A grammar can enforce all of these.
ENFORCED = {
    "any": {},
    "free object": {"type": "object"},
    "nullable": {"type": ["string", "null"], "minLength": 2, "maxLength": 4},
    "enum and type": {"type": "string", "enum": ["a", 1, None, "bb"], "minLength": 2},
    "const object": {"const": {"b": [1, 2], "a": None}},
    "required but not listed": {"type": "object", "properties": {"a": SMALL}, "required": ["a", "b"]},
    "forbidden property": {"properties": {"a": False, "b": SMALL}, "required": ["b"]},
    "allOf": {
        "allOf": [
            {"properties": {"a": SMALL}, "required": ["a"]},
            {"properties": {"a": {"minimum": 4}, "b": WORD}, "required": ["b"]},
        ]
    },
    "allOf closed": {
        "allOf": [{"properties": {"a": SMALL}, "additionalProperties": False}, {"properties": {"b": WORD}}]
    },
    "beside ref": {"$ref": "#/$defs/n", "maximum": 2, "$defs": {"n": SMALL}},
    "hidden by ref": {"$schema": DRAFT_7, "$ref": "#/definitions/n", "maximum": 0, "definitions": {"n": SMALL}},
    "escaped ref": {"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": WORD}},
    "anchor": {"type": "array", "items": {"$ref": "#n"}, "minItems": 1, "$defs": {"n": SMALL | {"$anchor": "n"}}},
    "recursive": {"$ref": "#/$defs/tree", "$defs": {"tree": TREE | {"required": ["n"]}}},
    "beside anyOf": {
        "type": "object",
        "properties": {"a": SMALL, "b": WORD},
        "anyOf": [{"required": ["a"]}, {"required": ["b"]}],
    },
    "oneOf by presence": {
        "type": "object",
        "properties": {"a": SMALL, "b": WORD},
        "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
    },
    "oneOf by type": {"oneOf": [SMALL, WORD]},
    "draft 4 bounds": {
        "$schema": DRAFT_4,
        "type": "number",
        "minimum": 1,
        "exclusiveMinimum": True,
        "maximum": 3,
        "exclusiveMaximum": True,
    },
    "fractional bounds": {"type": "integer", "minimum": 0.5, "exclusiveMaximum": 3.5},
    "number bounds": {"type": "number", "exclusiveMinimum": 0, "maximum": 1.5},
    "multiple": {"type": "integer", "multipleOf": 3, "minimum": 1, "maximum": 20},
    "tuple": {"type": "array", "prefixItems": [SMALL, WORD], "minItems": 2, "maxItems": 2},
    "old tuple": {"$schema": DRAFT_7, "type": "array", "items": [SMALL, WORD], "additionalItems": False},
    "map": {"type": "object", "additionalProperties": SMALL, "minProperties": 1, "maxProperties": 2},
    "key patterns": {"type": "object", "patternProperties": {"^[ab]$": SMALL}, "minProperties": 1},
    "key names": {"type": "object", "propertyNames": {"pattern": "^[ab]$"}, "additionalProperties": SMALL},
    "closed": {"properties": {"a": SMALL}, "unevaluatedProperties": False},
    "pattern": {"type": "string", "pattern": "^[a-c]{2}\\d$"},
    "spaces": {"type": "string", "pattern": r"^a\s[\w\s]{4}$"},
    "escaped characters": {"type": "string", "pattern": r'^C:\\[a-z]"\t\n[^-a-z]?$'},
    "pattern with lengths": {"type": "string", "pattern": "^[a-z]+$", "minLength": 2, "maxLength": 3},
    "narrow range": {"type": "number", "minimum": 1e-8, "maximum": 1e-7},
    "prefix": {"type": "string", "pattern": "^ab"},
    "search": {"type": "string", "pattern": '^a|"$', "maxLength": 3},
    "two patterns": {"allOf": [{"pattern": "^[ab]+$"}, {"pattern": "ab"}], "maxLength": 3},
    "unique": {"type": "array", "items": {"enum": [1, 2, {"a": 1, "b": 2}]}, "uniqueItems": True, "minItems": 2},
    "contains": {"type": "array", "items": SMALL, "contains": {"const": 2}, "maxContains": 1},
    "not": SMALL | {"not": {"enum": [1, 2, 3]}},
    "if": SMALL | {"if": {"minimum": 3}, "then": {"const": 5}, "else": {"const": 1}},
    "overlapping oneOf": {"oneOf": [SMALL, {"type": "integer", "minimum": 3, "maximum": 9}]},
    "dependent": {"properties": {"a": SMALL, "b": WORD}, "dependentRequired": {"a": ["b"]}},
    "old dependent": {
        "$schema": DRAFT_7,
        "properties": {"a": SMALL, "b": WORD},
        "dependencies": {"b": {"required": ["a"]}},
    },
    "fraction": {"type": "number", "multipleOf": 2.5, "minimum": 0, "maximum": 9},
    "lookahead": {"type": "string", "pattern": "^(?!$)", "maxLength": 2},
}
CHECKED_AFTERWARDS = {
    "backreference": {"type": "string", "pattern": r"^(.)\1$", "maxLength": 2},
    "not unique": {"type": "array", "items": SMALL, "not": {"uniqueItems": True}},
    "two contains": {"type": "array", "items": SMALL, "allOf": [{"contains": {"const": n}} for n in (1, 2)]},
}


def slow_schema(seed=0):
    """Takes long to compile: the lengths that its pattern allows repeat only after the product of many primes."""
    primes = [number for number in range(2, 200) if all(number % factor for factor in range(2, number))]
    options = "|".join(f"{prime}-(?:a{{{prime}}})*" for prime in primes)
    return {"pattern": f"^(?:{options})$", "minLength": 10**9 + seed, "maxLength": 10**9 + seed}


def samples():
    """Each has a schema and its tests. There are none without the folder of samples."""
    return {path.stem: json.loads(path.read_text()) for path in sorted(DATA.glob("json_schemas/instances/*.json"))}


def is_valid(schema, value):
    return jsonschema.validators.validator_for(schema)(schema).is_valid(value)
