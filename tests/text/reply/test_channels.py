"""gpt-oss's Harmony format. The oracle is oss-harmony, a fork of OpenAI's library that has the vocabulary built in."""

import json
import random

import pytest

NEXT = "<|end|><|start|>assistant"
THINK, SAY, ANSWER = (f"<|channel|>{channel}<|message|>" for channel in ("analysis", "commentary", "final"))
CALL_HEADERS = [
    "<|channel|>commentary to=functions.%s <|constrain|>json<|message|>",
    "<|channel|>commentary to=functions.%s<|constrain|>json<|message|>",
    "<|channel|>commentary to=functions.%s<|message|>",
    "<|channel|>analysis to=functions.%s json<|message|>",
    " to=functions.%s<|channel|>commentary json<|message|>",
    " to=functions.%s<|channel|>commentary <|constrain|>json<|message|>",
]
CALL_F = CALL_HEADERS[0] % "f"
F = [("call", "f"), ("arguments", '{"a": 1}')]
WORDS = ["a", "b c", "\n", "<", "<|", "|>", "to=", "final", "é😀", "{", '"']
WORDS += [text.replace("<|", "<¦|") for text in (NEXT, ANSWER, CALL_F + "{}", "<|call|>")]


@pytest.fixture
def read(parse):
    return lambda text, start="optional", **settings: parse(
        text, "openai", reasoning=start, marks="openai_gptoss", **settings
    )


def random_reply(rng):
    def text():
        return "x" + "".join(rng.choices(WORDS, k=rng.randrange(8))) + "."

    messages = [rng.choice([THINK, SAY]) + text() for _ in range(rng.randrange(4))]
    if rng.random() < 0.5:
        return NEXT.join([*messages, ANSWER + text()]) + rng.choice(["", "<|return|>", "<|end|>"])
    calls = [
        rng.choice(CALL_HEADERS) % f"tool-{i}" + json.dumps({"a": text()}, ensure_ascii=False)
        for i in range(rng.randint(1, 2))
    ]
    return NEXT.join(messages + calls) + rng.choice(["", "<|call|>"])


def test_replies_are_read_as_the_formats_own_library_reads_them(read):
    harmony = pytest.importorskip("openai_harmony")
    encoding = harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)
    rng = random.Random(0)
    for _ in range(200):
        text = random_reply(rng)
        tokens = [token for part in text.split("¦") for token in encoding.encode(part, allowed_special="all")]
        expected = {"reasoning": [], "content": [], "call": [], "arguments": []}
        for message in encoding.parse_messages_from_completion_tokens(tokens, harmony.Role.ASSISTANT):
            if message.recipient:
                expected["call"].append(message.recipient.removeprefix("functions."))
            kind = "arguments" if message.recipient else "reasoning" if message.channel == "analysis" else "content"
            expected[kind].append(message.content[0].text)
        pieces = read(text, incremental=rng.random() < 0.5)
        found = {wanted: [part for kind, part in pieces if kind == wanted] for wanted in expected}
        assert (found["call"], found["arguments"]) == (expected["call"], expected["arguments"]), text
        for kind in ("reasoning", "content"):
            assert "".join(found[kind]) == "\n".join(expected[kind]), text


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("Just text <|end¦|> here.", [("content", "Just text <|end|> here.")]),
        (f"{ANSWER}a<|end|>\n", [("content", "a")]),
        (f"{ANSWER}{CALL_F}{{}}", [("content", f"{CALL_F}{{}}")]),
        (f"{ANSWER}<|channel|>commentary to=functions.f{{}}", [("content", "<|channel|>commentary to=functions.f{}")]),
        (f"{SAY}a{THINK}b", [("content", "a"), ("reasoning", "b")]),
        (f"{THINK}a{ANSWER}b", [("reasoning", "a"), ("content", "b")]),
        (f"{THINK}a<|start|>assistant{CALL_F}" + '{"a": 1}', [("reasoning", "a"), *F]),
        (f"<|start|>assistant{THINK}a<|end|>\n{ANSWER}b", [("reasoning", "a"), ("content", "b")]),
        ("<|channel|>final <|constrain|>json<|message|>{}", [("content", "{}")]),
        ("<|channel|>commentary?<|message|>a", [("content", "a")]),
        ('<|channel|>commentary to=f<|message|>{"a": 1}', F),
        ('<|channel|>commentary to=functions.f<|channel|>commentary<|message|>{"a": 1}', F),
        ("<|channel|>analysis to=python code<|message|>1 + 1<|call|>", [("reasoning", "1 + 1")]),
        ("<|channel|>commentary to=browser.open<|message|>{}", [("reasoning", "{}")]),
        (f"{ANSWER}Write {THINK} or <|¦end|>.", [("content", f"Write {THINK} or <|end|>.")]),
        (CALL_F + '{"a": "<|¦call|>"}', [("call", "f"), ("arguments", '{"a": "<|call|>"}')]),
        ("<|channel|>final It is 4.", [("content", "<|channel|>final It is 4.")]),
        (f"<|channel|>analysis So{NEXT}{ANSWER}b", [("reasoning", "<|channel|>analysis So"), ("content", "b")]),
        (f"{CALL_F}ls -l", [("content", "<|channel|>commentary to=functions.f<|message|>ls -l")]),
    ],
)
def test_what_models_get_wrong(read, text, pieces):
    assert read(text) == pieces


