"""Measures how long a short request takes beside each kind of heavy one, against its target.

    outrider serve HuggingFaceTB/SmolLM2-135M-Instruct &
    python benchmarks/fairness.py

The target is twice the short request's time alone, plus two steps. A step is what one takes with the heavy request
alone, or a plain one if that is longer, as for a request that never reaches the engine. The exit status is 1 if the
median of any case misses its target.
"""

import argparse
import contextlib
import http.client
import json
import re
import statistics
import sys
import time
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from client import post

SHORT_TOKENS = 8
TEXT = "The quick brown fox jumps over the lazy dog. " * 222_222
LONG_REPLY = {"prompt": "Once upon a time", "max_tokens": 1000, "ignore_eos": True}
BIASES = {str(token): 0.1 for token in range(49_000)}
AMBIGUOUS = "root ::= part\npart ::= part part | [a-z]"


class Case(NamedTuple):
    name: str
    body: Callable[[], dict[str, Any]]
    path: str = "/v1/completions"
    copies: int = 1
    steps_first: int = 0  # That the heavy request has to itself. With none, the short one follows at once.
    history: str = ""  # What the short request's prompt begins with, which is cached.


def enum_request() -> dict[str, Any]:
    values = [uuid.uuid4().hex[:12] for _ in range(10_000)]
    return {"prompt": "A value:", "guided_json": {"enum": values}}


def huge_chat() -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": TEXT}], "max_tokens": 1}


CASES = [
    Case("40,000 prompts", lambda: {"prompt": ["Hello"] * 40_000}),
    Case("28,000 prompts, as they arrive", lambda: {"prompt": ["Hello"] * 28_000}),
    Case("28,000 prompts, running", lambda: {"prompt": ["Hello"] * 28_000}, steps_first=4),
    Case("Four 10 MB prompts", lambda: {"prompt": TEXT}, copies=4),
    Case("Four 10 MB chats", huge_chat, "/v1/chat/completions", 4),
    Case("Four 10 MB to truncate", lambda: {"prompt": TEXT, "truncate_prompt_tokens": -1}, copies=4),
    Case("The same, running", lambda: {"prompt": TEXT, "truncate_prompt_tokens": -1}, copies=4, steps_first=2),
    Case("Four 10 MB to /tokenize", lambda: {"prompt": TEXT}, "/tokenize", 4),
    Case("Four 10 MB to count_tokens", huge_chat, "/v1/messages/count_tokens", 4),
    Case("A long prompt, for a next turn", lambda: {"prompt": TEXT[:35_000]}, steps_first=2, history=TEXT[:9_000]),
    Case("n=512", lambda: LONG_REPLY | {"n": 512}, steps_first=4),
    Case("n=512, every token biased", lambda: LONG_REPLY | {"n": 512, "logit_bias": BIASES}, steps_first=4),
    Case("A slow grammar", lambda: LONG_REPLY | {"guided_grammar": AMBIGUOUS, "min_tokens": 1000}, steps_first=8),
    Case("An enum of 10,000, first use", enum_request),
]


def fresh() -> dict[str, Any]:
    return {"cache_salt": uuid.uuid4().hex}


def metric(server: str, name: str) -> float:
    with urllib.request.urlopen(f"{server}/metrics", timeout=60) as response:
        return float(re.findall(rf"^vllm:{name}{{.*}} (\S+)$", response.read().decode(), re.MULTILINE)[0])


def time_short(server: str, history: str) -> float:
    body = {
        "prompt": history + "The capital of France is",
        "max_tokens": SHORT_TOKENS,
        "temperature": 0,
        "ignore_eos": True,
    }
    began = time.perf_counter()
    post(f"{server}/v1/completions", body if history else body | fresh())
    return time.perf_counter() - began


def time_steps(server: str, count: int) -> float:
    """Waits for so many steps, and returns the seconds that the last one took."""
    ends: list[float] = []
    first = seen = metric(server, "iteration_tokens_total_count")
    deadline = time.perf_counter() + 120
    while seen < first + count or len(ends) < 2:
        if time.perf_counter() > deadline:
            sys.exit("The heavy request does not run; see the server's log.")
        time.sleep(0.01)
        if (steps := metric(server, "iteration_tokens_total_count")) > seen:
            ends.append(time.perf_counter())
            seen, at_once = steps, steps - seen
    return (ends[-1] - ends[-2]) / at_once


def wait_until_idle(server: str) -> None:
    """Work for a client that has left goes on for a while. A request of its size passes through behind it."""
    for size in (2**17, 2**21):
        post(f"{server}/tokenize", {"prompt": "", "padding": "x" * size})
    while metric(server, "num_requests_running") + metric(server, "num_requests_waiting") > 0:
        time.sleep(0.05)


@contextlib.contextmanager
def sent(server: str, case: Case) -> Iterator[None]:
    def send(body: bytes) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(urlsplit(server).netloc)
        connection.request("POST", case.path, body, {"Content-Type": "application/json"})
        return connection

    bodies = [json.dumps(case.body() | fresh()).encode() for _ in range(case.copies)]
    with ThreadPoolExecutor(case.copies) as clients:
        connections = list(clients.map(send, bodies))
    try:
        yield
    finally:
        for connection in connections:
            connection.close()
        wait_until_idle(server)


def measure(server: str, case: Case) -> tuple[float, float, float]:
    """The short request's seconds alone and beside the heavy one, and a step's."""
    alone = statistics.median(time_short(server, case.history) for _ in range(3))
    with sent(server, case):
        step = time_steps(server, case.steps_first) if case.steps_first else 0
        return alone, time_short(server, case.history), max(step, alone / SHORT_TOKENS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--server", default="http://127.0.0.1:8000")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--filter", default="", help="only the cases whose name has this")
    arguments = parser.parse_args()

    has_missed = False
    print(f"{'Beside':<32}{'Alone':>9}{'Step':>9}{'Target':>9}{'Median':>9}{'Worst':>9}   (seconds)")
    for case in CASES:
        if arguments.filter not in case.name:
            continue
        rounds = [measure(arguments.server, case) for _ in range(arguments.rounds)]
        alone, beside, step = map(statistics.median, zip(*rounds, strict=True))
        target = 2 * alone + 2 * step
        figures = "".join(f"{seconds:9.3f}" for seconds in (alone, step, target, beside, max(r[1] for r in rounds)))
        print(f"{case.name:<32}{figures}   {'missed' if beside > target else 'met'}", flush=True)
        has_missed |= beside > target
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
