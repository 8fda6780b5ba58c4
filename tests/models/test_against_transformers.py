import json
from pydoc_data.topics import topics

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.models import (
    GEMMA,
    TOKENS,
    edit_config,
    load_reference,
    randomize,
    reference_logits,
    reference_scores,
    save_byte_tokenizer,
    tiny_model,
)
from support.replies import complete, prompt_scores, random_tokens
from support.server import ROOT, SMALL_MODEL, Server
from transformers import AutoTokenizer, Gemma3Config, Gemma3ForConditionalGeneration

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1, 1.1, 1.3, 1.6, 2, 3],
    "long_factor": [1.2, 2, 4, 7, 11, 16],
}
GEMMA_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
}
VARIANTS = {
    "llama": ("llama", {}),
    "llama-tied-biased": ("llama", {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}),
    "llama-wide-heads": ("llama", {"head_dim": 128, "num_key_value_heads": 6, "hidden_act": "gelu"}),
    "rope-linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 5e3}}),
    "rope-llama3": ("llama", {"rope_parameters": LLAMA3 | {"rope_theta": 5e5}}),
    "rope-yarn": ("llama", {"rope_parameters": YARN | {"rope_theta": 1e4}}),
    "rope-yarn-tuned": (
        "llama",
        {"rope_parameters": YARN | {"rope_theta": 1e4, "beta_fast": 8, "truncate": False, "attention_factor": 1.3}},
    ),
    "mistral": ("mistral", {}),
    "mistral-no-window": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {}),
    "qwen2-window": ("qwen2", {"use_sliding_window": True, "sliding_window": 33, "max_window_layers": 1}),
    "qwen3": ("qwen3", {}),
    "gpt2": ("gpt2", {}),
    "gpt2-scaled": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "activation_function": "relu", "n_inner": 50}),
    "gemma2": ("gemma2", {}),
    "gemma3": ("gemma3_text", {}),
    "gemma3-scaled": ("gemma3_text", {"rope_parameters": GEMMA_ROPES, "final_logit_softcapping": 4.0}),
    "phi3": ("phi3", {}),
    "phi3-partial": ("phi3", {"partial_rotary_factor": 0.5, "tie_word_embeddings": True, "sliding_window": None}),
    "gpt-neox": ("gpt_neox", {}),
    "gpt-neox-sequential": ("gpt_neox", {"use_parallel_residual": False, "attention_bias": False, "rotary_pct": 1.0}),
    "mixtral": ("mixtral", {}),
    "qwen3-moe": ("qwen3_moe", {}),
    "qwen3-moe-partly-dense": ("qwen3_moe", {"mlp_only_layers": [0], "norm_topk_prob": False}),
    "gpt-oss": ("gpt_oss", {}),
    "deepseek-v2-lite": ("deepseek_v2", {"rope_parameters": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}}),
    "deepseek-v2": (
        "deepseek_v2",
        {"q_lora_rank": 28, "topk_method": "group_limited_greedy", "routed_scaling_factor": 4.0},
    ),
    "deepseek-v3": ("deepseek_v3", {"rope_parameters": YARN | {"mscale": 1.3, "mscale_all_dim": 0.8}}),
    "deepseek-v3-biased": (
        "deepseek_v3",
        {"attention_bias": True, "rope_interleave": False, "norm_topk_prob": False, "n_shared_experts": 2},
    ),
    "deepseek-v3-real-heads": (
        "deepseek_v3",
        {"q_lora_rank": None, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128},
    ),
}


def largest_error(server, reference, tokens):
    return (torch.tensor(prompt_scores(server, tokens)) - reference_scores(reference, tokens)).abs().max()


def assert_same_greedy_tokens(server, reference, prompt, count):
    tokens = complete(server, prompt, max_tokens=count, ignore_eos=True)["token_ids"]
    assert tokens == reference_logits(reference, prompt + tokens)[len(prompt) - 1 : -1].argmax(-1).tolist()


@pytest.mark.parametrize("variant", VARIANTS)
def test_random_model_in_float32(variant, tmp_path, record_property):
    family, config = VARIANTS[variant]
    reference = load_reference(tiny_model(tmp_path, family, **config))
    with Server(tmp_path, "--dtype", "float32") as server:
        error = largest_error(server, reference, random_tokens(600))
        record_property("largest_error", float(error))
        assert error < 0.002
        assert_same_greedy_tokens(server, reference, random_tokens(250, seed=1), 30)


def test_dynamic_rope_is_fixed_from_the_longest_length(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1e4}
    reference = load_reference(tiny_model(tmp_path, max_position_embeddings=64, rope_parameters=rope))
    tokens = random_tokens(200)
    with Server(tmp_path, "--dtype", "float32", "--max-model-len", 200) as server:
        scores = torch.tensor(prompt_scores(server, tokens[:-1]))
    assert (scores - reference_scores(reference, tokens)[:-1]).abs().max() < 0.002


@pytest.mark.parametrize("length", [128, 400], ids=["short", "long"])
def test_longrope_is_fixed_from_the_longest_length(length, tmp_path):
    tiny_model(tmp_path, "phi3", rope_parameters=dict(LONGROPE), original_max_position_embeddings=128)
    reference = load_reference(tmp_path)
    edit_config(tmp_path, remove=["rope_parameters"], rope_scaling=LONGROPE)
    with Server(tmp_path, "--dtype", "float32", "--max-model-len", length) as server:
        assert largest_error(server, reference, random_tokens(length - 1)) < 0.002


