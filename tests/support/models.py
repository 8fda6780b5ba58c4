"""Small random models, saved by Transformers itself, and Transformers' answers for any model."""

import copy
import json
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

transformers.logging.disable_progress_bar()

END = 256
TOKENS = 260
CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
# No size is a whole number of vectors, panels or blocks.
DECODER = {
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
GEMMA = DECODER | {"head_dim": 20, "query_pre_attn_scalar": 14, "sliding_window": 21}
MIXTURE = DECODER | {"num_local_experts": 5, "num_experts_per_tok": 2}
DEEPSEEK = DECODER | {
    "num_key_value_heads": 6,
    "q_lora_rank": 28,
    "kv_lora_rank": 40,
    "qk_nope_head_dim": 14,
    "qk_rope_head_dim": 6,
    "v_head_dim": 18,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 44,
    "n_routed_experts": 9,
    "n_group": 3,
    "topk_group": 2,
    "num_experts_per_tok": 3,
}
GLM = DECODER | {"head_dim": 20, "pad_token_id": None}
GLM_MIXTURE = GLM | {"moe_intermediate_size": 44, "n_routed_experts": 5, "num_experts_per_tok": 2}
# The last two layers share the caches of the two before them.
GEMMA4 = DECODER | {
    "num_hidden_layers": 5,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "sliding_attention", "full_attention"],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "head_dim": 20,
    "global_head_dim": 40,
    "sliding_window": 21,
    "final_logit_softcapping": 4.0,
    "vocab_size_per_layer_input": TOKENS,
    "hidden_size_per_layer_input": 10,
}
GEMMA4_MIXTURE = {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 44}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
MINISTRAL_ROPE = {"rope_type": "yarn", "factor": 64.0, "original_max_position_embeddings": 16}
LINEAR, FULL = "linear_attention", "full_attention"
DELTA_NET = DECODER | {
    "head_dim": 24,
    "num_hidden_layers": 3,
    "layer_types": [LINEAR, FULL, LINEAR],
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 14,
    "linear_value_head_dim": 10,
}
QWEN_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 44}
QWEN_EXPERTS |= {"shared_expert_intermediate_size": 30}
NEMOTRON = {key: value for key, value in DECODER.items() if key != "num_hidden_layers"} | {
    "layers_block_type": [LINEAR, "mlp", FULL, LINEAR, "moe"],
    "head_dim": 20,
    "mamba_num_heads": 8,
    "mamba_head_dim": 11,
    "n_groups": 4,
    "ssm_state_size": 18,
    "chunk_size": 16,
    "n_routed_experts": 5,
    "moe_intermediate_size": 44,
    "moe_shared_expert_intermediate_size": 30,
    "moe_latent_size": 28,
}
GRANITE = MIXTURE | {
    "layer_types": [LINEAR, FULL],
    "mamba_n_heads": 4,
    "mamba_d_state": 40,
    "mamba_chunk_size": 16,
    "shared_intermediate_size": 30,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.2,
    "logits_scaling": 1.5,
}
LFM = DECODER | {"num_hidden_layers": 3, "layer_types": ["conv", FULL, "conv"], "pad_token_id": None}
# With so many heads, no two tokens' scores are both zero. Transformers has no rule for ties.
INDEXER = {"index_topk": 11, "index_n_heads": 19, "index_head_dim": 10}
SPARSE, HEAVY = "compressed_sparse_attention", "heavily_compressed_attention"
DEEPSEEK_V4 = INDEXER | {
    "hidden_size": 72,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "max_position_embeddings": 1024,
    "head_dim": 22,
    "qk_rope_head_dim": 6,
    "q_lora_rank": 28,
    "o_groups": 2,
    "o_lora_rank": 26,
    "sliding_window": 9,
    "layer_types": ["sliding_attention", HEAVY, SPARSE],
    "compress_rates": {SPARSE: 4, HEAVY: 12},
    "index_topk": 5,
    "hc_mult": 3,
    "mlp_layer_types": ["hash_moe", "moe", "hash_moe"],
    "moe_intermediate_size": 44,
    "n_routed_experts": 7,
    "num_experts_per_tok": 3,
}
QWEN4 = DELTA_NET | {"hc_count": 3, "hc_lowrank": 14, "partial_rotary_factor": 0.25, "indexer_head_dim": 10}
QWEN4 |= {"indexer_n_heads": 19, "indexer_kv_heads": 1, "indexer_budget": 20, "indexer_compress_ratio": 4}
NGRAMS = {"ple_layer_ids": [1, 3], "ple_embed_dim": 36, "heads_per_ngram": 2, "ngram_vocab_size_base": 50}
RECURRENT = {
    "qwen3_next": DELTA_NET | QWEN_EXPERTS,
    "qwen3_5_text": DELTA_NET,
    "qwen3_5_moe_text": DELTA_NET | QWEN_EXPERTS,
    "nemotron_h": NEMOTRON,
    "granitemoehybrid": GRANITE,
    "lfm2": LFM | {"block_multiple_of": 7, "conv_bias": True},
    "lfm2_moe": LFM | {"num_dense_layers": 1, "num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 44},
    "lfm3": LFM | {"layer_types": ["sliding_attention", "conv", FULL], "head_dim": 20, "sliding_window": 21},
    "qwen4_text": QWEN4 | {"layer_types": [LINEAR, FULL, FULL], "output_gate_type": "sigmoid"},
    "qwen4_exp_text": QWEN4 | QWEN_EXPERTS | NGRAMS | {"split_ngram_parts": 4},
}
DEFAULTS = RECURRENT | {
    "llama": DECODER,
    "mistral": DECODER | {"sliding_window": 21},
    "qwen2": DECODER,
    "qwen3": DECODER | {"head_dim": 20},
    "gpt2": {"n_embd": 72, "n_layer": 2, "n_head": 3, "n_positions": 1024},
    "gemma2": GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0},
    "gemma3_text": GEMMA | {"num_hidden_layers": 3, "sliding_window_pattern": 2},
    "gemma4_text": GEMMA4 | GEMMA4_MIXTURE,
    "gemma4_unified_text": GEMMA4 | KEYS_AS_VALUES | {"num_kv_shared_layers": 0},
    "glm4": GLM,
    "glm4_moe": GLM_MIXTURE | {"use_qk_norm": True, "attention_bias": True, "routed_scaling_factor": 1.5},
    "glm4_moe_lite": DEEPSEEK,
    "minimax_m2": MIXTURE | {"head_dim": 20, "rotary_dim": 10},
    "ministral3": GLM | {"rope_parameters": MINISTRAL_ROPE | {"rope_theta": 1e4, "llama_4_scaling_beta": 0.3}},
    "olmo2": DECODER,
    "olmo3": DECODER | {"sliding_window": 21, "layer_types": ["sliding_attention", "full_attention"]},
    "smollm3": DECODER | {"pad_token_id": None, "no_rope_layer_interval": 2},
    "phi3": DECODER | {"pad_token_id": None, "sliding_window": 21},
    "gpt_neox": DECODER | {"num_attention_heads": 3},
    "mixtral": MIXTURE,
    "qwen3_moe": MIXTURE | {"head_dim": 20, "moe_intermediate_size": 44, "norm_topk_prob": True},
    "gpt_oss": MIXTURE | {"head_dim": 20, "sliding_window": 21, "max_position_embeddings": 131072},
    "deepseek_v2": DEEPSEEK | {"q_lora_rank": None},
    "deepseek_v3": DEEPSEEK,
    "deepseek_v32": DEEPSEEK | INDEXER,
    "glm_moe_dsa": DEEPSEEK | INDEXER | {"num_hidden_layers": 3, "indexer_types": ["full", "full", "shared"]},
    "deepseek_v4": DEEPSEEK_V4,
}


