"""What is particular to DeepSeek: its compressed cache, the matrices of its heads, and its block-FP8 files."""

import re

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import quantized
from support.adapters import module_flags, save_adapter
from support.gpu import SMALL_CACHE, emulated
from support.models import DEEPSEEK, edit_config, load_reference, reference_scores, tiny_model
from support.replies import all_at_once, one_by_one, prompt_scores, random_tokens, varied_requests
from support.server import Server, failure_to_start

TOKENS = random_tokens(48)
PLACES = {"cpu": [], "ranks": ["--tensor-parallel-size", 4], "cuda": ["--device", "cuda", *SMALL_CACHE]}


def median_error(model, plain, place, *flags):
    """Rounding now and then sends a token to another expert."""
    env = emulated() if place == "cuda" else None
    with Server(model, "--dtype", "float32", "--max-model-len", 64, *PLACES[place], *flags, env=env) as server:
        scores = torch.tensor(prompt_scores(server, TOKENS))
    return (scores - reference_scores(load_reference(plain), TOKENS)).abs().median()


def test_the_cache_holds_only_the_latent_and_the_rotary_key(tmp_path):
    tiny_model(tmp_path, "deepseek_v3", kv_lora_rank=512, qk_rope_head_dim=64)
    tokens = 2048
    size = tokens * DEEPSEEK["num_hidden_layers"] * (512 + 64) * 2
    with Server(tmp_path, "--kv-cache-memory-bytes", size) as server:
        assert re.search(rf"\b{tokens} tokens", server.log())


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("int8", 0.06), ("fp8", 0.2)])
def test_cache_of_8_bits(place, dtype, tolerance, tmp_path, record_property):
    model = tiny_model(tmp_path, "deepseek_v3")
    error = median_error(model, model, place, "--kv-cache-dtype", dtype)
    record_property("median_error", float(error))
    assert 0 < error < tolerance


@pytest.mark.parametrize("place", PLACES)
def test_block_fp8(place, tmp_path):
    """As in the real model, the blocks do not divide the rows of the latent and the rotary key."""
    shape = {"hidden_size": 128, "q_lora_rank": 128, "kv_lora_rank": 128, "qk_nope_head_dim": 32, "v_head_dim": 32}
    model = tiny_model(tmp_path / "model", "deepseek_v3", **shape)
    weights = load_file(model / "model.safetensors")
    tensors = dict(weights)
    for name in [name for name in weights if "_proj" in name]:
        stored, weights[name], config = quantized.FORMATS["fp8-block"](tensors.pop(name), name)
        tensors |= {name.removesuffix("weight") + key: value for key, value in stored.items()}
    plain = quantized.save_dequantized(model, tmp_path / "plain", weights)
    save_file(tensors, model / "model.safetensors")
    edit_config(model, quantization_config=config | {"fmt": "e4m3", "activation_scheme": "dynamic"})
    assert median_error(model, plain, place) < 0.01


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_adapters_on_every_matrix_share_a_batch_with_the_model(place, tmp_path):
    model = tiny_model(tmp_path / "model", "deepseek_v3")
    adapted = {name: save_adapter(model, tmp_path / name, seed) for seed, name in enumerate("ab")}
    flags = [*module_flags({name: tmp_path / name for name in adapted}), "--dtype", "float32", *PLACES[place]]
    names = [{}, {"model": "a"}, {"model": "b"}] * 2
    requests = [
        request | name
        for request, name in zip(varied_requests(6, longest_prompt=30, most_tokens=6), names, strict=True)
    ]
    with Server(model, *flags, "--no-enable-prefix-caching", env=emulated() if place == "cuda" else None) as server:
        scores = torch.tensor(prompt_scores(server, TOKENS, model="b"))
        assert (scores - reference_scores(adapted["b"], TOKENS)).abs().max() < 0.002
        assert all_at_once(server, requests) == one_by_one(server, requests)


def test_an_impossible_number_of_shared_experts_is_refused(tmp_path):
    edit_config(tiny_model(tmp_path, "deepseek_v3"), n_shared_experts=2**30)
    assert f"gives {2**30} shared experts" in failure_to_start(tmp_path)
