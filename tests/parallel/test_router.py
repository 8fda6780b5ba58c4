"""Replicas behind vLLM's own router."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import httpx
import openai
import pytest
from support.server import Server, free_port, wait_until

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

FINISHED = "vllm:request_success_total"


@pytest.fixture
def replicas(tiny):
    flags = ["--served-model-name", "tiny", "--enable-prompt-tokens-details", "--threads", 1]
    with Server(tiny, *flags) as first, Server(tiny, *flags) as second:
        yield first, second


@contextmanager
def router(replicas, policy):
    port = free_port()
    command = [sys.executable, "-m", "vllm_router.launch_router", "--policy", policy, "--host", "127.0.0.1"]
    command += ["--port", str(port), "--prometheus-port", str(free_port()), "--log-level", "warning"]
    command += ["--cb-failure-threshold", "3"]  # Below its retries, which would otherwise all go to a dead replica.
    process = subprocess.Popen([*command, "--worker-urls", *[replica.url for replica in replicas]])
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as http:

            def is_ready():
                assert process.poll() is None
                with suppress(httpx.TransportError):
                    return http.get("/health").is_success

            wait_until(is_ready, "the router to start")
            yield openai.OpenAI(base_url=f"{http.base_url}/v1", api_key="none", max_retries=0, http_client=http)
    finally:
        process.kill()
        process.wait()


def test_replies_are_a_replicas_own(replicas):
    chat = {"model": "tiny", "messages": [{"role": "user", "content": "Hi"}], "seed": 3, "max_tokens": 20}
    chat |= {"logprobs": True, "top_logprobs": 2, "extra_body": {"top_k": 9, "allowed_token_ids": [64, 65, 66]}}
    text = {"model": "tiny", "prompt": [5, 6, 7], "temperature": 0, "max_tokens": 20}
    direct = replicas[0].client
    expected = direct.chat.completions.create(**chat).choices
    with router(replicas, "round_robin") as client:
        assert [model.id for model in client.models.list()] == ["tiny"]
        for _ in replicas:
            assert client.chat.completions.create(**chat).choices == expected
        for _ in replicas:
            assert client.completions.create(**text).choices == direct.completions.create(**text).choices
        chunks = client.chat.completions.create(**chat, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected[0].message.content
        with pytest.raises(openai.BadRequestError, match="context"):
            client.completions.create(**text | {"prompt": "x" * 10**5})
    assert replicas[1].metrics()[FINISHED] >= 2


def test_the_cache_aware_policy_finds_the_replica_that_has_a_prefix(replicas):
    with router(replicas, "cache_aware") as client:
        for turn in range(3):
            for letter in "abcde":
                usage = client.completions.create(model="tiny", prompt=letter * 320 + str(turn), max_tokens=1).usage
                assert usage.prompt_tokens_details.cached_tokens == (320 if turn else 0)


@pytest.mark.parametrize("policy", ["round_robin", "cache_aware"])
def test_killing_a_replica_fails_only_the_requests_that_it_held(replicas, policy):
    long = {"model": "tiny", "max_tokens": 950, "n": 32, "stream": True, "ignore_eos": True}
    short = {"model": "tiny", "prompt": "a" * 50, "temperature": 0, "max_tokens": 5}

    def finishes(stream):
        with suppress(httpx.TransportError):
            return stream.read().count(b'"finish_reason":"length"') == long["n"]
        return False

    def running(replica):
        return replica.metrics()["vllm:num_requests_running"] // long["n"]

    with router(replicas, policy) as client, ExitStack() as stack:
        url = f"{client.base_url}completions"
        http = stack.enter_context(httpx.Client(timeout=120, trust_env=False))
        streams = [stack.enter_context(http.stream("POST", url, json=long | {"prompt": c * 50})) for c in "abcd"]
        wait_until(lambda: sum(map(running, replicas)) == len(streams), "the requests to run")
        victim, survivor = sorted(replicas, key=running, reverse=True)
        spared = running(survivor)
        victim.process.kill()
        later = [client.completions.create(**short).choices for _ in range(8)]
        assert sum(map(finishes, streams)) == spared > 0
    assert later == [survivor.client.completions.create(**short).choices] * 8
