"""GGUF files of small models, written and dequantized by the `gguf` package."""

import enum
import json
import re

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file
from support.models import CHAT_TEMPLATE, END


class _Newer(enum.IntEnum):
    """Types of llama.cpp that the package lacks."""

    Q2_0 = 42


gguf.GGML_QUANT_SIZES[_Newer.Q2_0] = (64, 18)  # type: ignore[index]
# The others are for activations and indices.
TYPES = {
    kind.name: kind for kind in [*Type, *_Newer] if kind.name not in ("Q8_1", "Q8_K", "I8", "I16", "I32", "I64", "F64")
}
# Rows are whole K-quant blocks, which two ranks' heads cut in the middle.
SHAPE = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "head_dim": 64}
# Where a block has its float16 scales, and values for them that give weights of a usual size.
_K_SCALES = {Type.Q4_K: (0, [3e-4, 2.2e-3]), Type.Q5_K: (0, [1.5e-4, 2.3e-3]), Type.Q6_K: (208, [7e-5])}
_K_SCALES |= {Type.Q2_K: (80, [1e-2, 1.5e-2]), Type.Q3_K: (108, [2e-3]), Type.Q1_0: (0, [9e-2])}
_K_SCALES |= {Type.IQ4_NL: (0, [1.3e-3]), Type.IQ4_XS: (0, [7e-5]), Type.IQ3_XXS: (0, [6e-4]), Type.IQ3_S: (0, [7e-4])}
_K_SCALES |= dict.fromkeys([Type.IQ2_XXS, Type.IQ2_XS, Type.IQ2_S], (0, [2e-3]))
_K_SCALES |= dict.fromkeys([Type.IQ1_S, Type.IQ1_M], (0, [1.3e-2])) | {TYPES["Q2_0"]: (0, [7e-2])}
_ARCHITECTURES = {"mixtral": "llama", "qwen3_moe": "qwen3moe", "gemma3_text": "gemma3", "gpt_neox": "gptneox"}
_ARCHITECTURES |= {"gpt_oss": "gpt-oss", "deepseek_v2": "deepseek2", "deepseek_v3": "deepseek2"}
_ARCHITECTURES |= {"qwen3_5_text": "qwen35", "qwen3_next": "qwen3next"}
_GPT2_KEYS = {
    "n_embd": "hidden_size",
    "n_inner": "intermediate_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "layer_norm_epsilon": "layer_norm_eps",
}
Q4_K_M = {"": Type.Q4_K, "attn_v": Type.Q6_K, "1.ffn_down": Type.Q6_K, "token_embd": Type.Q6_K, "output.": Type.Q8_0}
# Every kind of narrow code and of table, in one model.
MEDLEY = {
    "": Type.Q2_K,
    "attn_k": Type.IQ4_XS,
    "attn_v": Type.Q3_K,
    "attn_output": Type.IQ2_S,
    "0.ffn_down": Type.NVFP4,
}
MEDLEY |= {"1.ffn_down": Type.TQ2_0, "token_embd": Type.IQ1_S}