@pytest.mark.parametrize("mark", ["<|¦end|>", "<|start|>assistant", "<|channel|>final", "¦".join(NEXT + CALL_F + "{}")])
def test_reasoning_that_mentions_a_mark_stays_reasoning(read, mark):
    thought = f"It writes {mark} there."
    assert read(f"{THINK}{thought}{NEXT}{ANSWER}b") == [("reasoning", thought.replace("¦", "")), ("content", "b")]


def test_the_answer_begins_where_its_grammar_does(read):
    thought = f"a{ANSWER}b"
    assert read(f"{THINK}{thought}{NEXT}{ANSWER}1", "before a grammar") == [("reasoning", thought), ("content", "1")]


def test_the_answer_that_a_grammar_binds_runs_to_the_end(read):
    answer = f"a{NEXT}{CALL_F}{{}}"
    assert read(f"{THINK}{NEXT}{ANSWER}{answer}", "before a grammar") == [("content", answer)]


def test_the_prompt_may_have_opened_the_reasoning(read):
    assert read(f"a{NEXT}{ANSWER}b", "open") == [("reasoning", "a"), ("content", "b")]


def test_a_reply_that_is_cut_off_keeps_all_but_its_marks(read):
    tokens = ["<|channel|>", "ana", "lysis", "<|message|>", "1", "<|end|>", "<|start|>", "assistant", "<|channel|>"]
    tokens += ["final", "<|message|>", "2", "<|return|>"]
    for size in range(len(tokens) + 1):
        expected = [piece for piece in [("reasoning", "1"), ("content", "2")] if piece[1] in tokens[:size]]
        assert read("".join(tokens[:size])) == expected
    assert read("<|channel|>commentary to=functions.g") == [("content", "<|channel|>commentary to=functions.g")]
    assert read(CALL_F + '{"a": 1') == [("call", "f"), ("arguments", '{"a": 1')]
    ((kind, text),) = read(CALL_F + '{"a": 1', incremental=False)
    assert kind == "content" and text.endswith('functions.f<|message|>{"a": 1')


def test_damaged_replies_lose_no_text(read):
    """Only the other words of a whole header may go, so the digits are put where none can be."""
    rng = random.Random(0)
    parts = [THINK, SAY, ANSWER, CALL_F, NEXT, "<|end|>", "<|call|>", "<|start|>", "<|channel|>", " ", "{", '"', "}"]
    for _ in range(300):
        text = "".join(rng.choices([*parts, "<|message|>7", "7<|end|>"], k=rng.randrange(12)))
        for incremental in (False, True):
            assert "".join(part for _, part in read(text, incremental=incremental)).count("7") == text.count("7"), text


def test_text_is_not_held_back(probe):
    chunks = [THINK, "a", NEXT, SAY, "to", NEXT, CALL_F, '{"a"']
    steps = probe(chunks, "openai", reasoning="optional", marks="openai_gptoss")
    assert steps[1] == [["reasoning", "a"]] and steps[4] == [["content", "to"]]
    assert steps[7] == [["call", "f"], ["arguments", '{"a"']]
