"""Masks against the jsonschema package, in both directions: valid values can be written, and nothing else can."""

import datetime
import functools
import ipaddress
import itertools
import json
import random
import re
import uuid

import pytest
from support.schemas import ENFORCED, SMALL, is_valid, samples

dumps = functools.partial(json.dumps, ensure_ascii=False)


def in_tag(schema, **format):
    content = {"type": "json_schema", "json_schema": schema} | format
    return {"format": {"type": "tag", "begin": "<f>", "content": content, "end": "</f>"}}


def finished(answer):
    assert [reply for reply in answer["replies"] if "failure" in reply] == []
    return [reply["text"] for reply in answer["replies"] if reply]


def assert_agrees(probe, schema, values, samples=4):
    answer = probe(json=schema, texts=list(map(dumps, values)), samples=samples)
    expected = [is_valid(schema, value) for value in values]
    if "no value" in answer.get("refusal", ""):
        assert not any(expected), schema
        return
    assert answer.get("loose") == [], (schema, answer.get("refusal"))
    assert [v for v, a, b in zip(values, answer["writable"], expected, strict=True) if a != b] == [], schema
    assert [text for text in finished(answer) if not is_valid(schema, json.loads(text))] == [], schema


LETTERS = 'ab1 "\\\n\t€😀'
ATOMS = ["a", "b", "1", '"', r"\\", r"\n", ".", r"\s", r"\S", r"\w", r"\W", r"\d", r"\D", "[^a]", '[a"-#]', "€", "😀"]
ASSERTIONS = ["^", r"\b", r"\B(?=.)", "(?<=a)", r"(?<![b\\])"]


def random_pattern(generator, depth=2):
    def piece():
        kind = generator.randrange(12) if depth else 11
        if kind == 0:
            return generator.choice(ASSERTIONS)
        if kind == 1:
            return f"(?{generator.choice('=!')}{random_pattern(generator, depth - 1)})"
        atom = f"(?:{random_pattern(generator, depth - 1)})" if kind < 4 else generator.choice(ATOMS)
        return atom + generator.choice(["", "", "", "*", "+", "?", "{2}", "{1,3}", "*?"])

    def option():
        # Python's $ also matches before a last line break.
        end = generator.choice(["", r"$(?!\n)"])
        return generator.choice(["", "^"]) + "".join(piece() for _ in range(generator.randint(1, 3))) + end

    return "|".join(option() for _ in range(generator.choice([1, 1, 2])))


@pytest.mark.parametrize("seed", range(4))
def test_random_patterns_with_lengths(probe, seed):
    generator = random.Random(seed)
    for _ in range(20):
        schema = {"type": "string", "pattern": random_pattern(generator)}
        schema |= generator.choice([{}, {"maxLength": 3}, {"minLength": 3}, {"minLength": 4, "maxLength": 4}])
        other = {"pattern": random_pattern(generator, 0)}
        schema |= generator.choice([{}, {}, {"allOf": [other]}, {"not": other}])
        texts = ["".join(generator.choices(LETTERS, k=generator.randrange(6))) for _ in range(60)]
        assert_agrees(probe, schema, texts, samples=2)