def _quantize(values, kind, rng):
    """The types that the package cannot make are random blocks."""
    if kind == Type.NVFP4:
        blocks = rng.integers(0, 256, (values.size // 64, 36), np.uint8)
        blocks[:, :4] %= 24
        return blocks.reshape(*values.shape[:-1], -1)
    if kind not in _K_SCALES:
        return gguf.quantize(values, kind)
    length, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (values.size // length, size), np.uint8)
    start, scales = _K_SCALES[kind]
    halves = (rng.uniform(0.8, 1.2, (len(blocks), len(scales))) * scales).astype(np.float16)
    if kind == Type.IQ1_M:
        nibbles = halves.view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        blocks[:, start : start + halves[0].nbytes] = halves.view(np.uint8)
    return blocks.reshape(*values.shape[:-1], -1)


def _dequantize(stored, kind):
    """The package lacks Q1_0, whose codes are -1 and 1, and Q2_0, whose codes are -1 to 2."""
    if kind.name not in ("Q1_0", "Q2_0"):
        return gguf.dequantize(stored, kind)
    scales, codes = np.split(stored.reshape(-1, 18), [2], 1)
    bits = np.unpackbits(codes, 1, bitorder="little").astype(np.float32)
    levels = 2 * bits - 1 if kind == Type.Q1_0 else bits[:, ::2] + 2 * bits[:, 1::2] - 1
    return (levels * scales.view(np.float16)).reshape(len(stored), -1)


def _split_qkvz(name, values, config):
    """Qwen3-Next has each key head's four parts together. Its first files left them so."""
    groups, keys = config["linear_num_key_heads"], config["linear_key_head_dim"]
    width = config["linear_num_value_heads"] // groups * config["linear_value_head_dim"]
    rows = np.split(np.arange(len(values)).reshape(groups, -1), np.cumsum([keys, keys, width]), 1)
    order = np.concatenate([part.flatten() for part in rows])
    qkv, z = np.split(values[order], [-groups * width])
    parts = {name.replace("qkvz", "qkv"): qkv, name.replace("qkvz", "z"): z}
    return parts, lambda *both: np.concatenate(both)[order.argsort()]


def _split_delta_net(name, values, config):
    """Value heads are dealt out among the key heads in turn. They are the last of a tensor's rows or columns."""
    heads = config["linear_num_value_heads"]
    width = 1 if re.search(r"_[ab]\.|A_log|dt_bias", name) else config["linear_value_head_dim"]
    axis = int("out_proj" in name)
    order = np.arange(values.shape[axis])
    if ".norm." not in name and config["model_type"] != "qwen3_next":
        dealt = order[-heads * width :].reshape(config["linear_num_key_heads"], -1, width).swapaxes(0, 1)
        order[-heads * width :] = dealt.flatten()
    stored = values.take(order, axis).squeeze()
    is_decay = name.endswith("A_log")
    return (
        {name.replace("dt_bias", "dt_proj.bias"): -np.exp(stored) if is_decay else stored},
        lambda read: (np.log(-read) if is_decay else read).take(order.argsort(), axis).reshape(values.shape),
    )


def _split(name, values, config):
    """The tensors that the converter makes of one, and a function that joins them again."""
    if "in_proj_qkvz" in name and not config.get("whole_qkvz"):
        return _split_qkvz(name, values, config)
    if ".linear_attn." in name:
        return _split_delta_net(name, values, config)
    if "kv_b_proj" in name and not config.get("whole_kv_b"):
        keys, rest = np.split(
            values.reshape(config["num_attention_heads"], -1, values.shape[1]), [config["qk_nope_head_dim"]], 1
        )
        parts = {name.replace("kv_b", "k_b"): keys.swapaxes(1, 2), name.replace("kv_b", "v_b"): rest}
        return parts, lambda keys, rest: np.concatenate([keys.swapaxes(1, 2), rest], 1).reshape(values.shape)
    if config["model_type"] == "gpt_oss" and ".experts." in name:
        ending, turn = (
            (".bias", np.asarray) if name.endswith("bias") else (".weight", lambda stack: stack.swapaxes(1, 2))
        )
        name = name.removesuffix("_bias") + ending
        if "down" in name:
            return {name: turn(values)}, turn
        halves = {name.replace("gate_up", "gate"): values[..., ::2], name.replace("gate_up", "up"): values[..., 1::2]}
        return (
            {key: turn(half) for key, half in halves.items()},
            lambda *both: np.stack([turn(half) for half in both], -1).reshape(values.shape),
        )
    name = name.replace("e_score_correction_bias", "e_score_correction.bias").replace("sinks", "sinks.weight")
    there, back = _layout(_ARCHITECTURES.get(config["model_type"], config["model_type"]), name, config["head_dim"])
    return {name: there(values)}, back


def _swap_rows(values, *head_shape):
    return values.reshape(-1, *head_shape, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def _read_config(folder):
    """Under Llama's names."""
    config = json.loads((folder / "config.json").read_text())
    config |= {theirs: config[own] for own, theirs in _GPT2_KEYS.items() if own in config}
    if set(config.get("layer_types", ())) == {"full_attention"}:
        config["sliding_window"] = None
    heads = config["num_attention_heads"]
    return {"head_dim": config["hidden_size"] // heads, "num_key_value_heads": heads} | config


def _layout(family, name, head_dim):
    """How the converter rearranges a tensor, and the way back."""
    if family == "llama" and ("q_proj" in name or "k_proj" in name):
        return lambda rows: _swap_rows(rows, 2, head_dim // 2), lambda rows: _swap_rows(rows, head_dim // 2, 2)
    if "query_key_value" in name:
        return (
            lambda rows: np.concatenate(rows.reshape(-1, 3, head_dim, *rows.shape[1:]).swapaxes(0, 1)).reshape(
                rows.shape
            ),
            lambda rows: np.stack(
                [kind.reshape(-1, head_dim, *rows.shape[1:]) for kind in np.split(rows, 3)], 1
            ).reshape(rows.shape),
        )
    if family == "gpt2" and ".c_" in name:
        return lambda matrix: matrix.T.copy(), np.transpose
    shift = 1 if family.startswith(("gemma", "qwen35", "qwen3next")) and name.endswith("norm.weight") else 0
    return lambda values: values + shift, lambda values: values - shift


def _fuse(tensors):
    for gate in [name for name in tensors if "gate_exps." in name]:
        (gates, kind), (values, _) = tensors.pop(gate), tensors.pop(gate.replace("gate", "up"))
        tensors[gate.replace("gate", "gate_up")] = np.concatenate([gates, values], 1), kind
    for query in [name for name in tensors if "attn_q." in name]:
        parts, kinds = zip(*(tensors.pop(query.replace("_q.", f"_{part}.")) for part in "qkv"), strict=True)
        tensors[query.replace("_q.", "_qkv.")] = np.concatenate(parts), kinds[0]


def _describe_rope(writer, config):
    rope = config["rope_parameters"].get("full_attention", config["rope_parameters"])
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(config["head_dim"] * rope.get("partial_rotary_factor", 1)))
    if "original_max_position_embeddings" in rope:
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_bool(f"{writer.arch}.rope.scaling.yarn_truncate", rope.get("truncate", True))
        if amplitude := rope.get("attention_factor") or rope.get("attn_factor"):
            writer.add_rope_scaling_yarn_attn_factor(amplitude)
        if "mscale_all_dim" in rope:
            writer.add_rope_scaling_yarn_log_mul(0.1 * rope["mscale_all_dim"])
    for length in ("long", "short") if "long_factor" in rope else ():
        writer.add_tensor(f"rope_factors_{length}.weight", np.array(rope[f"{length}_factor"], np.float32))


def _describe_deepseek(writer, config):
    """With `whole_kv_b`, as the converter did before it split that matrix."""
    widths = config["qk_nope_head_dim"] + config["qk_rope_head_dim"], config["v_head_dim"]
    if not config.get("whole_kv_b"):
        writer.add_key_length_mla(widths[0])
        writer.add_value_length_mla(widths[1])
        widths = config["kv_lora_rank"] + config["qk_rope_head_dim"], config["kv_lora_rank"]
    writer.add_key_length(widths[0])
    writer.add_value_length(widths[1])
    for key, add in {
        "q_lora_rank": writer.add_q_lora_rank,
        "kv_lora_rank": writer.add_kv_lora_rank,
        "first_k_dense_replace": writer.add_leading_dense_block_count,
        "n_routed_experts": writer.add_expert_count,
        "n_shared_experts": writer.add_expert_shared_count,
        "n_group": writer.add_expert_group_count,
        "topk_group": writer.add_expert_group_used_count,
        "routed_scaling_factor": writer.add_expert_weights_scale,
        "norm_topk_prob": writer.add_expert_weights_norm,
    }.items():
        if config.get(key):
            add(config[key])


def _describe(writer, config, folder):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    if "kv_lora_rank" in config:
        _describe_deepseek(writer, config)
    else:
        writer.add_key_length(config["head_dim"])
    if "rope_parameters" in config:
        _describe_rope(writer, config)
    if "use_parallel_residual" in config:
        writer.add_parallel_residual(config["use_parallel_residual"])
    for key, add in {
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "layer_norm_eps": writer.add_layer_norm_eps,
        "sliding_window": writer.add_sliding_window,
        "attn_logit_softcapping": writer.add_attn_logit_softcapping,
        "final_logit_softcapping": writer.add_final_logit_softcapping,
        "num_local_experts": writer.add_expert_count,
        "num_experts": writer.add_expert_count,
        "shared_expert_intermediate_size": writer.add_expert_shared_feed_forward_length,
        "num_experts_per_tok": writer.add_expert_used_count,
        "moe_intermediate_size": writer.add_expert_feed_forward_length,
        "linear_conv_kernel_dim": writer.add_ssm_conv_kernel,
        "linear_key_head_dim": writer.add_ssm_state_size,
        "linear_num_key_heads": writer.add_ssm_group_count,
        "linear_num_value_heads": writer.add_ssm_time_step_rank,
        "linear_value_head_dim": lambda size: writer.add_ssm_inner_size(size * config["linear_num_value_heads"]),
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


def save_gguf(folder, path, types, amend=None, experts_apart=False, fused=False, **options):
    """Converts a model's folder as llama.cpp does, and returns the weights that the file stands for. A matrix gets the
    type of the last key in `types` that its name contains. Older versions left `experts_apart`, and newer ones can make
    projections `fused`."""
    config = _read_config(folder)
    family = _ARCHITECTURES.get(config["model_type"], config["model_type"])
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(path, family, **options)
    _describe(writer, config, folder)
    rng = np.random.default_rng(0)
    weights, stacks = {}, {}
    for name, tensor in sorted(load_file(folder / "model.safetensors").items()):
        parts, join = _split(name, tensor.numpy(), config)
        dequantized = []
        for theirs, values in parts.items():
            own = names.get_name(re.sub(r"experts\.\d+", "experts", theirs), try_suffixes=(".weight", ".bias"))
            is_matrix = values.ndim > 1 and not re.search("gate_inp|conv1d", own) and own.endswith("weight")
            kind = [kind for part, kind in types.items() if part in own][-1] if is_matrix else Type.F32
            stored = _quantize(np.ascontiguousarray(values), kind, rng)
            if experts_apart and "_exps" in own:
                own = own.replace("_exps", re.search(r"experts(\.\d+)", name)[1])
            stacks.setdefault((own, kind), []).append(stored)
            dequantized.append(_dequantize(stored, kind))
        weights[name] = torch.tensor(join(*dequantized))
    tensors = {own: (np.stack(stack) if len(stack) > 1 else stack[0], kind) for (own, kind), stack in stacks.items()}
    if fused:
        _fuse(tensors)
    for own, (stored, kind) in tensors.items():
        writer.add_tensor(own, stored, raw_dtype=kind)
    if amend:
        amend(writer)
    finish(writer)
    return weights
