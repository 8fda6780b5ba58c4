import json
import time

import psutil
import pytest
from support.server import wait_until
from support.wire import post_bytes, read_head, read_to_end

ENDLESS = {"prompt": "Once", "max_tokens": 4000, "ignore_eos": True}


def wait_until_idle(server):
    names = ("vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc")
    wait_until(lambda: not any(map(server.metrics().get, names)), "the engine to be idle", timeout=20)


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"stream": True}, "running"),
        ({}, "running"),
        ({"prompt": [9] * 4000, "max_tokens": 90}, "running"),
        ({"n": 300}, "waiting"),
    ],
    ids=["streamed", "whole", "long prompt", "queued"],
)
def test_a_disconnect_ends_the_work(server, fields, state):
    body = ENDLESS | fields
    before = server.metrics()["vllm:generation_tokens_total"]
    with server.connect() as connection:
        connection.sendall(post_bytes("/v1/completions", body))
        wait_until(lambda: server.metrics()[f"vllm:num_requests_{state}"] > 0, "the request to start")
        assert server.http.get("/load").json() == {"server_load": 1}
    wait_until_idle(server)
    assert server.http.get("/load").json() == {"server_load": 0}
    assert server.metrics()["vllm:generation_tokens_total"] - before < body["max_tokens"]


def test_clients_that_stall_delay_nobody(server):
    with server.connect() as not_reading, server.connect() as not_writing:
        # The reply is far larger than the sockets' buffers.
        not_reading.sendall(post_bytes("/detokenize", {"tokens": [2] * 1_000_000}))
        not_reading.recv(1)
        not_writing.sendall(post_bytes("/v1/completions", ENDLESS)[:-5])
        assert server.http.post("/v1/completions", json={"prompt": "Hi", "max_tokens": 2}, timeout=20).is_success


def test_pipelined_requests_are_answered_in_order(server):
    with server.connect() as connection:
        connection.sendall(
            post_bytes("/v1/completions", {"prompt": "Hi", "max_tokens": 2, "stream": True})
            + b"GET /version HTTP/1.1\r\nConnection: close\r\n\r\n"
        )
        _, stream, version = read_to_end(connection).split(b"HTTP/1.1 200 OK\r\n")
    assert stream.endswith(b"data: [DONE]\n\n\r\n0\r\n\r\n") and b'{"version":' in version


def test_an_old_client_gets_a_stream_without_chunks(server):
    with server.connect() as connection:
        connection.sendall(post_bytes("/v1/completions", {"prompt": "Hi", "max_tokens": 2, "stream": True}, "1.0"))
        body = read_to_end(connection).partition(b"\r\n\r\n")[2]
    assert body.startswith(b"data: {") and body.endswith(b"data: [DONE]\n\n")


def test_expect_continue_and_a_chunked_body(server):
    with server.connect() as connection:
        connection.sendall(
            b"POST /tokenize HTTP/1.1\r\nContent-Type: application/json\r\n"
            b"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b'a\r\n{"prompt":\r\n5\r\n"Hi"}\r\n0\r\n\r\n')
        assert json.load(read_head(connection))["count"] == 1


def test_limits_and_nonsense(server):
    response = server.http.post("/tokenize", content=b" " * (32 * 2**20 + 1))
    assert response.status_code == 413 and "32 MiB" in response.json()["error"]["message"]
    assert server.http.get("/health", headers={f"x-{i}": "a" * 1000 for i in range(70)}).status_code == 431
    with server.connect() as connection:
        connection.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert read_to_end(connection).startswith(b"HTTP/1.1 400 ")


@pytest.mark.parametrize(
    "ending", [b"0\r\nx: " + b"a" * 65540 + b"\r\n\r\n", b"1;" + b"a" * 99999], ids=["trailer", "size"]
)
def test_the_framing_of_chunks_is_limited_too(server, ending):
    with server.connect() as connection:
        connection.sendall(b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + ending)
        assert read_to_end(connection).startswith(b"HTTP/1.1 431 ")


def test_an_idle_server_sleeps(server):
    wait_until_idle(server)
    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    time.sleep(0.5)
    assert sum(process.cpu_times()[:2]) - before < 0.05
