"""Small random models, saved by Transformers itself, and Transformers' answers for any model."""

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
DEFAULTS = {
    "llama": DECODER,
    "mistral": DECODER | {"sliding_window": 21},
    "qwen2": DECODER,
    "qwen3": DECODER | {"head_dim": 20},
    "gpt2": {"n_embd": 72, "n_layer": 2, "n_head": 3, "n_positions": 1024},
    "gemma2": GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0},
    "gemma3_text": GEMMA | {"num_hidden_layers": 3, "sliding_window_pattern": 2},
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
    neutral_gain = 0 if model.config.model_type.startswith("gemma") else 1
    for name, weight in model.named_parameters():
        if name.endswith("gate_up_proj_bias"):
            weight.normal_(0, 3)  # Reaches the limits of gpt-oss's activation.
        elif weight.dim() >= 2:
            weight.normal_(0, 1.5 / min(weight.shape[-2:]) ** 0.5)
        else:
            weight.normal_(0 if name.endswith("bias") else neutral_gain, 0.2)
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(0, 0.2)
        elif name.endswith("tid2eid"):
            buffer.random_(model.config.n_routed_experts)
    return model


def tiny_model(folder, family="llama", seed=0, **config):
    folder = Path(folder)
    settings = {"vocab_size": TOKENS, "bos_token_id": None, "eos_token_id": END} | DEFAULTS[family] | config
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **settings))
    randomize(model).save_pretrained(folder)
    save_byte_tokenizer(folder)
    return folder


def edit_config(folder, remove=(), **changes):
    path = Path(folder) / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if key not in remove}))


def load_reference(model):
    reference = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).eval()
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
