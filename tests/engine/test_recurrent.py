"""Recurrent layers keep one answer, and their snapshots let a conversation's next turn hit the prefix cache."""

import json

import pytest
from support.gpu import emulated
from support.models import RECURRENT, edit_config, tiny_model
from support.proposers import speculation_flags
from support.refusal import refusal
from support.replies import (
    AS_ON_A_GPU,
    NO_SPECULATION,
    all_at_once,
    answer,
    complete,
    one_by_one,
    random_tokens,
    varied_requests,
)
from support.server import Server, wait_until

pytestmark = pytest.mark.filterwarnings("ignore")

PLAIN = (*NO_SPECULATION, "--no-enable-prefix-caching")
REPEATING = {"allowed_token_ids": [64, 65], "logprobs": 1}


def cached_tokens(server, request):
    before = server.metrics()["vllm:prefix_cache_hits_total"]
    return answer(server, request), server.metrics()["vllm:prefix_cache_hits_total"] - before


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("qwen"), "qwen3_5_text")


@pytest.mark.parametrize("family", RECURRENT)
def test_a_second_turn_recomputes_at_most_256_shared_tokens(family, tmp_path):
    tiny_model(tmp_path, family)
    drafting = speculation_flags({"method": "ngram"}, adaptive=False)
    with Server(tmp_path, *PLAIN) as plain, Server(tmp_path, *drafting, env=AS_ON_A_GPU) as server:
        prompt = random_tokens(460)
        whole = prompt + complete(server, prompt, max_tokens=350, **REPEATING)["token_ids"]
        assert server.metrics()["vllm:spec_decode_num_accepted_tokens_total"] > 0
        # It goes on from the reply; from a part of that; from the prompt without its last tokens; from a part of that.
        for shared, least in [(810, 768), (767, 512), (456, 448), (300, 256)]:
            request = {"prompt": whole[:shared] + [1, 2, 3], "max_tokens": 4, "logprobs": 1}
            reply, cached = cached_tokens(server, request)
            assert shared - 256 < least <= cached <= shared
            assert reply == answer(plain, request)


def test_prompts_that_part_at_one_place_share_a_snapshot_there(model):
    with Server(model) as server:
        requests = [{"prompt": random_tokens(100) + random_tokens(60, seed), "max_tokens": 1} for seed in (1, 2, 3)]
        assert [cached_tokens(server, request)[1] for request in requests] == [0, 0, 96]


def test_requests_wait_for_a_state(model):
    requests = varied_requests(8, longest_prompt=100, most_tokens=20)
    with Server(model, *PLAIN) as server:
        expected = one_by_one(server, requests)
    with Server(model, "--kv-cache-memory-bytes", 250_000, "--max-model-len", 128, env=AS_ON_A_GPU) as server:
        assert "holds 2 recurrent states" in server.log()
        assert all_at_once(server, requests) == expected


@pytest.mark.parametrize("env", [{}, AS_ON_A_GPU], ids=["waiting", "in flight"])
def test_a_recurrent_draft_of_itself_is_always_right(model, env):
    with Server(model, *speculation_flags({"model": str(model)}, adaptive=False), env=env) as server:
        for seed in (0, 0, 1):
            complete(server, random_tokens(90, seed), max_tokens=40, ignore_eos=True)
        metrics = server.metrics()
    assert (
        metrics["vllm:spec_decode_num_accepted_tokens_total"] == metrics["vllm:spec_decode_num_draft_tokens_total"] > 60
    )


def test_on_an_emulated_gpu_with_drafts_and_cache_hits(model):
    flags = ("--device", "cuda", "--num-gpu-blocks-override", 16, "--max-model-len", 96, "--max-num-seqs", 4)
    requests = [{"prompt": random_tokens(50) + [64] * count, "max_tokens": 14} | REPEATING for count in (1, 2, 3)]
    with Server(model, *flags, *PLAIN, "--enforce-eager", env=emulated()) as server:
        expected = one_by_one(server, requests)
    with Server(model, *flags, *speculation_flags({"method": "ngram"}, adaptive=False), env=emulated()) as server:
        assert all_at_once(server, requests) == expected
        assert server.metrics()["vllm:spec_decode_num_accepted_tokens_total"] > 0
        assert server.metrics()["vllm:prefix_cache_hits_total"] > 0


def test_a_config_with_pythons_infinity(tmp_path):
    tiny_model(tmp_path, "nemotron_h")
    request = {"prompt": random_tokens(20), "max_tokens": 3, "logprobs": 1}
    with Server(tmp_path) as server:
        expected = answer(server, request)
    edit_config(tmp_path, time_step_limit=[0.0, float("inf")])
    assert json.dumps([0.0, float("inf")]) in (tmp_path / "config.json").read_text()
    with Server(tmp_path) as server:
        assert answer(server, request) == expected


def test_a_model_without_attention_is_refused(tmp_path):
    tiny_model(tmp_path, "lfm2", layer_types=["conv"] * 3)
    assert "no attention among its layer_types" in refusal(tmp_path)


def test_a_light_call_passes_one_that_holds_every_state(model):
    with Server(model, "--kv-cache-memory-bytes", 900_000, "--max-model-len", 128, *NO_SPECULATION) as server:

        def waiting():
            return server.metrics()["vllm:num_requests_waiting"]

        heavy = {"prompt": [random_tokens(9, seed) for seed in range(4000)], "max_tokens": 100, "ignore_eos": True}
        with server.http.stream("POST", "/v1/completions", json=heavy | {"stream": True}) as response:
            assert response.status_code == 200
            # A large call is submitted at low priority, so its first token can come long before its last prompt.
            wait_until(lambda: waiting() > 2000, "the heavy call to line up")
            complete(server, [1, 2, 3], max_tokens=1)
            assert waiting() > 0
