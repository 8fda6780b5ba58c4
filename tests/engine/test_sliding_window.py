"""Layers with a sliding window give back the blocks behind it, and no reply shows that."""

import math

import pytest
import torch
from support.gpu import emulated
from support.models import load_reference, reference_scores, tiny_model
from support.proposers import PROPOSERS, speculation_flags
from support.refusal import refusal
from support.replies import (
    NO_SPECULATION,
    all_at_once,
    complete,
    one_by_one,
    prompt_scores,
    random_tokens,
    varied_requests,
)
from support.server import Server

REQUESTS = varied_requests(16)
# Each has too few blocks for every layer to keep all 400 positions: 160 and 240 of them.
MODELS = {
    "mistral": ({}, 20),
    "gemma3_text": ({"num_hidden_layers": 6, "sliding_window_pattern": 3}, 30),
}


@pytest.fixture(scope="module", params=MODELS)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def model(family, tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp(family), family, **MODELS[family][0])


@pytest.fixture(scope="module")
def small_cache(family):
    blocks = MODELS[family][1]
    return (
        "--block-size",
        8,
        "--num-gpu-blocks-override",
        blocks,
        "--max-model-len",
        400,
        "--max-num-batched-tokens",
        40,
    )


@pytest.fixture(scope="module")
def plain(model):
    with Server(model, *NO_SPECULATION, "--block-size", 512, "--no-enable-prefix-caching") as server:
        return one_by_one(server, REQUESTS)


@pytest.mark.parametrize(
    "flags", [(), ("--tensor-parallel-size", 2), ("--device", "cuda")], ids=["cpu", "ranks", "gpu"]
)
def test_a_request_may_be_longer_than_the_cache(model, small_cache, flags):
    tokens = random_tokens(120 if "cuda" in flags else 399)
    env = emulated() if "cuda" in flags else {}
    with Server(model, *small_cache, "--dtype", "float32", *flags, env=env) as server:
        scores = torch.tensor(prompt_scores(server, tokens))
    assert (scores - reference_scores(load_reference(model), tokens)).abs().max() < 0.002


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("method", ["ngram", "draft_model", "eagle"])
def test_one_answer_with_drafts_and_preemption(model, small_cache, plain, method, adaptive, tmp_path):
    draft = speculation_flags(PROPOSERS[method](model, tmp_path), adaptive=adaptive)
    with Server(model, *small_cache, *draft) as server:
        assert all_at_once(server, REQUESTS) == plain
        assert server.metrics()["vllm:kv_cache_usage_perc"] == 0


@pytest.mark.parametrize(
    ("window", "block", "chunk", "method"), [(1, 1, 3, "eagle"), (2, 16, 5, "draft_model"), (8, 8, 1, "draft_model")]
)
def test_one_answer_in_the_smallest_cache_that_starts(window, block, chunk, method, tmp_path):
    model = tiny_model(tmp_path / "model", "mistral", sliding_window=window)
    requests = varied_requests(8, longest_prompt=100, most_tokens=30)
    with Server(model, *NO_SPECULATION, "--block-size", 512, "--no-enable-prefix-caching") as server:
        expected = one_by_one(server, requests)
    blocks = math.ceil((block - 1 + window + chunk) / block)
    cache = ["--block-size", block, "--num-gpu-blocks-override", blocks, "--long-prefill-token-threshold", chunk]
    draft = speculation_flags(PROPOSERS[method](model, tmp_path / "draft"), adaptive=False)
    with Server(model, *cache, "--max-model-len", 400, *draft) as server:
        assert all_at_once(server, requests) == expected
        assert server.metrics()["vllm:kv_cache_usage_perc"] == 0


def test_a_model_that_drafts_for_itself_is_right_within_the_window(model, small_cache):
    draft = speculation_flags({"model": str(model)}, adaptive=False, num_speculative_tokens=3)
    with Server(model, *small_cache, *draft) as server:
        complete(server, random_tokens(200), max_tokens=150, ignore_eos=True)
        metrics = server.metrics()
    assert (
        metrics["vllm:spec_decode_num_accepted_tokens_total"] > 0.9 * metrics["vllm:spec_decode_num_draft_tokens_total"]
    )


def test_the_next_turn_reuses_a_prefix_whose_start_is_gone(model, small_cache):
    tokens = random_tokens(380)
    with Server(model, *small_cache) as server:
        complete(server, tokens[:361], max_tokens=1)
        complete(server, tokens, max_tokens=1)
        assert server.metrics()["vllm:prefix_cache_hits_total"] == 360


def test_a_cache_without_room_for_a_window_and_a_chunk_is_refused(model):
    flags = ["--block-size", 8, "--num-gpu-blocks-override", 6, "--max-model-len", 400, "--max-num-batched-tokens", 40]
    assert "holds 48 tokens, too few for one request of 400" in refusal(model, *flags)
