"""A reply's bits depend on the request alone."""

import pytest
from support.models import tiny_model
from support.replies import NO_SPECULATION, all_at_once, one_by_one, varied_requests
from support.server import SMALL_MODEL, Server

REQUESTS = varied_requests()
ALONE = ("--no-enable-prefix-caching", "--threads", 1, *NO_SPECULATION)
SETTINGS = {
    "defaults": [],
    "three-threads": ["--threads", 3, *NO_SPECULATION],
    "chunks-of-7": ["--max-num-batched-tokens", 7],
    "chunks-of-50": ["--long-prefill-token-threshold", 50, *NO_SPECULATION],
    "whole-prompts": ["--no-enable-chunked-prefill"],
    "blocks-of-5": ["--block-size", 5],
    "blocks-of-128": ["--block-size", 128, "--max-model-len", 400],
}


@pytest.fixture(scope="module")
def expected(tiny):
    with Server(tiny, *ALONE) as server:
        answers = one_by_one(server, REQUESTS)
    assert {answer["finish_reason"] for answer in answers} == {"stop", "length"}
    return answers


@pytest.mark.parametrize("setting", SETTINGS)
def test_among_others_from_a_cold_and_a_warm_cache(tiny, expected, setting):
    with Server(tiny, *SETTINGS[setting]) as server:
        assert all_at_once(server, REQUESTS) == expected
        assert all_at_once(server, REQUESTS[::-1]) == expected[::-1]
        assert server.metrics()["vllm:prefix_cache_hits_total"] > 0


@pytest.mark.parametrize("caching", ["--enable-prefix-caching", "--no-enable-prefix-caching"])
def test_preempted(tiny, caching):
    requests = varied_requests(longest_prompt=40, most_tokens=300)
    with Server(tiny, *ALONE) as server:
        alone = one_by_one(server, requests)
    with Server(tiny, "--max-model-len", 352, "--num-gpu-blocks-override", 22, caching) as server:
        assert all_at_once(server, requests) == alone
        assert server.metrics()["vllm:num_preemptions_total"] > 0
        assert server.metrics()["vllm:kv_cache_usage_perc"] == 0


@pytest.mark.parametrize(("family", "dtype"), [("mistral", "float16"), ("qwen3", "float32"), ("gpt2", "bfloat16")])
def test_other_families_and_types(tmp_path, family, dtype):
    tiny_model(tmp_path, family)
    with Server(tmp_path, "--dtype", dtype, *ALONE) as server:
        alone = one_by_one(server, REQUESTS)
    with Server(tmp_path, "--dtype", dtype, "--max-num-batched-tokens", 45) as server:
        assert all_at_once(server, REQUESTS) == alone


def test_real_model_among_31_others():
    topics = ["the sea", "a cat", "prime numbers", "winter in Oslo"]
    requests = [
        {"prompt": f"Note {i // 4}, of a few that were found in a drawer. It is about {topics[i % 4]}:", "seed": i}
        | {"temperature": i % 2, "max_tokens": 12, "logprobs": 2}
        for i in range(32)
    ]
    with Server(SMALL_MODEL, *ALONE) as server:
        alone = one_by_one(server, requests[:6])
    with Server(SMALL_MODEL) as server:
        assert all_at_once(server, requests)[:6] == alone
