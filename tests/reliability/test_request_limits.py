"""A small request cannot buy much of the server's time or memory, and each refusal names its limit."""

import contextlib
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from support.schemas import slow_schema
from support.server import Server, binary, wait_until
from support.wire import post_bytes, read_head

pytestmark = pytest.mark.unsanitized

MIB = 2**20


def ambiguous(rules):
    """A grammar in which any part of the text can be any two of its rules."""
    names = ["root", *(f"r{number}" for number in range(1, rules))]
    pairs = " | ".join(f"{first} {second}" for first in names for second in names)
    return "\n".join(f"{name} ::= [a-z] | {pairs}" for name in names)


def doubling(levels):
    """XGrammar spells this lazy rule out as one expression."""
    terminals = "".join(f"A{level}: A{level + 1} A{level + 1}\n" for level in range(levels))
    return f'start: a\na[suffix=/x+/]: A0\n{terminals}A{levels}: "{"a" * 10_000}" | "b"'


@contextlib.contextmanager
def at_most(server, cpu_seconds, mebibytes):
    def spent():
        (peak,) = re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())
        return sum(psutil.Process(server.process.pid).cpu_times()[:2]), int(peak) / 1024

    seconds, peak = spent()
    yield
    assert spent()[0] - seconds < cpu_seconds and spent()[1] - peak < mebibytes
    assert server.post("/v1/completions", {"prompt": "Hi", "max_tokens": 2, "guided_regex": "a+"}).is_success


def complete(server, **fields):
    return server.post("/v1/completions", {"prompt": "Hi", "max_tokens": 1} | fields)


@pytest.fixture
def server(tiny):
    """A fresh one, because a peak of memory hides any lower one after it."""
    with Server(tiny, "--threads", 1, env={"OUTRIDER_GRAMMAR_TIMEOUT": "0.5"}) as running:
        yield running


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        (lambda: {"stop": [""] * 3_000_000}, "2097152 strings, lists and objects"),
        (lambda: {"stop": [0] * 2_000_000}, "at most 1048576"),
        (lambda: {"prompt": "a" * 9 * MIB, "truncate_prompt_tokens": 9}, "8 MiB"),
        (lambda: {"prompt": "word, " * 5 * MIB}, "maximum context length"),
        (lambda: {"prompt": ["a"] * 40_000}, "--max-num-queued-reqs"),
        (lambda: {"prompt": ["a" * 1000] * 4, "n": 16384}, "33554432"),
        (lambda: {"prompt": ["a"] * 5, "n": 16384}, "65536"),
        (lambda: {"n": 2**31 - 1}, "65536"),
        (lambda: {"guided_regex": "a" * 2 * MIB}, "1048576 bytes"),
        (lambda: {"guided_regex": "(" * 100_000}, "256 levels"),
        (lambda: {"guided_json": slow_schema()}, "more than 0.5 s"),
        (lambda: {"guided_grammar": doubling(60)}, "compiling it takes more than"),
    ],
    ids=[
        "parts",
        "entries",
        "word",
        "text",
        "prompts",
        "sampled tokens",
        "choices",
        "n",
        "form",
        "nesting",
        "compiling",
        "parsing",
    ],
)
def test_a_limit_refuses_cheaply_and_by_name(server, fields, limit):
    with at_most(server, cpu_seconds=3, mebibytes=200):
        response = complete(server, **fields())
    assert response.status_code == 400 and limit in response.text


def test_brackets_and_quotes_within_a_string_are_not_parts(server):
    assert complete(server, user='[{"\\' * MIB).is_success


def test_the_grammar_parser_is_bounded_in_memory(tiny):
    with Server(tiny, "--threads", 1, env={"OUTRIDER_GRAMMAR_TIMEOUT": "300"}) as server, at_most(server, 3, 200):
        assert "more than 1 GiB" in complete(server, guided_grammar=doubling(60)).text


def test_the_grammar_parser_is_kept_replaced_and_ended(tiny):
    with Server(tiny, "--threads", 1) as server:

        def parser_after(letter):
            assert complete(server, guided_grammar=f'root ::= "{letter}"').json()["choices"][0]["text"] == letter
            (parser,) = psutil.Process(server.process.pid).children()
            return parser

        first = parser_after("a")
        assert parser_after("b") == first and first.num_fds() == 3
        first.kill()
        wait_until(lambda: first.status() == psutil.STATUS_ZOMBIE, "the parser to end")
        busy = parser_after("c")
        with ThreadPoolExecutor(1) as client:
            response = client.submit(complete, server, guided_grammar=doubling(60))
            wait_until(lambda: busy.memory_info().rss > 100 * MIB, "the parser to work")
            busy.kill()
        assert response.result().status_code == 500 and "the grammar parser has ended: Killed" in server.log()
        second = parser_after("d")
    wait_until(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE, "the parser to end")


def test_a_costly_grammar_is_paid_for_once(server):
    with at_most(server, cpu_seconds=3, mebibytes=200), ThreadPoolExecutor(4) as clients:
        responses = list(clients.map(lambda _: complete(server, guided_json=slow_schema()), range(20)))
    assert all("OUTRIDER_GRAMMAR_TIMEOUT" in response.text for response in responses)


def test_a_grammar_with_slow_tokens_is_interrupted(server):
    with at_most(server, cpu_seconds=10, mebibytes=1000):
        response = complete(server, guided_grammar=ambiguous(16), max_tokens=1000, min_tokens=1000, n=64)
    assert response.status_code == 400 and "less ambiguous" in response.text


def test_sitting_out_steps_changes_no_sample_of_a_slow_grammar(tiny, server):
    fields = {"guided_grammar": ambiguous(5), "max_tokens": 4, "min_tokens": 4, "n": 64, "seed": 1, "logprobs": 0}
    with Server(tiny, "--max-num-seqs", 1) as solo:
        assert complete(server, **fields).json()["choices"] == complete(solo, **fields).json()["choices"]


def test_samples_that_wait_hold_little(server):
    heavy = {"repetition_detection": {"max_pattern_size": 4096, "min_count": 2}, "guided_regex": "a+"}
    with at_most(server, cpu_seconds=10, mebibytes=100):
        assert complete(server, n=16384, repetition_penalty=1.1, **heavy).is_success


def test_samples_cannot_fill_the_memory(tiny):
    body = {"prompt": "a" * 1000, "n": 16384, "stream": True, "max_tokens": 20, "ignore_eos": True}
    with Server(tiny, "--threads", 1, "--max-num-seqs", 1) as server:
        with contextlib.ExitStack() as stack:
            for _ in range(21):
                connection = stack.enter_context(server.connect())
                connection.sendall(post_bytes("/v1/completions", body))
                assert read_head(connection).status == 200
            response = server.post("/v1/completions", body)
            assert response.status_code == 503 and "2 GiB" in response.text
        wait_until(lambda: server.http.get("/load").json()["server_load"] == 0, "the requests to end")
        assert complete(server, n=2).is_success


def test_anchors_cannot_multiply_a_config_without_end(tiny, tmp_path):
    lines = [f"k{level}: &k{level} [{', '.join([f'*k{level - 1}'] * 10)}]" for level in range(1, 12)]
    (tmp_path / "config.yaml").write_text("\n".join(["k0: &k0 1", *lines]))
    command = [binary(), "serve", tiny, "--config", tmp_path / "config.yaml"]
    assert "more than 100000 values" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