@pytest.mark.parametrize("most", [1, 17, 3000])
def test_lengths_count_characters_however_they_are_spelled(probe, most):
    values = [(LETTERS * most)[-size:] if size else "" for size in (most - 1, most, most + 1)]
    texts = [json.dumps(value, ensure_ascii=escapes) for value in values for escapes in (False, True)]
    schema = {"type": "string", "minLength": most, "maxLength": most}
    expected = [False, False, True, True, False, False]
    assert probe(json=schema, texts=texts)["writable"] == expected
    assert probe(structural_tag=in_tag(schema), texts=[f"<f>{text}</f>" for text in texts])["writable"] == expected


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{Lu}\P{L}$", ["É1", "Ж "], ["é1", "ÉÉ"]),
        (r"^[\w-.]+$", ["a-b.c"], ["a,b"]),
        (r"(?i)^straße$", ["STRAßE"], ["strase"]),
        (r"^\u{1F600}\x41\cJ[^]$", ["😀A\n\n"], ["😀A\n"]),
        (r"^\s$", ["\u00a0", "\v"], ["\u200b"]),
        (r"^\p{Uppercase_Letter}\p{gc=Nd}$", ["É1"], ["é1", "ÉÉ"]),
        (r"^[\w\W][\s\S][\d\D]$", ["é\ufeff٣"], ["ab"]),
        (r"^a{2,70000}$", ["aa"], ["a"]),
        (r"(?<=a+ )b", ["aa b"], ["b", "ab"]),
        (r"^(\w+\s?)*!|z$", ["a" * 40 + "z"], ["a" * 40]),
        (r"^(a|b)*a(a|b){30}$", ["ba" + "b" * 30], ["b" * 32]),
        (r"^(?=.*\d)(?=.*[A-Z])(?!.*  ).{8,64}$", ['Pass"word1'], ["Password", "Pass  word1", "Pa1"]),
    ],
)
def test_patterns_beyond_the_oracle(probe, pattern, good, bad):
    answer = probe(json={"type": "string", "pattern": pattern}, texts=list(map(dumps, good + bad)), samples=4)
    assert answer["loose"] == [] and answer["writable"] == [True] * len(good) + [False] * len(bad)
    finished(answer)


def test_lengths_beside_a_pattern_with_too_many_states(probe):
    schema = {"type": "string", "pattern": "a[ab]{24}$", "minLength": 26, "maxLength": 27}
    assert_agrees(probe, schema, [start + "b" * 24 for start in ("a", "ba", '"\na', "bbba", "bb")], samples=2)


@pytest.mark.parametrize("pattern", ["^[a-z ]{3,120}$", "^(?:ab?){2,60}$", "^(?:[ab]{1,50} ){0,50}1$"])
def test_counts_are_exact_near_their_limits(probe, pattern):
    """Far from them, all counts share one mask."""
    texts = [unit * size + end for unit in ("a", "ab", "b ") for size in range(45, 125) for end in ("", "1", " 1")]
    assert probe(regex=pattern, texts=texts)["writable"] == [bool(re.fullmatch(pattern, text)) for text in texts]
    schema = {"type": "string", "pattern": pattern, "maxLength": 110}
    assert_agrees(probe, schema, texts)


