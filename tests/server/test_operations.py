"""Flags and signals, which need servers of their own."""

import contextlib
import json
import select
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.schemas import slow_schema
from support.server import SMALL_MODEL, Server, wait_until
from support.wire import post_bytes, read_head

KEY = {"Authorization": "Bearer second"}
TEMPLATE = "{{ greeting }} {{ name }} {{ messages[0].content }}{% if tools %} {{ tools[0].function.name }}{% endif %}"
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def configured():
    flags = ["--api-key", "first", "second", "--served-model-name", "a", "b", "--max-num-queued-reqs", 1]
    flags += ["--chat-template", TEMPLATE, "--default-chat-template-kwargs", '{"greeting": "Hello", "name": "you"}']
    flags += ["--trust-request-chat-template", "--enable-request-id-headers", "--enable-force-include-usage"]
    flags += ["--logprobs-mode", "processed_logprobs", "--trust-remote-code", "--swap-space", 4]
    with Server(SMALL_MODEL, *flags, env={"VLLM_API_KEY": "overridden"}) as running:
        running.http.headers.update(KEY)
        yield running


@pytest.mark.parametrize(
    "authorization", ["", "Bearer", "Bearer secon", "Bearer secondsecond", "Bearer overridden", "second"]
)
def test_only_probes_work_without_the_key(configured, authorization):
    headers = {"Authorization": authorization}
    for path in ("/v1/models", "/tokenize", "/unknown"):
        for method in ("GET", "POST"):
            response = configured.http.request(method, path, headers=headers)
            assert (response.status_code, response.json()) == (401, {"error": "Unauthorized"})
    for path in ("/health", "/ping", "/version", "/load", "/metrics"):
        assert configured.http.get(path, headers=headers).status_code == 200


def test_any_key_passes_in_either_header(configured):
    for headers in (KEY, {"Authorization": "bearer first"}, {"Authorization": "", "x-api-key": "first"}):
        assert [model["id"] for model in configured.http.get("/v1/models", headers=headers).json()["data"]] == [
            "a",
            "b",
        ]


def test_names_ids_and_forced_usage(configured):
    body = {"model": "b", "prompt": "Hi", "max_tokens": 1, "stream": True}
    response = configured.http.post("/v1/completions", json=body, headers={"X-Request-Id": "abc"})
    assert response.headers["x-request-id"] == "abc"
    assert response.text.count('"id":"cmpl-abc"') == response.text.count('"model":"b"') == 2
    assert response.text.count('"total_tokens":2') == 2


def test_template_inputs(configured):
    def rendered(**fields):
        tokens = configured.post("/tokenize", {"messages": HI} | fields).json()["tokens"]
        return configured.post("/detokenize", {"tokens": tokens}).json()["prompt"]

    tools = [{"type": "function", "function": {"name": "look_up"}}]
    assert rendered(tools=tools, chat_template_kwargs={"name": "me"}) == "Hello me Hi look_up"
    assert rendered(chat_template="{{ name }}!") == "you!"
    endless = "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}"
    assert configured.post("/tokenize", {"messages": HI, "chat_template": endless}).status_code == 400


def test_impossible_tokens_get_the_floor(configured):
    body = {"prompt": "Hi", "max_tokens": 1, "logprobs": 3, "allowed_token_ids": [500]}
    (top,) = configured.post("/v1/completions", body).json()["choices"][0]["logprobs"]["top_logprobs"]
    assert max(top.values()) == 0 and set(top.values()) <= {0, -9999}


def test_a_full_queue_answers_503(configured):
    endless = {"prompt": "Once", "max_tokens": 4000, "ignore_eos": True, "stream": True}
    short = {"prompt": "Hi", "max_tokens": 1}
    with configured.http.stream("POST", "/v1/completions", json=endless):
        response = configured.post("/v1/completions", short)
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert "--max-num-queued-reqs" in response.json()["error"]["message"]
        assert configured.metrics()["vllm:admission_rejections_total"] >= 1
    wait_until(lambda: configured.post("/v1/completions", short).is_success, "the queue to empty")


def test_ignored_flags_share_one_line_and_keys_are_not_logged(configured):
    assert "no effect here: --trust-remote-code, --swap-space\n" in configured.log()
    assert "second" not in configured.log().split()


