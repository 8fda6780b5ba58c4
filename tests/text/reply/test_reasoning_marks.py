import pytest
from support.model_turns import SHAPES

CALL = '<tool_call>{"name": "f"}</tool_call>'
CALLED = [("call", "f"), ("arguments", "{}")]


@pytest.mark.parametrize(
    ("start", "text", "pieces"),
    [
        ("optional", "\n<think>\na < b\n</think>\n\nSo.", [("reasoning", "\na < b\n"), ("content", "\n\nSo.")]),
        ("optional", " Write <think>a</think>", [("content", " Write <think>a</think>")]),
        ("optional", "<thin", [("content", "<thin")]),
        ("optional", "<think></think>", []),
        ("open", " a</think>b</think>", [("reasoning", " a"), ("content", "b</think>")]),
        ("open", "<think>a</think>b", [("reasoning", "a"), ("content", "b")]),
        ("open", "a</thi", [("reasoning", "a</thi")]),
        ("open", f"a</think>\n\n{CALL}", [("reasoning", "a"), *CALLED]),
        ("open", f"a{CALL}?</think>No.", [("reasoning", f"a{CALL}?"), ("content", "No.")]),
        ("open", f"a{CALL}", [("reasoning", "a"), *CALLED]),
        ("optional", "<¦think>a</think>", [("content", "<think>a</think>")]),
        ("open", "a</think¦>b</think>c", [("reasoning", "a</think>b"), ("content", "c")]),
        ("open", "a" + CALL.replace("<", "<¦"), [("reasoning", f"a{CALL}")]),
    ],
)
def test_reasoning_is_taken_from_the_start(parse, start, text, pieces):
    assert parse(text, "hermes", reasoning=start) == pieces


@pytest.mark.parametrize(
    ("name", "format", "begin", "end"),
    [
        ("gemma4", "gemma4", "<|channel>thought\n", "<channel|>"),
        ("mistral", "mistral", "[THINK]", "[/THINK]"),
        ("seed_oss", "seed_oss", "<seed:think>", "</seed:think>"),
        ("glm45", "glm47", "\n<think>", "</think>"),
        ("kimi_k2", "kimi_k2", "<think>", "</think>"),
        ("deepseek_v4", "deepseek_v4", "<think>", "</think>"),
        ("minimax_m2", "minimax_m2", "<think>", "</think>"),
        ("nemotron_v3", "qwen3_coder", "<think>", "</think>"),
    ],
)
def test_each_familys_reasoning_ends_at_its_mark_or_its_call(parse, name, format, begin, end):
    for closing in (end, ""):
        text = f"{begin}a < b{closing}{SHAPES[format] % 1}"
        pieces = parse(text, format, {"f": {"properties": {"a": {"type": "integer"}}}}, "optional", marks=name)
        assert pieces == [("reasoning", "a < b"), ("call", "f"), ("arguments", '{"a": 1}')]


def test_only_what_may_be_a_mark_is_held_back(probe):
    steps = probe(["<think>a<", "b</", "think>c"], reasoning="optional")
    assert steps == [[["reasoning", "a"]], [["reasoning", "<b"]], [["content", "c"]], []]
