"""Lark, EBNF, regular expressions and structural tags: alone, and as the grammar of a JSON string."""

import itertools
import json
import random
import re
import subprocess

import lark
import pytest
from support.server import binary

# The format of Codex CLI's apply_patch tool.
PATCH = r"""
start: "*** Begin Patch" LF file+ "*** End Patch" LF?
file: "*** Add File: " path LF added+ | "*** Delete File: " path LF | "*** Update File: " path LF moved? edits?
path: /(.+)/
added: "+" /(.*)/ LF -> line
moved: "*** Move to: " path LF
edits: (("@@" | "@@ " /(.+)/) LF | ("+" | "-" | " ") /(.*)/ LF)+ ("*** End of File" LF)?

%import common.LF
"""
EDIT = '*** Update File: é "x".py\n@@ def f():\n-\treturn "\\n"\r\n+\treturn "日本 \\\\ 😀"\n \n*** Add File: b\n+\n'
SUMS = r"""
// A comment, with / and ".
start: sum ("::=" WORD~1..2)?  # Another.
?sum: sum "+" atom | atom
atom: INT | "(" sum ")" | /x[^\W\d]?/i | ESCAPED_STRING
WORD: "a".."c" | "\\"
%import common.INT
%import common.ESCAPED_STRING
%ignore " "
"""


def string_of(syntax, definition):
    return {"type": "string", "x-grammar": {"syntax": syntax, "definition": definition}}


def writable(probe, texts, **form):
    answer = probe(**form, texts=texts)
    assert "refusal" not in answer, answer
    return answer["writable"]


def assert_same_everywhere(probe, syntax, definition, texts, expected):
    schema, quoted = string_of(syntax, definition), [json.dumps(text, ensure_ascii=False) for text in texts]
    tag = {"structures": [{"begin": "<f>", "schema": schema, "end": "</f>"}], "triggers": ["<f"]}
    assert writable(probe, quoted, json=schema) == expected
    assert writable(probe, [f"so <f>{text}</f>" for text in quoted], structural_tag=tag) == expected
    lines = "\n".join([json.dumps(schema), *quoted])
    checked = subprocess.run([binary().with_name("schema_probe")], input=lines, capture_output=True, text=True)
    assert checked.stdout.splitlines() == ["valid" if one else '"x-grammar" at the top' for one in expected]
    if syntax == "lark":
        assert writable(probe, texts, grammar=definition) == expected


def test_a_patch(probe):
    good = [f"*** Begin Patch\n{EDIT}*** End Patch{end}" for end in ("", "\n")]
    bad = [good[0].replace(old, new) for old, new in [("\n-", "\n?"), ("File: b", "File: "), (EDIT, ""), ("End", "")]]
    assert_same_everywhere(probe, "lark", PATCH, good + bad, [True] * 2 + [False] * 4)
    assert writable(probe, [json.dumps(good[0])], json=string_of("lark", PATCH)) == [True]


def parses(parser, text):
    try:
        return parser.parse(text) is not None
    except lark.LarkError:
        return False


def test_lark_against_its_own_parser(probe):
    generator, parser = random.Random(0), lark.Lark(SUMS, lexer="dynamic_complete")
    pieces = ["1", "23", "+", "+", "(", ")", "X", "xé", '"\\"+"', " ", "::=", "::=a", "\\"]
    texts = ["".join(generator.choices(pieces, k=generator.randint(1, 4))).lstrip() for _ in range(400)]
    texts += ["(1 + (xÉ+2) )::=a \\", "1::=abc"]
    expected = [parses(parser, text) for text in texts]
    assert sum(expected) > 30
    assert_same_everywhere(probe, "lark", SUMS, texts, expected)
    replies = probe(json=string_of("lark", SUMS), samples=12)["replies"]
    assert any(replies) and all("failure" not in reply for reply in replies)