def test_sigterm_lets_a_stream_finish():
    body = {"prompt": "Once", "max_tokens": 24, "ignore_eos": True, "stream": True}
    with Server(SMALL_MODEL) as server, server.http.stream("POST", "/v1/completions", json=body) as response:
        server.process.terminate()
        text = response.read().decode()
        assert '"finish_reason":"length"' in text and text.endswith("data: [DONE]\n\n")
        assert server.process.wait(20) == 0


@pytest.mark.parametrize("signals", [[signal.SIGINT], [signal.SIGTERM], [signal.SIGTERM] * 2], ids=str)
def test_requests_that_are_cut_off_get_their_apis_error(tiny, signals):
    waiting = {"priority": 1, "max_tokens": 5}
    bodies = {
        "/v1/completions": waiting | {"prompt": "x"},
        "/v1/chat/completions": waiting | {"messages": HI},
        "/v1/responses": {"priority": 1, "input": "x"},
        "/v1/messages": waiting | {"messages": HI},
    }
    grace = 0 if signals == [signal.SIGTERM] else 600
    flags = ["--shutdown-timeout", grace, "--scheduling-policy", "priority", "--max-num-seqs", 1]
    with Server(tiny, *flags) as server, contextlib.ExitStack() as stack:

        def send(data):
            connection = stack.enter_context(server.connect())
            connection.sendall(data)
            return connection

        arriving = send(post_bytes("/v1/messages", bodies["/v1/messages"])[:-5])
        compiling = send(post_bytes("/v1/completions", {"prompt": "x", "guided_json": slow_schema(0), "priority": 1}))
        running = send(post_bytes("/v1/completions", {"prompt": "x", "n": 4000, "max_tokens": 999, "stream": True}))
        begun = read_head(running)
        reading = stack.enter_context(ThreadPoolExecutor(1)).submit(begun.read)
        wait_until(lambda: server.metrics()["vllm:num_requests_running"], "the first request to run")
        whole = {path: send(post_bytes(path, body)) for path, body in bodies.items()}
        streams = {path: read_head(send(post_bytes(path, body | {"stream": True}))) for path, body in bodies.items()}
        wait_until(lambda: server.http.get("/load").json()["server_load"] >= 9, "the requests to wait")
        for number in signals[1:]:
            server.process.send_signal(number)
            wait_until(lambda: "Finishing" in server.log(), "the first signal to arrive")
        server.process.send_signal(signals[0])

        for path, connection in [*whole.items(), ("/v1/messages", arriving), ("/v1/completions", compiling)]:
            response = read_head(connection)
            body = json.loads(response.read())
            assert response.status == 503 and "shutting down" in body["error"]["message"]
            assert body.get("type") == ("error" if path == "/v1/messages" else None)
        for path, text in [("/v1/completions", reading.result()), *((path, s.read()) for path, s in streams.items())]:
            last = text.decode().removesuffix("data: [DONE]\n\n").split("\n\n")[-2]
            start = {"/v1/responses": "event: response.failed", "/v1/messages": "event: error"}.get(
                path, 'data: {"error"'
            )
            assert last.startswith(start) and "shutting down" in last
        assert server.process.wait(20) == 0


def test_a_cached_grammar_waits_for_no_other(tiny):
    cached = {"prompt": "x", "guided_choice": ["a"]}
    with Server(tiny, "--shutdown-timeout", 0) as server, contextlib.ExitStack() as stack:
        assert server.post("/v1/completions", cached).is_success
        connections = [stack.enter_context(server.connect()) for _ in range(17)]
        for seed, connection in enumerate(connections):
            connection.sendall(post_bytes("/v1/completions", {"prompt": "x", "guided_json": slow_schema(seed)}))
        assert server.post("/v1/completions", cached).is_success
        assert select.select(connections, [], [], 0)[0] == []


def test_a_grammar_that_compiles_does_not_hold_up_the_exit(tiny):
    slow = {"prompt": "x", "guided_json": slow_schema(0)}
    with Server(tiny, "--shutdown-timeout", 0) as server, server.connect() as connection:
        process = psutil.Process(server.process.pid)
        before = process.cpu_times().user
        connection.sendall(post_bytes("/v1/completions", slow))
        wait_until(lambda: process.cpu_times().user > before + 0.1, "the compiler to start")
        server.process.terminate()
        assert server.process.wait(20) == 0
        assert "is not waited for" in server.log()
