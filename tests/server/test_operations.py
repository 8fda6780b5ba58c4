"""Flags and signals, which need servers of their own."""

import contextlib
import select
import signal

import psutil
import pytest
from support.server import SMALL_MODEL, Server, wait_until
from support.wire import post_bytes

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


@pytest.mark.parametrize(("number", "grace"), [(signal.SIGINT, 600), (signal.SIGTERM, 0)])
def test_stopping_at_once(number, grace):
    body = {"prompt": "Once", "max_tokens": 8000, "ignore_eos": True, "stream": True}
    with (
        Server(SMALL_MODEL, "--shutdown-timeout", grace) as server,
        server.http.stream("POST", "/v1/completions", json=body),
    ):
        server.process.send_signal(number)
        assert server.process.wait(20) == 0


def slow_schema(seed):
    """Each of its patterns needs a large automaton."""
    return {"properties": {f"p{i}": {"pattern": f"^{seed}_{i}[a-z]{{99}}x?[0-9]{{99}}$"} for i in range(900)}}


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