@pytest.mark.parametrize(
    "pattern",
    [
        r'(a|"){2,3}\\?',
        r"(a?){2,}b",
        r"((ab?){0,2}\n?){2}",
        r"^a|b$",
        r"^\w{1,1000000}$",
        r"(?!ab)[^b]\w*",
        r"(?i)A\Sb?",
        r"(a*)*.",
        "a{0}",
    ],
)
def test_a_regular_expression_matches_the_whole_text(probe, pattern):
    texts = ["".join(letters) for size in range(4) for letters in itertools.product('ab"\\\n', repeat=size)]
    assert_same_everywhere(probe, "regex", pattern, texts, [bool(re.fullmatch(pattern, text)) for text in texts])
    expected = [bool(re.fullmatch(pattern, text, re.DOTALL)) for text in texts]
    assert writable(probe, texts, regex=pattern) == expected
    if "?!" not in pattern:
        assert writable(probe, texts, grammar=f"start: /{pattern}/s") == expected


@pytest.mark.parametrize(
    ("keyword", "cause"),
    [
        ({"syntax": "lark", "definition": "start: missing"}, "missing"),
        ({"syntax": "lark", "definition": "start: /a(?=b)/"}, "lookaround"),
        ({"syntax": "lark", "definition": 'start: start "a"'}, "no text"),
        ({"syntax": "regex", "definition": "[a"}, "Unclosed"),
        ({"syntax": "regex", "definition": r"(a)\1"}, "backreferences"),
        ({"syntax": "peg", "definition": ""}, '"syntax"'),
    ],
)
def test_a_bad_grammar_is_refused_with_its_cause(probe, keyword, cause):
    assert cause in probe(json={"type": "string", "x-grammar": keyword})["refusal"]


def test_random_grammars_against_lark(probe):
    """They have left and right recursion, empty rules and dead ends."""
    generator = random.Random(0)
    texts = ["".join(letters) for size in range(5) for letters in itertools.product("ab", repeat=size)]

    def option():
        return " ".join(generator.choices(['"a"', '"b"', "x", "y", "root"], k=generator.randrange(4)))

    for _ in range(40):
        rules = {name: sorted({option() for _ in range(3)}) for name in ("root", "x", "y")}
        parser = lark.Lark("\n".join(f"{name}: {' | '.join(body)}" for name, body in rules.items()), start="root")
        nothing = '""'
        ebnf = "\n".join(f"{name} ::= {' | '.join(one or nothing for one in body)}" for name, body in rules.items())
        answer = probe(grammar=ebnf, texts=texts)
        assert answer.get("writable", [False] * len(texts)) == [parses(parser, text) for text in texts], ebnf


def sequence(*elements):
    return {"structural_tag": {"format": {"type": "sequence", "elements": list(elements)}}}


STOP = {"type": "const_string", "value": "!"}


@pytest.mark.parametrize(
    ("form", "good", "bad"),
    [
        ({"grammar": 'start: head "b"\nhead[lazy]: /[a-z]*x/'}, ["aaxb"], ["axaxb"]),
        ({"grammar": 'start: head "b"\nhead[suffix="x"]: /[a-z]*/'}, ["aaxb"], ["axaxb"]),
        ({"grammar": 'start: head "b"\nhead[suffix=/x{2}/]: /[a-z]{1,3}/'}, ["aaxxb"], ["axxxb", "aaaaxxb"]),
        ({"grammar": r'root ::= Regex("^.é?$", json_string=true)'}, ["a", "日é"], ['"', "\n", "\\"]),
        ({"grammar": 'start: head\nhead[suffix="x"]: /^a{1, 2}$/'}, ["ax", "aax"], ["x", "aaax"]),
        ({"grammar": 'start: word "!"\nword[max_tokens=2]: /[q-z]+/'}, ["qz!"], ["qzq!"]),
        ({"grammar": 'start: "a" <[70]>'}, ["af"], ["ag"]),
        ({"grammar": 'start: %regex {"substring_chars": "abc"} "!"'}, ["bc!", "!"], ["ac!"]),
        ({"grammar": 'start: "a" %json {"type": "null"}'}, ["anull"], ["a1"]),
        ({"grammar": 'root ::= ("a" | [^a-y]){2,3} Regex("b+")'}, ["aéb", "zzabb"], ["ab", "aaaab"]),
        (sequence({"type": "any_text", "max_chars": 2, "excludes": ["!"]}, STOP), ["é日!", "!"], ["abc!"]),
        (sequence({"type": "any_tokens", "exclude_tokens": ["!"]}, STOP), ["qz!"], ["q!z!"]),
        (sequence({"type": "regex", "pattern": r"\S"}, {"type": "grammar", "grammar": 'root ::= "a"'}), ["[a"], [" a"]),
    ],
)
def test_xgrammar_s_extensions(probe, form, good, bad):
    assert writable(probe, good + bad, **form) == [True] * len(good) + [False] * len(bad)


