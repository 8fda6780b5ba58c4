"""A random model knows nothing of JSON, so whatever form its replies have is the grammar's doing."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.proposers import PROPOSERS, speculation_flags
from support.replies import NO_SPECULATION, all_at_once, complete, one_by_one
from support.schemas import CHECKED_AFTERWARDS, ENFORCED, SMALL, is_valid, samples
from support.server import SMALL_MODEL, Server

SPACE, NEWLINE, END = 220, 198, 256
# Favours the tokens that close a string, a list, an object and the reply.
TERSE = {str(ord(mark) - ord("!")): bias for mark, bias in {'"': 6, ",": 2, "]": 4, "}": 3}.items()} | {str(END): 6}
PERSON = {
    "type": "object",
    "properties": {"family_name": {"type": "string", "maxLength": 8}, "number_of_children": SMALL},
    "required": ["family_name", "number_of_children"],
}


@pytest.fixture(scope="module")
def server(tiny):
    with Server(tiny) as running:
        yield running


def sample(server, seed=0, **fields):
    body = {"prompt": "x", "max_tokens": 900, "seed": seed, "logit_bias": TERSE}
    return server.post("/v1/completions", body | fields)


def finished_texts(server, count, **fields):
    with ThreadPoolExecutor(count) as pool:
        responses = list(pool.map(lambda seed: sample(server, seed, **fields), range(count)))
    errors = [response.json()["error"]["message"] for response in responses if response.is_error]
    choices = [response.json()["choices"][0] for response in responses if response.is_success]
    return [choice["text"] for choice in choices if choice["finish_reason"] == "stop"], errors


@pytest.mark.parametrize("name", ENFORCED)
def test_combined_keywords_are_enforced(server, name):
    texts, errors = finished_texts(server, 16, guided_json=ENFORCED[name])
    assert errors == [] and texts
    assert [text for text in texts if not is_valid(ENFORCED[name], json.loads(text))] == []


@pytest.mark.parametrize("name", CHECKED_AFTERWARDS)
def test_a_violation_is_an_error_that_names_its_keyword(server, name):
    schema = CHECKED_AFTERWARDS[name]
    texts, errors = finished_texts(server, 24, guided_json=schema)
    assert all(is_valid(schema, json.loads(text)) for text in texts)
    assert errors and all(f'"{re.search(r"keyword .(.+?). at", error)[1]}"' in json.dumps(schema) for error in errors)


@pytest.mark.skipif(not samples(), reason="needs the sample schemas")
def test_the_sample_schemas_with_and_without_speculation(server):
    refused = []
    for name, case in samples().items():
        texts, errors = finished_texts(server, 3, guided_json=case["schema"])
        assert all(is_valid(case["schema"], json.loads(text)) for text in texts), name
        assert finished_texts(server, 3, guided_json=case["schema"], speculation=False) == (texts, errors)
        refused += [name] if any("is refused" in error for error in errors) else []
    assert len(refused) <= len(samples()) / 10, refused


TAG = {"structures": [{"begin": "<f>", "schema": SMALL, "end": "</f>"}], "triggers": ["<f"]}
NEW_TAG = {"type": "tag", "begin": "<f>", "content": {"type": "json_schema", "json_schema": SMALL}, "end": "</f>"}


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"guided_regex": r"[a-f]{3}-\d+é"}, r"[a-f]{3}-\d+é"),
        ({"structured_outputs": {"regex": "(yes|no)!"}}, "(yes|no)!"),
        ({"guided_choice": ['say "a"', "b\\\n", "日本", "😀\x01"]}, 'say "a"|b\\\\\n|日本|😀\x01'),
        ({"structured_outputs": {"choice": ["a", "ab"]}}, "ab?"),
        ({"guided_grammar": 'root ::= "(" root ")" | "x"'}, r"\(*x\)*"),
        ({"structured_outputs": {"grammar": 'start: "a" B\nB: "b" | "c"'}}, "a[bc]"),
        ({"structured_outputs": {"json": json.dumps(SMALL)}}, "[1-5]"),
        ({"structured_outputs": {"json_object": True}}, r"(?s)\{.*\}"),
        ({"response_format": {"type": "json_object"}}, r"(?s)\{.*\}"),
        ({"response_format": {"type": "json_object"}, "guided_json": SMALL}, "[1-5]"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SMALL}}}, "[1-5]"),
        ({"response_format": {"type": "structural_tag", "format": NEW_TAG}}, "<f>[1-5]</f>"),
        ({"response_format": {"type": "structural_tag"} | TAG}, "(?s)(<f>[1-5]</f>|(?!<f).)*"),
        ({"guided_choice": ["üe\0a"]}, "üe\0a"),
        ({"guided_json": {"const": "üe\\xfc"}}, r'"üe\\\\xfc"'),
        ({"guided_json": {"pattern": "^ü1[ab]$"}}, '"ü1[ab]"'),
        ({"guided_grammar": 'root ::= "üe" [\\u005ea]'}, "üe[a^]"),
        ({"guided_regex": r"\Aab\Z"}, "ab"),
        ({"guided_regex": "a{3}", "ignore_eos": True}, "aaa"),
        (
            {"structured_outputs": {"json": PERSON, "disable_any_whitespace": True}},
            r'\{"family_name": ".*", "number_of_children": [1-5]\}',
        ),
    ],
)
def test_every_spelling(server, fields, pattern):
    texts, errors = finished_texts(server, 6, **fields)
    assert errors == [] and texts and all(re.fullmatch(pattern, text) for text in texts), texts


@pytest.mark.parametrize(
    ("schema", "favoured"),
    [({"type": "number"}, "9e"), ({"type": "string"}, '\\ud8c"'), ({"type": "string", "maxLength": 9}, "n")],
)
def test_no_reply_is_json_that_parsers_refuse(server, schema, favoured):
    bias = {ord(mark) - ord("!"): 8 for mark in favoured} | {NEWLINE: 8, END: 6}
    texts, errors = finished_texts(server, 24, guided_json=schema, logit_bias=bias)
    assert errors == [] and any(favoured[0] in text for text in texts)
    assert all(json.dumps(json.loads(text), allow_nan=False, ensure_ascii=False).encode() for text in texts)


@pytest.mark.parametrize("lead", [0xC0, 0xE0, 0xED, 0xF0, 0xF4, 0xF5])
def test_no_reply_is_broken_utf8(server, lead):
    token = lead - 68  # In the byte tokenizer.
    texts, errors = finished_texts(server, 12, guided_json={"type": "string", "maxLength": 4}, logit_bias={token: 20})
    assert errors == [] and texts and "\ufffd" not in "".join(texts)


def test_whitespace_is_bounded(server):
    choice = complete(server, "x", guided_json=PERSON, max_tokens=200, logit_bias={SPACE: 50, NEWLINE: 50})
    assert choice["finish_reason"] == "stop" and is_valid(PERSON, json.loads(choice["text"]))


def test_log_probabilities_are_over_the_legal_tokens(server):
    top = complete(server, "x", guided_choice=["a", "b"], logprobs=3)["logprobs"]["top_logprobs"][0]
    assert sum(2.718281828 ** top[letter] for letter in "ab") == pytest.approx(1) and min(top.values()) == -9999


def nested(levels):
    return {"type": "array", "items": nested(levels - 1)} if levels else SMALL


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"guided_json": {"type": "text"}}, '"type"'),
        ({"guided_json": {"minLength": "3"}}, '"minLength"'),
        ({"guided_json": {"pattern": "("}}, "pattern"),
        ({"guided_json": {"$ref": "#/nowhere"}}, "#/nowhere"),
        ({"guided_json": {"$ref": "other.json"}}, "another document"),
        ({"guided_json": {"$dynamicRef": "#a"}}, "$dynamicRef"),
        ({"guided_json": {"allOf": [{}], "unevaluatedProperties": False}}, "unevaluatedProperties"),
        ({"guided_json": {"allOf": [{"type": "string"}, {"type": "null"}]}}, "no value"),
        ({"guided_json": {"allOf": [{"anyOf": [{"minimum": 1}, {"maximum": 9}]}] * 40}}, "parts"),
        ({"guided_json": "{"}, "the schema"),
        ({"guided_json": json.dumps(nested(300))}, "nest"),
        ({"guided_regex": "(" * 100_000 + ")" * 100_000}, "nest"),
        ({"guided_regex": "[a"}, "Unclosed"),
        ({"guided_regex": "a" * 2**20}, "bytes"),
        ({"guided_grammar": 'root ::= "a" root'}, "no text"),
        ({"guided_grammar": "root ::= Token(9999)"}, "no token 9999"),
        ({"guided_json": {"x-grammar": {"syntax": "lark", "definition": "start: missing"}}}, "missing"),
        ({"guided_choice": []}, "at least one"),
        ({"guided_choice": "a"}, "list of strings"),
        ({"guided_grammar": "root ::= other"}, "other"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "only one"),
        ({"guided_regex": "a", "min_tokens": 5}, "min_tokens"),
        ({"structured_outputs": {}}, "needs one of"),
        ({"response_format": {"type": "yaml"}}, "yaml"),
        ({"response_format": {"type": "json_schema"}}, "json_schema.schema"),
        (
            {
                "structural_tag": {
                    "structures": [{"begin": "<f>", "schema": CHECKED_AFTERWARDS["not unique"], "end": ""}],
                    "triggers": ["<f"],
                }
            },
            '"not"',
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_form_is_refused_by_name(server, fields, cause):
    error = sample(server, **fields).json()["error"]
    assert (error["code"], error["param"]) == (400, next(iter(fields))) and cause in error["message"], error


@pytest.mark.parametrize("method", PROPOSERS)
def test_no_proposer_changes_a_reply(tiny, tmp_path, method):
    forms = [{"guided_json": PERSON}, {"guided_json": ENFORCED["recursive"]}, {"guided_regex": "(abc|abd){2,9}"}, {}]
    requests = [
        {"prompt": "abcabd", "seed": seed, "temperature": seed % 2, "max_tokens": 80, "logprobs": 2} | form
        for seed in range(4)
        for form in forms
    ]
    with Server(tiny, *NO_SPECULATION) as plain:
        expected = one_by_one(plain, requests)
    config = PROPOSERS[method](tiny, tmp_path)
    for adaptive in (True, False):
        with Server(tiny, *speculation_flags(config, adaptive=adaptive, num_speculative_tokens=3)) as drafted:
            assert all_at_once(drafted, requests) == expected


def test_forced_text_is_drafted(tiny):
    with Server(tiny, *speculation_flags({"method": "ngram"}, adaptive=False)) as server:
        choice = complete(server, "x", guided_choice=["abcdefghijklmnopqrstuvw"], max_tokens=30)
    assert choice["usage"]["completion_tokens_details"] == {
        "accepted_prediction_tokens": 19,
        "rejected_prediction_tokens": 0,
    }


def test_endless_forced_text_is_drafted_only_as_far_as_needed(server):
    assert complete(server, "x", guided_regex="((a{100}){100}){100}", max_tokens=60)["text"] == "a" * 60


def test_the_official_client_parses_a_real_model_s_reply():
    from pydantic import BaseModel, Field

    class City(BaseModel):
        name: str = Field(max_length=30)
        is_capital: bool

    with Server(SMALL_MODEL, "--max-model-len", 512) as server:
        messages = [{"role": "user", "content": "Describe Paris in JSON."}]
        reply = server.client.chat.completions.parse(
            model=SMALL_MODEL, messages=messages, response_format=City, temperature=0
        )
    assert "Paris" in reply.choices[0].message.parsed.name
