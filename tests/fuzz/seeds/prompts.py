import json
import math

SOURCES = ["prompts/*.cpp"]
WORDS = ["NaN", "\\ud83d"]
TURNS = [{"role": "system", "content": "s"}, {"role": "user", "content": [{"text": "a"}]}]
RECORDS = [
    "a",
    TURNS,
    {"instruction": "a", "input": math.nan, "system": "s"},
    {"conversations": [{"from": "gpt", "value": "x"}, {"from": "human", "value": "a"}]},
    {"messages": json.dumps(TURNS), "tools": [{}]},
    {"body": {"prompt": ["a", "b"], "add_special_tokens": False}},
]
DOCUMENTS = [
    RECORDS,
    {"data": RECORDS},
    dict(enumerate(RECORDS)),
    {"question": {"0": "a", "1": "b"}, "context": {"0": "c", "1": None}},
    {"columns": ["id", "prompt"], "data": [[1, "a"]]},
]


def seeds():
    yield "a\r\n[INST] b\n".encode("utf-16")
    yield "\n".join(map(json.dumps, RECORDS)).encode()
    for document in DOCUMENTS:
        yield json.dumps(document, indent=1).encode()
