"""What happens to requests between the routes and the engine: order, failures, silence and the log."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from support.server import Server, wait_until
from support.threads import thread_frozen
from support.wire import post_bytes, read_head

BLOCKER = {"prompt": "x", "max_tokens": 1000, "ignore_eos": True, "n": 4000}


def test_a_stuck_engine_fails_the_probe_and_its_clients(tiny):
    with Server(tiny, env={"VLLM_ENGINE_ITERATION_TIMEOUT_S": "0.5"}) as server, ThreadPoolExecutor() as pool:
        with thread_frozen(server.process.pid, "outrider-engine"):
            assert server.http.get("/health").is_success
            whole, stream = pool.map(
                lambda s: server.post("/v1/completions", {"prompt": "x", "stream": s}), (False, True)
            )
            assert whole.status_code == 503 and "stopped making progress" in whole.text
            assert '"code":503' in stream.text and stream.text.endswith("data: [DONE]\n\n")
            assert server.http.get("/health").status_code == 503
        wait_until(lambda: server.http.get("/health").is_success, "the engine to recover")
        assert server.post("/v1/completions", {"prompt": "x"}).is_success


def test_an_error_in_the_middle_of_a_stream(tiny_server):
    allowed = tiny_server.post("/tokenize", {"prompt": "a"}).json()["tokens"]
    dead_end = {"guided_regex": "aab", "allowed_token_ids": allowed}
    text = ""
    with pytest.raises(openai.APIError, match="no way on"):
        for chunk in tiny_server.client.completions.create(model="", prompt="x", stream=True, extra_body=dead_end):
            text += chunk.choices[0].text
    assert text in ("a", "aa")
    assert tiny_server.post("/v1/completions", {"prompt": "x"} | dead_end).status_code == 400
    assert tiny_server.http.get("/load").json() == {"server_load": 0}


@pytest.mark.parametrize("n", [-5, 0, 2**31 - 1])
def test_a_bad_n_is_refused_on_the_grammars_thread_too(tiny_server, n):
    response = tiny_server.post("/v1/completions", {"prompt": "x", "guided_choice": ["a"], "n": n})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "n")


def test_an_urgent_request_passes_the_queue_and_a_waiting_stream_is_kept_alive(tiny):
    flags = ["--scheduling-policy", "priority", "--max-num-seqs", 1, "--sse-keep-alive-interval", 0.05]
    with Server(tiny, *flags) as server, server.connect() as patient:
        with server.connect() as blocker:
            blocker.sendall(post_bytes("/v1/completions", BLOCKER))
            wait_until(lambda: server.metrics()["vllm:num_requests_running"], "the first request to run")
            patient.sendall(post_bytes("/v1/completions", {"prompt": "x", "priority": 1, "stream": True}))
            stream = read_head(patient)
            assert server.post("/v1/completions", {"prompt": "x", "priority": -1}).is_success
            assert server.metrics()["vllm:request_num_preemptions_count"] >= 1
            assert server.http.get("/load").json() == {"server_load": 2}
            assert [stream.readline() for _ in range(4)] == [b": keep-alive\n", b"\n"] * 2
        assert stream.read().endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize(
    ("flags", "logged"),
    [
        ("--log-level debug", []),
        ("--enable-log-requests", ["Request abc to /v1/completions"]),
        ("--enable-log-requests --log-level debug", ["Request abc to /v1/completions", "prîvate"]),
        ("--enable-log-outputs", ["cönfided"]),
    ],
)
def test_text_is_logged_only_if_asked_for(tiny, flags, logged):
    with Server(tiny, *flags.split()) as server:
        body = {"prompt": "prîvate", "guided_choice": ["cönfided"]}
        assert server.http.post("/v1/completions", json=body, headers={"X-Request-Id": "abc"}).is_success
        wait_until(lambda: all(text in server.log() for text in logged), "the lines")
        assert [
            text for text in ("Request abc to /v1/completions", "prîvate", "cönfided") if text in server.log()
        ] == logged


def test_logged_text_is_cut_and_stays_on_its_line(tiny):
    with Server(
        tiny, "--enable-log-requests", "--enable-log-outputs", "--log-level=debug", "--max-log-len=3"
    ) as server:
        server.post("/v1/completions", {"prompt": "é\nüber", "guided_choice": ['ñ"öthing']})
        wait_until(lambda: "ended with stop" in server.log(), "the reply's line")
        for text in ("é\nü", 'ñ"ö'):
            assert f" {json.dumps(text, ensure_ascii=False)}\n" in server.log()


def test_only_prompts_without_a_reply_count_as_queued_tokens(tiny):
    def status():
        return server.post("/v1/completions", {"prompt": "x", "max_tokens": 1, "priority": -1}).status_code

    flags = ["--scheduling-policy", "priority", "--max-num-seqs", 1, "--max-num-queued-tokens", 10]
    with Server(tiny, *flags) as server, server.connect() as blocker:
        blocker.sendall(post_bytes("/v1/completions", BLOCKER | {"prompt": [1] * 20}))
        wait_until(lambda: server.metrics()["vllm:time_to_first_token_seconds_count"], "the first token")
        assert status() == 200
        with server.connect() as patient:
            patient.sendall(post_bytes("/v1/completions", {"prompt": [1] * 10, "priority": 1, "stream": True}))
            with read_head(patient):
                assert status() == 503
        assert re.search(r'reason="max_num_queued_tokens"} 1\b', server.http.get("/metrics").text)
        wait_until(lambda: status() == 200, "the queue to empty")


def test_replies_report_their_timings(tiny):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5, "ignore_eos": True}
    with Server(tiny, "--enable-per-request-metrics") as server:
        stream = server.post("/v1/chat/completions", chat | {"stream": True, "stream_options": {"include_usage": True}})
        for reply in [
            server.post("/v1/chat/completions", chat).json(),
            json.loads(stream.text.split("data: ")[-2]),
            server.post("/v1/completions", {"prompt": "Hi", "max_tokens": 5, "ignore_eos": True}).json(),
            server.post("/v1/responses", {"input": "Hi", "max_output_tokens": 5, "ignore_eos": True}).json(),
        ]:
            times = reply["metrics"]
            assert times["queue_time_ms"] >= 0 and times["time_to_first_token_ms"] > 0
            assert times["mean_itl_ms"] == pytest.approx(times["generation_time_ms"] / 4, rel=1e-4)
            total = times["time_to_first_token_ms"] + times["generation_time_ms"]
            assert times["tokens_per_second"] == pytest.approx(5000 / total, rel=1e-4)
        assert server.post("/v1/chat/completions", chat | {"n": 2}).json()["metrics"] is None
