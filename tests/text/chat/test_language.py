"""The Jinja language, against the environment that Transformers renders in."""

import random
import struct
from pathlib import Path

import pytest

VARIABLES = {
    "text": "Héllo wörld 😀",
    "nums": [3, 1, 2, 4],
    "obj": {"b": "x", "a": 1, "C": [1.5, None, True]},
    "pairs": [["k", 1], ["l", 2]],
    "people": [
        {"name": "bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 30},
        {"name": "al", "age": 25},
    ],
    "tree": [{"name": "a", "children": [{"name": "b", "children": []}]}, {"name": "c", "children": []}],
    "big": 2**64 - 1,
    "nothing": None,
}


def snippets():
    lines = Path(__file__).with_name("snippets.txt").read_text(encoding="utf-8").split("\n")
    for number, line in enumerate(lines, 1):
        if line and not line.startswith("#"):
            source = line.removeprefix("!").translate(str.maketrans("⏎␍⇥", "\n\r\t"))
            yield pytest.param(source, line.startswith("!"), id=f"line{number}")


@pytest.fixture
def compare(render, reference):
    def check(source, variables=VARIABLES):
        expected = reference(source, variables)
        reply = render(chat_template=source, kwargs=variables)
        assert reply.get("prompt") == expected, (source, reply)
        return reply

    return check


@pytest.mark.parametrize(("source", "fails"), list(snippets()))
def test_snippet(compare, source, fails):
    reply = compare(source)
    assert ("error" in reply) == fails, reply
    if fails:
        assert "line 1: " in reply["error"]


def test_random_whitespace_control(compare):
    rng = random.Random(1)

    def gap():
        return "".join(rng.choices([" ", "\n", "\t", "\r\n", "a"], k=rng.randrange(4)))

    def tag(opener, inside, closer):
        before, after = rng.choices(["", "", "-", "+"], k=2)
        return f"{gap()}{opener}{before} {inside} {after}{closer}{gap()}"

    pieces = [
        lambda: tag("{{", "1", "}}"),
        lambda: tag("{#", "note", "#}"),
        lambda: tag("{%", "if true", "%}") + tag("{%", "endif", "%}"),
        lambda: tag("{%", "raw", "%}") + tag("{%", "endraw", "%}"),
    ]
    for _ in range(500):
        compare("".join(piece() for piece in rng.choices(pieces, k=3)))


def test_random_expressions(compare):
    rng = random.Random(2)
    atoms = ["0", "2", "-3", "2.5", "true", "none", "missing", "''", "text", "nums", "obj", "(1, 2)"]
    operators = ["+", "-", "*", "/", "//", "~", "==", "!=", "<", ">=", "in", "not in", "and", "or", "if nums else"]
    suffixes = ["[0]", "[-1]", ".a", "|length", "|string", "|list", "|first", "|int", "|tojson", "|default(1)"]

    def expression(depth):
        if depth == 0:
            return rng.choice(atoms)
        left = expression(depth - 1)
        right = expression(rng.randrange(depth))
        return rng.choice(
            [f"{left} {rng.choice(operators)} {right}", f"({left}){rng.choice(suffixes)}", f"(not {left})"]
        )

    replies = [compare("{{ " + expression(rng.randint(1, 3)) + " }}") for _ in range(1500)]
    assert sum("prompt" in reply for reply in replies) > 500


def test_floats_print_as_in_python(compare):
    rng = random.Random(3)
    values = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(500)]
    values = [value for value in values if value == value] + [1.25 * 10.0**power for power in range(-8, 20)]
    assert "prompt" in compare("{{ values }} {{ values | tojson }}", {"values": values})


def test_every_slice_of_unicode_text(compare):
    source = """{% for a in bounds %}{% for b in bounds %}{% for step in [none, 2, -1, -3] %}
        {{ text[a:b:step] }}{% endfor %}{% endfor %}{{ text[a] }}{% endfor %}"""
    assert "prompt" in compare(source, {"text": "aé€😀b" * 4, "bounds": [None, *range(-22, 23)]})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a\n{# b\n #}\n{{ 1 + }}", "line 4: expected an expression, got '}}'"),
        ("\n{% for a in b %}\n\n", "line 2: this block has no 'endfor'"),
        ("{% macro m() %}\n{{ a.b }}\n{% endmacro %}\n{{ m() }}", "line 2: 'a' is undefined"),
        ("{% if false %}\n{% elif 1 < 'a' %}{% endif %}", "line 2: '<' does not apply to int and str"),
        ("\n\n{{ raise_exception('Roles must alternate') }}", "line 3: Roles must alternate"),
    ],
)
def test_errors_give_the_line(render, source, message):
    reply = render(chat_template=source)
    assert reply["field"] == "chat_template"
    assert message in reply["error"]


def repeated(start, step):
    loop = "{% for i in range(5000) %}{% set ns.v = STEP %}{% endfor %}".replace("STEP", step)
    return "{% set ns = namespace(v=START) %}".replace("START", start) + loop


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "recursion"),
        ("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recursion"),
        ("{% set ns = namespace() %}{% set ns.a = [ns] %}{{ ns }}", "recursion"),
        ("{{ 'a' | map(*(['map'] * 2500)) | list }}", "recursion"),
        ("{% set r = range(99999) %}{% for a in r %}{{ -1 in r }}{% endfor %}", "steps"),
        (repeated("'ab'", "ns.v ~ ns.v"), "memory"),
        (repeated("[1]", "ns.v + ns.v"), "memory"),
        (repeated("[]", "[ns.v]"), "nested"),
        (repeated("{}", "{'a': ns.v.get}"), "nested"),
        (repeated("2", "ns.v * ns.v"), "128 bits"),
        ("{{ 'a' * 10 ** 15 }}", "memory"),
        ("{{ [1] * 10 ** 18 }}", "memory"),
        ("{{ '%999999999999d' % 1 }}", "memory"),
        ("{% set a = 'a' * 10 ** 6 %}{% for i in range(999) %}{{ a }}{% endfor %}", "memory"),
        ("{{ " + "(" * 9999 + "1" + ")" * 9999 + " }}", "nests"),
        ("{{ " + "not " * 9999 + "1 }}", "nests"),
        ("{% if 1 %}" * 9999, "nests"),
        ("{{ 1" + " + 1" * 9999 + " }}", "chains"),
        ("a" * (2**20 + 1), "longer than"),
    ],
    ids=lambda text: text[:40],
)
def test_runaway_templates_are_stopped(render, source, message):
    assert message in render(chat_template=source)["error"]