TOWER = {"hidden_size": 16, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2}
GEMMA4_TOWERS = {
    "vision_config": TOWER | {"num_key_value_heads": 2, "head_dim": 8, "patch_size": 2, "position_embedding_size": 4},
    "audio_config": TOWER | {"subsampling_conv_channels": [4, 4], "output_proj_dims": 8},
}
QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 4, "depth": 1, "num_heads": 2, "patch_size": 2}
QWEN_TOWER |= {"out_hidden_size": 8, "num_position_embeddings": 4, "deepstack_visual_indexes": [0]}
# For each multimodal family, the one inside it and the smallest towers.
MULTIMODAL = {
    "gemma3": ("gemma3_text", {"vision_config": TOWER | {"image_size": 16}, "mm_tokens_per_image": 1}),
    "gemma4": ("gemma4_text", GEMMA4_TOWERS),
    "gemma4_unified": (
        "gemma4_unified_text",
        {
            "vision_config": {"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8},
            "audio_config": {"audio_embed_dim": 8},
        },
    ),
    "kimi_k25": (
        "deepseek_v3",
        {"vision_config": TOWER | {"patch_size": 2, "pos_emb_height": 2}, "projection_hidden_size": 16},
    ),
    "mistral3": ("ministral3", {"vision_config": TOWER | {"patch_size": 2, "image_size": 8}}),
    "qwen3_5": ("qwen3_5_text", {"vision_config": QWEN_TOWER}),
    "qwen3_5_moe": ("qwen3_5_moe_text", {"vision_config": QWEN_TOWER}),
    "qwen4": ("qwen4_text", {"vision_config": QWEN_TOWER}),
    "qwen4_exp": ("qwen4_exp_text", {"vision_config": QWEN_TOWER}),
    "qwen4_moe": ("qwen4_moe_text", {"vision_config": QWEN_TOWER}),
    "qwen3_vl": ("qwen3_vl_text", {"vision_config": QWEN_TOWER}),
    "qwen3_vl_moe": ("qwen3_vl_moe_text", {"vision_config": QWEN_TOWER}),
}


def auto_class(config):
    is_multimodal = config.model_type in MULTIMODAL
    return transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM


def save_byte_tokenizer(folder, size=TOKENS):
    """A token for each byte, and then four special tokens, the first of which ends a reply."""
    vocab = {piece: index for index, piece in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    vocab |= {f"<filler{index}>": index for index in range(len(vocab), size - 4)}
    tokenizer = Tokenizer(models.BPE(vocab, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>", "<|start|>", "<|pad|>", "<|tool|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>", "chat_template": CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


@torch.no_grad()
def randomize(model):
    """Every weight, bias and norm becomes random, and large enough that leaving one out shows."""
    family = model.config.model_type
    neutral_gain = 0 if family.startswith(("gemma2", "gemma3", "qwen3_5", "qwen3_next", "qwen4")) else 1
    for name, weight in model.named_parameters():
        if name.endswith("gate_up_proj_bias"):
            weight.normal_(0, 3)  # Reaches the limits of gpt-oss's activation.
        elif family.startswith("gemma4") and name.endswith("k_norm.weight"):
            weight.normal_(0.25, 0.05)  # Nothing else scales its scores.
        elif name.endswith("router.scale"):
            weight.normal_(weight.numel() ** 0.5 / 4, 0.5)
        elif name.endswith("A_log"):
            weight.normal_(-2.5, 1)  # So that a recurrent state remembers for long.
        elif weight.dim() == 3 and weight.shape[1] == 1:
            weight.normal_(0, 0.5)  # A convolution.
        elif weight.dim() >= 2:
            weight.normal_(0, 1.5 / min(weight.shape[-2:]) ** 0.5)
        else:
            weight.normal_(0 if name.endswith("bias") else 1 if "attn.norm" in name else neutral_gain, 0.2)
    for name, buffer in model.named_buffers():
        if name.endswith(("e_score_correction_bias", "expert_bias")):
            buffer.normal_(0, 0.2)
        elif name.endswith("layer_scalar"):
            buffer.uniform_(0.5, 1.5)
        elif name.endswith("tid2eid"):
            buffer.random_(model.config.n_routed_experts)
    return model


def tiny_model(folder, family="llama", seed=0, **config):
    folder = Path(folder)
    settings = {"vocab_size": TOKENS, "bos_token_id": None, "eos_token_id": END} | DEFAULTS[family] | config
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **copy.deepcopy(settings))
    )
    randomize(model).save_pretrained(folder)
    save_byte_tokenizer(folder)
    return folder


def edit_config(folder, remove=(), **changes):
    path = Path(folder) / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if key not in remove}))


def load_reference(model):
    auto = auto_class(transformers.AutoConfig.from_pretrained(model))
    reference = auto.from_pretrained(model, dtype=torch.float32).eval()
    if getattr(reference.config, "attn_logit_softcapping", None):
        reference.set_attn_implementation("eager")  # The default one leaves the cap out.
    return reference


@torch.no_grad()
def reference_logits(model, tokens):
    return model(torch.tensor([tokens])).logits[0]


def reference_scores(model, tokens):
    """The log-probability of each token but the first."""
    logprobs = reference_logits(model, tokens)[:-1].log_softmax(-1)
    return logprobs.gather(1, torch.tensor(tokens[1:])[:, None])[:, 0]