def test_gemma3_inside_its_multimodal_checkpoint(tmp_path):
    """With the config as it is published: in the older spelling, and without what is Transformers' default."""
    text = GEMMA | {
        "vocab_size": TOKENS,
        "num_hidden_layers": 6,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    }
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = Gemma3Config(text_config=dict(text), vision_config=vision | {"image_size": 32}, mm_tokens_per_image=4)
    torch.manual_seed(0)
    reference = randomize(Gemma3ForConditionalGeneration(config)).eval()
    reference.save_pretrained(tmp_path)
    save_byte_tokenizer(tmp_path)
    edit_config(tmp_path, remove=["tie_word_embeddings"], text_config=text)
    with Server(tmp_path, "--dtype", "float32") as server:
        assert "the longest request is 1024 tokens" in server.log()
        assert largest_error(server, reference, random_tokens(300)) < 0.002


def test_older_config_spelling_and_overrides(tmp_path):
    reference = load_reference(tiny_model(tmp_path, rope_parameters=YARN | {"rope_theta": 777.0}))
    older = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
    plain = {"rope_type": "default", "rope_theta": 1e4}
    ways = [
        ({"rope_theta": 777.0, "rope_scaling": older}, []),
        ({"rope_parameters": plain}, ["--rope-theta", 777, "--rope-scaling", json.dumps(older)]),
        ({"rope_parameters": plain}, ["--hf-overrides", json.dumps({"rope_theta": 777, "rope_scaling": YARN})]),
        (
            {"rope_theta": 5.0, "rope_scaling": LLAMA3},
            ["--hf-overrides", json.dumps({"rope_parameters": YARN | {"rope_theta": 777}})],
        ),
    ]
    for config, flags in ways:
        edit_config(tmp_path, remove=["rope_parameters", "rope_theta", "rope_scaling"])
        edit_config(tmp_path, **config)
        with Server(tmp_path, "--dtype", "float32", *flags) as server:
            assert largest_error(server, reference, random_tokens(300)) < 0.002


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.01), ("bfloat16", 0.06)])
def test_sharded_checkpoint_in_16_bits(dtype, tolerance, tmp_path):
    reference = load_reference(tiny_model(tmp_path))
    (tmp_path / "model.safetensors").unlink()
    reference.to(getattr(torch, dtype)).save_pretrained(tmp_path, max_shard_size="50KB")
    tokens = random_tokens(300)
    with Server(tmp_path) as server:
        assert f"in {dtype}" in server.log()
        errors = torch.tensor(prompt_scores(server, tokens)) - reference_scores(load_reference(tmp_path), tokens)
    assert errors.abs().mean() < tolerance


def test_pickled_checkpoint(tmp_path):
    reference = load_reference(tiny_model(tmp_path, tie_word_embeddings=True))
    (tmp_path / "model.safetensors").unlink()
    torch.save(reference.state_dict(), tmp_path / "pytorch_model.bin")
    with Server(tmp_path, "--dtype", "float32") as server:
        assert largest_error(server, reference, random_tokens(50)) < 0.002


@pytest.mark.parametrize("kept", ["both", "head"])
def test_tied_config_with_a_saved_head(kept, tmp_path):
    edit_config(tiny_model(tmp_path), tie_word_embeddings=True)
    if kept == "head":
        tensors = load_file(tmp_path / "model.safetensors")
        del tensors["model.embed_tokens.weight"]
        save_file(tensors, tmp_path / "model.safetensors")
    with Server(tmp_path, "--dtype", "float32") as server:
        assert largest_error(server, load_reference(tmp_path), random_tokens(50)) < 0.002


def english_tokens(model, count):
    text = (ROOT / "LICENSE").read_text() + topics["execmodel"] + topics["objects"] + topics["calls"]
    return AutoTokenizer.from_pretrained(model).encode(" ".join(text.split()))[:count]


@pytest.mark.parametrize("model", [SMALL_MODEL, "openai-community/gpt2"])
def test_real_model_in_float32(model, record_property):
    reference = load_reference(model)
    tokens = english_tokens(model, 600)
    with Server(model, "--dtype", "float32") as server:
        error = largest_error(server, reference, tokens)
        record_property("largest_error", float(error))
        assert error < 0.02
        assert_same_greedy_tokens(server, reference, tokens[:40], 40)


def test_real_pythia_in_float32(record_property):
    """Its attention scores are so large that float32 itself rounds them visibly."""
    model = "EleutherAI/pythia-70m"
    with Server(model, "--dtype", "float32") as server:
        error = largest_error(server, load_reference(model), english_tokens(model, 600))
    record_property("largest_error", float(error))
    assert error < 0.1


def test_real_model_in_bfloat16_over_4000_tokens(record_property):
    tokens = english_tokens(SMALL_MODEL, 4001)
    assert len(tokens) == 4001
    with Server(SMALL_MODEL) as server:
        scores = torch.tensor(prompt_scores(server, tokens))
    error = (scores - reference_scores(load_reference(SMALL_MODEL), tokens)).abs().mean()
    record_property("mean_error", float(error))
    assert error < 0.06