FORMATS = {
    "date": (datetime.date.fromisoformat, ["2024-02-29", "2000-02-29", "1999-12-31"], ["2023-02-29", "1900-02-29"]),
    "date-time": (datetime.datetime.fromisoformat, ["2024-04-30T23:59:59.5+01:00"], ["2024-04-31T00:00:00Z"]),
    "ipv4": (ipaddress.IPv4Address, ["0.10.199.255"], ["1.2.3.256", "01.2.3.4"]),
    "ipv6": (ipaddress.IPv6Address, ["::", "1::2:3", "::ffff:1.2.3.4", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2"]),
    "uuid": (uuid.UUID, [str(uuid.UUID(int=2**100))], ["0" * 32]),
    "time": (str, ["23:59:60Z", "01:02:03-04:00"], ["24:00:00Z"]),
    "duration": (str, ["P1Y2DT3S", "P4W"], ["P", "P1DT"]),
    "email": (str, ["a.b+c@Example.org", '"a b"@c'], ["a..b@c", "a"]),
    "hostname": (str, ["A-1.b"], ["-a", "a..b"]),
    "uri": (str, ["s3://u@[::1]:80/a%20b?c=/#d", "urn:a:b"], ["/a", "a:b c"]),
    "uri-reference": (str, ["../a?b", "http://a", ""], ["a b"]),
    "uri-template": (str, ["/a/{b}{?c,d*}"], ["{a"]),
    "json-pointer": (str, ['/a~1"/0', ""], ["a", "/~2"]),
    "relative-json-pointer": (str, ["1/a", "0#"], ["01"]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(probe, name):
    parse, good, bad = FORMATS[name]
    answer = probe(json={"type": "string", "format": name}, texts=list(map(dumps, good + bad)), samples=6)
    assert answer["writable"] == [True] * len(good) + [False] * len(bad)
    for text in finished(answer):
        parse(json.loads(text))


def test_a_format_combines_with_other_keywords_or_yields_to_them(probe):
    schema = {"type": "string", "format": "email", "pattern": r"\.org$", "maxLength": 8}
    texts = ['"ab@c.org"', '"abc@d.org"', '"ab@c.com"', '"abc.org"']
    assert probe(json=schema, texts=texts)["writable"] == [True, False, False, False]
    assert_agrees(probe, {"type": "string", "format": "date", "maxLength": 3}, ["abc", "abcd"])


NUMBERS = [0, 1, -1, 2, 3, 7, 10, 99, 100, -100, 3600, 0.5, -0.25, 1.5, 2.75, 1e-7, 2.5e-7, 0.001, 2**63, -(2**64) - 1]


@pytest.mark.parametrize("type", ["integer", "number"])
def test_random_bounds_and_multiples(probe, type):
    generator = random.Random(0)
    for _ in range(30):
        keywords = generator.sample(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], 2)
        schema = {"type": type} | {keyword: generator.choice(NUMBERS) for keyword in keywords}
        factor = {"multipleOf": generator.choice([2, 3, 100, 1200, 0.25, 1.5])}
        more = generator.choice([{}, factor, {"not": {"enum": [0, 1.5, 100]}}])
        values = [value for value in NUMBERS if abs(value) < 2**53 and (not more or "e" not in str(value))]
        answer = probe(json=schema | more, samples=0)
        assert_agrees(probe, schema | more, values, samples=0 if "refusal" in answer or more is factor else 3)


def test_extreme_bounds(probe):
    assert_agrees(probe, {"type": "number", "minimum": -1.7976931348623157e308, "maximum": 1e20}, [-1e99, 1e20, 2e20])
    assert_agrees(probe, {"type": "integer", "exclusiveMaximum": 2**64 - 1}, [2**64 - 2, 2**64 - 1, -5])
    texts = ["0.07", "19.990", "3", "0.075"]
    assert probe(json={"multipleOf": 0.01}, texts=texts)["writable"] == [True, True, True, False]


SCALARS = [None, True, 0, 1, 2, 3, 1.5, "", "a", "b", "ab"]


def random_schema(generator, depth):
    """One that names the keys a and b, in that order, wherever it names any."""

    def child():
        return random_schema(generator, depth - 1)

    leaves = [
        lambda: {"type": generator.sample(["string", "integer", "number", "null", "array", "object"], 2)},
        lambda: {"enum": generator.sample(SCALARS, 3)},
        lambda: {"const": generator.choice(SCALARS)},
        lambda: {generator.choice(["minimum", "exclusiveMaximum", "minLength", "maxItems", "minProperties"]): 1},
        lambda: {"multipleOf": 2},
        lambda: {"pattern": "a"},
        lambda: {"required": [generator.choice("ab")]},
        lambda: {"dependentRequired": {"a": ["b"]}},
    ]
    branches = [
        lambda: {generator.choice(["allOf", "anyOf", "oneOf"]): [child(), child()]},
        lambda: {"not": child()},
        lambda: {"if": child(), "then": child(), "else": child()},
        lambda: {"properties": {"a": child()}},
        lambda: {"dependentSchemas": {"b": child()}},
        lambda: {"items": child()},
    ]
    return generator.choice(leaves + branches * 2 if depth else leaves)()


@pytest.mark.parametrize("seed", range(4))
def test_random_combinations(probe, seed):
    generator = random.Random(seed)
    scalar = {"type": ["null", "boolean", "number", "string"]}
    frame = {"type": [*scalar["type"], "array", "object"], "items": scalar, "properties": {"a": scalar, "b": scalar}}
    exact = 0
    for _ in range(30):
        schema = frame | {"allOf": [random_schema(generator, 3), random_schema(generator, 2)]}
        pairs = [generator.choices(SCALARS, k=2) for _ in range(12)]
        values = [*SCALARS, [], {}, *pairs, *({"a": a, "b": b} for a, b in pairs)]
        values += [wrapped for value in SCALARS for wrapped in ([value], {"a": value}, {"b": value})]
        # Two `contains` on one list, which two negated `items` are, are only checked afterwards.
        if probe(json=schema).get("loose") != ["contains"]:
            exact += 1
            assert_agrees(probe, schema, values)
    assert exact >= 25


@pytest.mark.parametrize("name", ENFORCED)
def test_replies_are_valid_inside_a_tag(probe, name):
    texts = finished(probe(structural_tag=in_tag(ENFORCED[name]), samples=8))
    assert texts and [text for text in texts if not is_valid(ENFORCED[name], json.loads(text[3:-4]))] == []


@pytest.mark.parametrize(
    "schema",
    [
        {"patternProperties": {"a": SMALL, "b$": {"type": "number", "minimum": 3}}, "additionalProperties": False},
        {"properties": {"ab": {"type": "null"}}, "patternProperties": {'^"': SMALL}},
        {"properties": {"a": {"type": "null"}}, "additionalProperties": SMALL, "propertyNames": {"maxLength": 1}},
        {"propertyNames": {"anyOf": [{"enum": ["ab", "\n"]}, {"pattern": "^b"}]}, "type": "object"},
    ],
)
def test_keys(probe, schema):
    keys = ["", "a", "b", "ab", "ba", '"', '"b', "\n", "é"]
    assert_agrees(probe, schema, [{key: value} for key in keys for value in (None, 1, 4, 9)], samples=12)


def test_a_named_key_cannot_return_in_another_spelling_or_count_twice(probe):
    schema = {"properties": {"a": {"type": "null"}}, "additionalProperties": SMALL, "minProperties": 2}
    texts = ['{"a":null,"b":1}', '{"b":1,"c":1}', '{"b":1,"\\u0061":1}', '{"b":1,"\\u0062":1}']
    assert probe(json=schema, texts=texts)["writable"] == [True, True, False, False]


@pytest.mark.parametrize(
    ("items", "values"),
    [
        ({"enum": ["a", "b", "bb"]}, ["a", "b", "bb"]),
        ({"type": "string"}, ["", "a", "ab", '"']),
        ({"type": "string", "pattern": "^[ab]$"}, ["a", "b"]),
        ({"type": "integer", "minimum": 1, "maximum": 11}, [1, 2, 10, 11]),
        ({"type": "number"}, [1, 1.0, 1.5, 10]),
        ({"properties": {"a": {"type": "boolean"}}}, [{}, {"a": True}, {"a": False}]),
        ({"items": {"enum": [1, 2]}, "uniqueItems": True}, [[], [1], [1, 1], [1, 2], [2, 1]]),
    ],
)
def test_unique_items(probe, items, values):
    lists = [list(one) for size in (1, 2, 3) for one in itertools.product(values, repeat=size)]
    schema = {"type": "array", "items": items, "uniqueItems": True, "minItems": 2}
    assert_agrees(probe, schema, lists, samples=16)
    texts = finished(probe(json=schema, any_whitespace=False, samples=8))
    assert all(is_valid(schema, json.loads(text)) for text in texts)


def test_a_list_ends_when_its_enum_is_used_up(probe):
    words = [f"{number} is a rather long value" for number in range(45)]
    schema = {"type": "array", "items": {"enum": words}, "uniqueItems": True}
    assert_agrees(probe, schema, [words, [*words, words[0]]], samples=0)
    assert "no value" in probe(json=schema | {"minItems": 46})["refusal"]


@pytest.mark.parametrize("counts", [{}, {"minContains": 2}, {"minContains": 0, "maxContains": 1}, {"maxItems": 2}])
def test_contains(probe, counts):
    lists = [list(one) for size in range(4) for one in itertools.product([1, 4, 9], repeat=size)]
    assert_agrees(probe, {"type": "array", "items": SMALL, "contains": {"minimum": 3}} | counts, lists)


def test_conditions_on_one_property_do_not_multiply(probe):
    kinds = [str(number) for number in range(30)]
    rules = [
        {"if": {"properties": {"kind": {"const": kind}}}, "then": {"properties": {"n": {"minimum": int(kind)}}}}
        for kind in kinds
    ]
    schema = {"properties": {"kind": {"enum": kinds}, "n": {"type": "integer"}}, "required": ["kind"], "allOf": rules}
    assert_agrees(probe, schema, [{"kind": kind, "n": 12} for kind in kinds])


def test_too_many_cases_are_left_to_the_check(probe):
    names = [f"p{number}" for number in range(40)]
    schema = {"properties": dict.fromkeys(names, SMALL), "dependentRequired": {name: ["p0"] for name in names}}
    answer = probe(json=schema, texts=['{"p0":1,"p1":1}', '{"p1":1}'])
    assert (answer["loose"], answer["writable"]) == (["dependentRequired"], [True, False])


@pytest.mark.parametrize("keyword", ["enum", "anyOf", "oneOf", "choice"])
def test_a_long_list_of_values(probe, keyword):
    words = [f"w{number * 7}" for number in range(25_000)]
    values = words if keyword == "enum" else [{"const": word} for word in words]
    form = {"choice": list(map(dumps, words))} if keyword == "choice" else {"json": {keyword: values, "minLength": 1}}
    assert probe(**form, texts=['"w0"', '"w174993"', '"w1"'])["writable"] == [True, True, False]


def test_a_bare_string_needs_a_schema_of_strings(probe):
    word = {"type": "string", "maxLength": 1}
    texts = ['<f>"</f>', "<f>ab</f>"]
    assert probe(structural_tag=in_tag(word, style="x-bare-string"), texts=texts)["writable"] == [True, False]
    for schema in (
        {"type": "array", "items": {"$ref": "#"}},
        {"enum": [1]},
        {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
    ):
        assert "refusal" in probe(structural_tag=in_tag(schema, style="x-bare-string"))


def test_other_styles_of_a_tag_get_the_same_strings(probe):
    word = {"type": "string", "pattern": '"', "maxLength": 2}
    schema = {"type": "object", "properties": {"a": word, "b": {"type": "array", "items": word}}, "required": ["a"]}
    call = "<f><parameter=a>{}</parameter><parameter=b>[{}]</parameter></f>"
    texts = [call.format(*pair) for pair in [('x"', r'"\"x"'), ("x", r'"\""'), ('"', r'"\"xy"'), ('"', '"""')]]
    assert probe(structural_tag=in_tag(schema, style="qwen_xml"), texts=texts)["writable"] == [True] + [False] * 3
    texts = [r'<f>{"b":[],"a":"\"\n"}</f>', '<f>{"b":[],"a":"x"}</f>']
    assert probe(structural_tag=in_tag(schema, any_order=True), texts=texts)["writable"] == [True, False]


@pytest.mark.parametrize("sample", samples().values(), ids=samples())
def test_the_samples_own_examples(probe, sample):
    tests = sample.get("tests", [])
    answer = probe(json=sample["schema"], texts=[dumps(test["data"]) for test in tests], samples=1)
    assert answer["loose"] == []
    assert all(is_valid(sample["schema"], json.loads(text)) for text in finished(answer))
    assert all(is_valid(sample["schema"], t["data"]) for t, can in zip(tests, answer["writable"], strict=True) if can)