def words(generator, count):
    return sorted({"".join(generator.choices("ab", k=generator.randint(1, 4))) for _ in range(count)})


SHORT_TEXTS = ["".join(letters) for size in range(7) for letters in itertools.product("ab", repeat=size)]


def test_excluded_strings_against_python(probe):
    generator = random.Random(0)
    for excluded in (words(generator, 3) for _ in range(30)):
        form = sequence({"type": "any_text", "excludes": excluded}, STOP)
        expected = [not any(word in text for word in excluded) for text in SHORT_TEXTS]
        assert writable(probe, [text + "!" for text in SHORT_TEXTS], **form) == expected, excluded


def test_triggers_against_python(probe):
    """Each trigger must be followed by a mark, and overlaps itself in many ways."""
    generator = random.Random(0)
    texts = ["".join(letters) for size in range(7) for letters in itertools.product("ab!", repeat=size)]
    for trigger in words(generator, 20):
        grammar = f'root ::= TagDispatch(("{trigger}", mark), loop_after_dispatch=true)\nmark ::= "!"'
        expected = [all(found == "!" for found in re.findall(f"{trigger}(.?)", text)) for text in texts]
        assert writable(probe, texts, grammar=grammar) == expected, trigger


def test_substrings_against_python(probe):
    generator = random.Random(0)
    for source in ("".join(generator.choices("ab", k=12)) for _ in range(30)):
        grammar = f'start: %regex {{"substring_chars": "{source}"}}'
        assert writable(probe, SHORT_TEXTS, grammar=grammar) == [text in source for text in SHORT_TEXTS], source


def test_a_reply_outlives_its_matcher(probe):
    """Each count is a new state, so the matcher is replaced on the way, inside brackets that must still close."""
    schema = {"type": "array", "items": {"properties": {"a": {"type": "string", "maxLength": 6000}}}}
    texts = [json.dumps([{"a": "q" * 6000}, {}]), json.dumps([{"a": "q" * 6000}])[:-1] + "}"]
    assert writable(probe, texts, json=schema) == [True, False]


def test_nested_counts_against_python(probe):
    """Of the counts that a text can have, only some are followed."""
    generator = random.Random(0)
    texts = ["".join(letters) for size in range(8) for letters in itertools.product("ab", repeat=size)]

    def pattern(depth):
        least = generator.randrange(0 if depth else 1, 3)  # Python would backtrack without end through empty parts.
        body = generator.choice(["a", "b", "[ab]", "a|ab"]) if depth == 0 else pattern(depth - 1)
        return f"(?:{body}{generator.choice(['', 'b?', 'a'])}){{{least},{least + generator.randint(1, 2)}}}"

    for source in (pattern(1) for _ in range(40)):
        assert writable(probe, texts, regex=source) == [bool(re.fullmatch(source, text)) for text in texts], source


def test_literal_parentheses_are_no_nesting(probe):
    grammar = "root ::= (" + " | ".join(f'"f{number}("' for number in range(300)) + ') ")"'
    assert writable(probe, ["f299()", "f300()"], grammar=grammar) == [True, False]


@pytest.mark.parametrize(
    "grammar",
    [
        "start: " + "%lark { start: " * 30_000 + '"a"' + "}" * 30_000,
        "start: A0\r" + "".join(f"A{number}: A{number + 1}\r" for number in range(60_000)) + 'A60000: "a"',
        "start: /" + "([)]" * 100_000 + ")" * 100_000 + "/",
        'root ::= Regex("' + "([)]" * 100_000 + ")" * 100_000 + '")',
        "root ::= " + '(")" ' * 100_000 + ")" * 100_000,
    ],
    ids=lambda grammar: grammar[:16],
)
def test_deep_nesting_is_refused(probe, grammar):
    assert re.search("(?i)nest", probe(grammar=grammar)["refusal"])
