import tempfile
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

SOURCES = ["checkpoint/gguf/*.cpp", "text/tokenizer/read_gguf.cpp"]
WORDS = []
# The architecture, the embedding's type, the pre-tokenizer (None is SentencePiece), and further tensors' shapes.
MODELS = [
    ("llama", Type.Q4_0, "llama-bpe", {"blk.0.attn_q.weight": (8, 2), "rope_freqs.weight": (2,)}),
    ("llama", Type.Q5_1, "tekken", {"blk.0.ffn_up_exps.weight": (2, 2, 2)}),
    ("qwen2", Type.Q4_K, "qwen2", {"blk.0.attn_qkv.weight": (24, 1)}),
    ("qwen3moe", Type.Q8_0, "smollm", {"blk.0.ffn_down_exps.weight": (2, 2, 2)}),
    ("gemma2", Type.Q6_K, None, {"blk.0.ffn_norm.weight": (4,)}),
    ("gemma3", Type.Q5_K, None, {}),
    ("phi3", Type.F16, None, {"rope_factors_long.weight": (2,), "rope_factors_short.weight": (2,)}),
    ("gpt2", Type.Q4_1, "gpt-2", {"blk.0.attn_qkv.weight": (6, 2)}),
    ("gptneox", Type.Q5_0, "gpt-2", {"blk.0.attn_qkv.bias": (24,)}),
]


def describe_model(writer):
    writer.add_context_length(64)
    writer.add_embedding_length(8)
    writer.add_feed_forward_length(8)
    writer.add_block_count(1)
    writer.add_head_count(2)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(4)
    writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    writer.add_rope_scaling_factor(2.0)
    writer.add_rope_scaling_orig_ctx_len(32)


def describe_tokenizer(writer, splitting):
    writer.add_tokenizer_model("gpt2" if splitting else "llama")
    writer.add_token_list(["<unk>", "<s>", "<|end|>", "<0x0A>", "a", "b", "ab", "Ġ" if splitting else "▁"])
    writer.add_token_types([2, 3, 4, 6, 1, 1, 1, 1])
    if splitting:
        writer.add_tokenizer_pre(splitting)
        writer.add_token_merges(["a b"])
    else:
        writer.add_token_scores([-float(index) for index in range(8)])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template("{{ bos_token }}")


def write(path, architecture, kind, splitting, shapes):
    writer = gguf.GGUFWriter(path, architecture)
    describe_model(writer)
    describe_tokenizer(writer, splitting)
    if any("_exps" in name for name in shapes):
        writer.add_expert_count(2)
        writer.add_expert_used_count(1)
    writer.add_tensor("token_embd.weight", np.ones((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), raw_dtype=kind)
    for name, shape in shapes.items():
        writer.add_tensor(name, np.ones(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def seeds():
    for model in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, "model.gguf"), *model)
            yield Path(folder, "model.gguf").read_bytes()
