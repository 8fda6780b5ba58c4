import pytest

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


def test_only_what_may_be_a_mark_is_held_back(probe):
    steps = probe(["<think>a<", "b</", "think>c"], reasoning="optional")
    assert steps == [[["reasoning", "a"]], [["reasoning", "<b"]], [["content", "c"]], []]
