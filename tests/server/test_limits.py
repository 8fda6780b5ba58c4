"""Clients that are too slow, too many or too large."""

import contextlib
import resource
import select
import time

import psutil
import pytest
from support.server import Server, failure_to_start, wait_until
from support.wire import post_bytes, read_head, read_to_end

MIB = 2**20
# Its events are far larger than the sockets' buffers.
FLOOD = {"prompt": "x", "max_tokens": 500, "ignore_eos": True, "stream": True, "n": 4, "logprobs": 256}
FLOOD |= {"return_tokens_as_token_ids": True}


def head(length, key="secret"):
    fields = f"x-api-key: {key}\r\nContent-Type: application/json\r\nContent-Length: {length}"
    return f"POST /tokenize HTTP/1.1\r\n{fields}\r\n\r\n".encode()


def has_answer(connection, wait=0):
    return bool(select.select([connection], [], [], wait)[0])


@pytest.fixture(scope="module")
def impatient(tiny):
    env = {"OUTRIDER_CLIENT_TIMEOUT": "0.5", "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "0.5"}
    with Server(tiny, "--max-logprobs", 256, env=env) as running:
        yield running


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\n\r\n"], ids=["new", "used"])
def test_an_idle_connection_is_closed(impatient, sent):
    with impatient.connect() as connection:
        connection.sendall(sent)
        assert read_to_end(connection).count(b"HTTP/1.1") == (1 if sent else 0)


@pytest.mark.parametrize("start", [b"GET /health HTTP/1.1\r\nx: ", head(MIB)], ids=["header", "body"])
def test_a_request_that_trickles_in_gets_408(impatient, start):
    with impatient.connect() as connection:
        connection.sendall(start)
        for _ in range(600):
            if has_answer(connection, wait=0.05):
                break
            connection.sendall(b"a")
        assert has_answer(connection) and read_head(connection).status == 408


def test_a_client_that_never_reads_is_dropped(impatient):
    def streams_ended():
        with impatient.connect() as connection:
            connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            return b'http_requests_total{handler="/v1/completions"' in read_to_end(connection)

    with impatient.connect() as connection:
        connection.sendall(post_bytes("/v1/completions", FLOOD))
        wait_until(streams_ended, "the server to give up")
        assert b"[DONE]" not in read_to_end(connection)


def test_a_bad_timeout_is_named(tiny):
    assert "OUTRIDER_CLIENT_TIMEOUT is 'soon'" in failure_to_start(tiny, env={"OUTRIDER_CLIENT_TIMEOUT": "soon"})


def test_a_client_that_stops_reading_delays_nobody_and_loses_nothing(tiny):
    with Server(tiny, "--max-logprobs", 256, "--max-num-seqs", 4) as server, server.connect() as paused:
        paused.sendall(post_bytes("/v1/completions", FLOOD | {"stream_options": {"include_usage": True}}))
        response = read_head(paused)
        # This one gets a place only if the other is generated to its end, unread.
        assert server.post("/v1/completions", {"prompt": "Hi", "n": 4}).is_success
        assert 'handler="/v1/completions",method="POST",status="2xx"} 1\n' in server.http.get("/metrics").text
        events = response.read()
    assert b'"completion_tokens":2000' in events[-1000:] and events.endswith(b"data: [DONE]\n\n")


def test_probes_pass_when_connections_run_out(tiny):
    """With 72 files there are 8 connections, of which 6 may be served."""
    with Server(tiny, launcher=["prlimit", "--nofile=72"]) as server, contextlib.ExitStack() as stack:
        for _ in range(6):
            served = stack.enter_context(server.connect())
            served.sendall(post_bytes("/v1/completions", {"prompt": "x", "max_tokens": 1000, "n": 2000}))
        wait_until(lambda: server.http.get("/load").json()["server_load"] == 6, "the requests to start")
        server.http.headers["Connection"] = "close"
        silent = [stack.enter_context(server.connect()) for _ in range(100)]
        assert read_to_end(silent[-3]) == b""
        assert server.http.get("/health").is_success
        refused = server.http.get("/v1/models")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1") and "6 connections" in refused.text
        assert server.http.get("/load").json()["server_load"] == 6
        assert "Cannot accept" not in server.log()


def test_running_out_of_files_does_not_spin(tiny):
    with Server(tiny) as server:
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        began = time.monotonic()
        with server.connect() as connection:
            connection.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            wait_until(lambda: "Cannot accept" in server.log(), "the warning")
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
            assert read_head(connection).status == 200
        assert server.log().count("Cannot accept") <= 1 + time.monotonic() - began


@pytest.mark.unsanitized
def test_bodies_without_the_key_take_no_memory(tiny):
    with Server(tiny, "--api-key", "secret") as server, contextlib.ExitStack() as stack:
        process = psutil.Process(server.process.pid)
        before = process.memory_info().rss
        for _ in range(4):
            connection = stack.enter_context(server.connect())
            connection.sendall(head(32 * MIB, key="wrong") + bytes(32 * MIB - 1))
        assert process.memory_info().rss - before < 16 * MIB
        connection.sendall(b" ")
        assert read_head(connection).status == 401


def test_the_oldest_unfinished_body_gives_way_when_memory_runs_out(tiny):
    with Server(tiny) as server, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(17)]
        for connection in connections:
            connection.sendall(head(32 * MIB) + b'{"prompt": "Hi"'.ljust(31 * MIB))
        oldest = read_head(connections[0])
        assert oldest.status == 503 and b"512 MiB" in oldest.read()
        connections[1].sendall(b"}".ljust(MIB))
        assert read_head(connections[1]).status == 200
