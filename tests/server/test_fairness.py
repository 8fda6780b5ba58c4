"""One request leaves the others their share of the queue, the workers and the steps."""

import contextlib
import re
import select

import pytest
from support.models import tiny_model
from support.server import Server, wait_until
from support.wire import post_bytes, read_head

SHORT = {"prompt": "Hello", "max_tokens": 12, "ignore_eos": True, "seed": 1, "logprobs": 0, "speculation": False}
LONG_REPLIES = {"prompt": "x", "max_tokens": 60000, "ignore_eos": True, "speculation": False}
AMBIGUOUS = "root ::= part\npart ::= part part | part part part | [a-z]"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    model = tiny_model(tmp_path_factory.mktemp("long"), max_position_embeddings=65536)
    with Server(model, "--threads", 1, "--max-num-queued-reqs", 4000, "--max-num-seqs", 64) as server:
        yield server


def steps(server, most_rows=r"\+Inf"):
    return int(
        re.search(rf'iteration_tokens_total_bucket{{.*le="{most_rows}".*}} (\d+)', server.http.get("/metrics").text)[1]
    )


@contextlib.contextmanager
def running(server, body):
    with server.connect() as connection:
        connection.sendall(post_bytes("/v1/completions", body))
        wait_until(lambda: server.metrics()["vllm:num_requests_running"], "the request to run")
        yield connection
    names = ("vllm:num_requests_running", "vllm:num_requests_waiting")
    wait_until(lambda: not any(map(server.metrics().get, names)), "the engine to be idle")


@pytest.mark.parametrize(
    "fields",
    [{"n": 4000}, {"prompt": ["x"] * 3500}, {"prompt": "long " * 20000, "truncate_prompt_tokens": 65000}],
    ids=["samples", "prompts", "length"],
)
def test_a_short_request_passes_a_heavy_one_with_the_same_answer(served, fields):
    alone = served.post("/v1/completions", SHORT).json()["choices"]
    with running(served, LONG_REPLIES | fields) as heavy:
        assert served.post("/v1/completions", SHORT).json()["choices"] == alone
        assert select.select([heavy], [], [], 0)[0] == []


def test_a_short_request_beside_512_samples_runs_in_small_steps(server):
    with running(server, LONG_REPLIES | {"n": 512}):
        before = steps(server), steps(server, 64)
        assert server.post("/v1/completions", SHORT).is_success
        small, every = steps(server, 64) - before[1], steps(server) - before[0]
    assert SHORT["max_tokens"] <= small and every <= SHORT["max_tokens"] + 4


def test_sharing_steps_changes_no_sample_of_a_heavy_request(served):
    heavy = SHORT | {"prompt": ["a", "b" * 40], "n": 60, "max_tokens": 6}
    alone = served.post("/v1/completions", heavy).json()["choices"]
    with running(served, LONG_REPLIES):
        assert served.post("/v1/completions", heavy).json()["choices"] == alone


def test_a_slow_grammar_sits_out_steps_while_another_stream_runs(served):
    slow = {"prompt": "x", "guided_grammar": AMBIGUOUS, "max_tokens": 60, "min_tokens": 60, "speculation": False}
    slow |= {"seed": 1, "logprobs": 0}
    # The grammar remembers its masks, so only this first reply is slow.
    with running(served, LONG_REPLIES):
        before = steps(served)
        beside = served.post("/v1/completions", slow).json()["choices"]
        assert steps(served) - before > 5 * slow["max_tokens"]
    assert served.post("/v1/completions", slow).json()["choices"] == beside


def test_a_salt_is_too_short_to_weigh_on_the_engine(served):
    assert served.post("/v1/completions", SHORT | {"cache_salt": "s" * 4096}).is_success
    refused = served.post("/v1/completions", SHORT | {"cache_salt": "s" * 4097})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "cache_salt")


def test_one_call_cannot_fill_the_queue(served):
    def post(prompts):
        return served.post("/v1/completions", {"prompt": ["x"] * prompts, "max_tokens": 1})

    refused = post(3501)
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "prompt")
    assert "3500" in refused.text and "--max-num-queued-reqs" in refused.text
    with running(served, LONG_REPLIES | {"prompt": ["x"] * 3500}):
        assert [post(prompts).status_code for prompts in (500, 1, 3)] == [503, 200, 200]


@pytest.mark.parametrize(
    ("path", "fields"), [("/tokenize", {}), ("/v1/completions", {"truncate_prompt_tokens": 9, "max_tokens": 1})]
)
def test_huge_texts_leave_the_workers_free(tiny, path, fields):
    with Server(tiny, "--threads", 1, "--shutdown-timeout", 0) as server, contextlib.ExitStack() as stack:
        huge = post_bytes(path, {"prompt": "word, " * 1_000_000} | fields)
        connections = [stack.enter_context(server.connect()) for _ in range(20)]
        for connection in connections:
            connection.sendall(huge)
        assert server.post("/v1/completions", SHORT).is_success
        # Behind them, it would have waited for all but as many as there are workers.
        assert len(select.select(connections, [], [], 0)[0]) < 4


def test_a_huge_stored_history_leaves_the_workers_free(tiny):
    flags = ["--threads", 1, "--shutdown-timeout", 0, "--max-model-len", 64]
    with Server(tiny, *flags) as server, contextlib.ExitStack() as stack:
        fields = {"truncation": "auto", "max_output_tokens": 1}
        stored = server.post("/v1/responses", {"input": "word, " * 1_000_000} | fields).json()["id"]
        connections = [stack.enter_context(server.connect()) for _ in range(20)]
        for connection in connections:
            connection.sendall(post_bytes("/v1/responses", {"input": "Hi", "previous_response_id": stored} | fields))
        assert server.post("/v1/completions", SHORT).is_success
        assert len(select.select(connections, [], [], 0)[0]) < 4
        assert read_head(connections[0]).status == 200
