"""What is particular to Gemma 4: heads of two sizes in one pool, and layers that only the output rows pass through."""

import re

import pytest
import torch
from support.adapters import module_flags, save_adapter
from support.gpu import SMALL_CACHE, emulated
from support.models import KEYS_AS_VALUES, load_reference, reference_logits, tiny_model
from support.proposers import PROPOSERS, speculation_flags
from support.replies import (
    AS_ON_A_GPU,
    NO_SPECULATION,
    all_at_once,
    complete,
    one_by_one,
    random_tokens,
    varied_requests,
)
from support.server import Server

pytestmark = pytest.mark.filterwarnings("ignore")

PROMPT = random_tokens(45)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("gemma4"), "gemma4_text", **KEYS_AS_VALUES)


def errors_of_a_reply(server, reference, **fields):
    """Unlike a prompt's scores, these need the logits of only the prompt's last row."""
    reply = complete(server, PROMPT, max_tokens=4, logprobs=0, ignore_eos=True, **fields)
    tokens = torch.tensor(reply["token_ids"])
    logprobs = reference_logits(reference, PROMPT + reply["token_ids"])[len(PROMPT) - 1 : -1].log_softmax(-1)
    return (torch.tensor(reply["logprobs"]["token_logprobs"]) - logprobs.gather(1, tokens[:, None])[:, 0]).abs()


@pytest.mark.parametrize("ranks", [1, 4])
def test_a_reply_after_a_prompt_in_chunks(model, ranks, tmp_path):
    targets = ["q_proj", "k_proj", "per_layer_input_gate", "per_layer_projection", "router.proj"]
    adapted = save_adapter(model, tmp_path, target_modules=targets, use_dora=True)
    flags = ["--dtype", "float32", "--max-num-batched-tokens", 19, "--tensor-parallel-size", ranks]
    with Server(model, *flags, *module_flags({"adapter": tmp_path})) as server:
        assert errors_of_a_reply(server, load_reference(model)).max() < 0.002
        assert errors_of_a_reply(server, adapted, model="adapter").max() < 0.002


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_heads_of_the_published_sizes(place, tmp_path):
    shape = {"head_dim": 256, "global_head_dim": 512, "num_attention_heads": 2, "num_key_value_heads": 1}
    model = tiny_model(tmp_path, "gemma4_text", enable_moe_block=False, **shape)
    flags = ["--dtype", "float16", "--max-model-len", 64, "--device", place, *SMALL_CACHE, *NO_SPECULATION]
    with Server(model, *flags, env=emulated() if place == "cuda" else None) as server:
        assert errors_of_a_reply(server, load_reference(model)).max() < 0.05


def test_shared_layers_take_no_room_and_a_large_head_takes_two_small_ones(tmp_path):
    tiny_model(tmp_path, "gemma4_text", head_dim=32, global_head_dim=64)
    tokens = 2048
    keys = 2 * (32 + 64 + 32)
    with Server(tmp_path, "--kv-cache-memory-bytes", tokens * keys * 2 * 2, *NO_SPECULATION) as server:
        assert re.search(rf"\b{tokens} tokens", server.log())


@pytest.mark.parametrize(("cache_dtype", "proposer"), [("auto", "eagle3"), ("int8", "itself")])
def test_one_answer_while_blocks_pass_between_heads_of_both_sizes(model, cache_dtype, proposer, tmp_path):
    requests = varied_requests(11, longest_prompt=120, most_tokens=24)
    formats = ["--kv-cache-dtype", cache_dtype, "--max-model-len", 160]
    with Server(model, *formats, *NO_SPECULATION, "--no-enable-prefix-caching") as server:
        plain = one_by_one(server, requests)
    draft = {"model": str(model)} if proposer == "itself" else PROPOSERS[proposer](model, tmp_path)
    flags = ["--block-size", 7, "--num-gpu-blocks-override", 30, "--max-num-batched-tokens", 30]
    with Server(model, *formats, *flags, *speculation_flags(draft, adaptive=False), env=AS_ON_A_GPU) as server:
        assert all_at_once(server, requests) == plain
        assert server.metrics()["vllm:prompt_tokens_total"] > 3 * 30 * 7  # Far more than the pool holds.
