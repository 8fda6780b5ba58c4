"""GGUF files of small models, written and dequantized by the `gguf` package."""

import json
import re

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file
from support.models import CHAT_TEMPLATE, END

# Rows are whole K-quant blocks, which two ranks' heads cut in the middle.
SHAPE = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "head_dim": 64}
# Where a block has its float16 scales, and values for them that give weights of a usual size.
_K_SCALES = {Type.Q4_K: (0, [3e-4, 2.2e-3]), Type.Q5_K: (0, [1.5e-4, 2.3e-3]), Type.Q6_K: (208, [7e-5])}
_ARCHITECTURES = {"mixtral": "llama", "qwen3_moe": "qwen3moe", "gemma3_text": "gemma3"}
Q4_K_M = {"": Type.Q4_K, "attn_v": Type.Q6_K, "1.ffn_down": Type.Q6_K, "token_embd": Type.Q6_K, "output.": Type.Q8_0}


def _quantize(values, kind, rng):
    """The package cannot make K-quants, so they are random blocks."""
    if kind not in _K_SCALES:
        return gguf.quantize(values, kind)
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = rng.integers(0, 256, (values.size // 256, size), np.uint8)
    start, scales = _K_SCALES[kind]
    halves = (rng.uniform(0.8, 1.2, (len(blocks), len(scales))) * scales).astype(np.float16)
    blocks[:, start : start + halves[0].nbytes] = halves.view(np.uint8)
    return blocks.reshape(len(values), -1)


def _swap_rows(values, *head_shape):
    return values.reshape(-1, *head_shape, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def _describe(writer, config, folder):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    rope = config["rope_parameters"].get("full_attention", config["rope_parameters"])
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(config["head_dim"] * rope.get("partial_rotary_factor", 1)))
    if "long_factor" in rope:
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
        for length in ("long", "short"):
            writer.add_tensor(f"rope_factors_{length}.weight", np.array(rope[f"{length}_factor"], np.float32))
    for key, add in {
        "sliding_window": writer.add_sliding_window,
        "attn_logit_softcapping": writer.add_attn_logit_softcapping,
        "final_logit_softcapping": writer.add_final_logit_softcapping,
        "num_local_experts": writer.add_expert_count,
        "num_experts_per_tok": writer.add_expert_used_count,
        "moe_intermediate_size": writer.add_expert_feed_forward_length,
    }.items():
        if config.get(key):
            add(config[key])
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    plain, special = list(tokenizer["model"]["vocab"]), [token["content"] for token in tokenizer["added_tokens"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(plain + special)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(plain) + [gguf.TokenType.CONTROL] * len(special))
    writer.add_eos_token_id(END)
    writer.add_chat_template(CHAT_TEMPLATE)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_gguf(folder, path, types, amend=None, **options):
    """Converts a model's folder as llama.cpp does, and returns the weights that the file stands for. A matrix gets the
    type of the last key in `types` that its name contains."""
    config = json.loads((folder / "config.json").read_text())
    family, half = _ARCHITECTURES.get(config["model_type"], config["model_type"]), config["head_dim"] // 2
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(path, family, **options)
    _describe(writer, config, folder)
    rng = np.random.default_rng(0)
    weights, stacks = {}, {}
    for name, tensor in sorted(load_file(folder / "model.safetensors").items()):
        own = names.get_name(re.sub(r"experts\.\d+", "experts", name), try_suffixes=(".weight", ".bias"))
        is_matrix = tensor.dim() == 2 and "gate_inp" not in own
        kind = [kind for part, kind in types.items() if part in own][-1] if is_matrix else Type.F32
        is_rotated = family == "llama" and ("q_proj" in name or "k_proj" in name)
        shift = 1 if family.startswith("gemma") and name.endswith("norm.weight") else 0
        stored = _quantize(_swap_rows(tensor.numpy(), 2, half) if is_rotated else tensor.numpy() + shift, kind, rng)
        stacks.setdefault((own, kind), []).append(stored)
        values = gguf.dequantize(stored, kind) - shift
        weights[name] = torch.tensor(_swap_rows(values, half, 2) if is_rotated else values)
    for (own, kind), stack in stacks.items():
        writer.add_tensor(own, np.stack(stack) if "_exps" in own else stack[0], raw_dtype=kind)
    if amend:
        amend(writer)
    finish(writer)
    return weights
