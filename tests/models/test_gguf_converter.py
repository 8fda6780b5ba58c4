"""What llama.cpp's own converter makes of each family answers as Transformers does. OUTRIDER_TEST_LLAMA_CPP names a
folder with its `conversion` and `gguf-py`, and without it these are skipped."""

import json
import os
import subprocess
import sys

import pytest
import torch
from support.models import load_reference, reference_scores, tiny_model
from support.replies import random_tokens

LLAMA_CPP = os.environ.get("OUTRIDER_TEST_LLAMA_CPP")
TOKENS = random_tokens(40)
# It knows only published tokenizers, and its `gguf` may be newer than ours.
CONVERT = """
import json, sys
from pathlib import Path
sys.path[:0] = [sys.argv[1], sys.argv[1] + "/gguf-py"]
import conversion, gguf
conversion.TextModel.get_vocab_base_pre = lambda self, tokenizer: "gpt-2"
for folder in map(Path, sys.argv[2:]):
    converter = conversion.get_model_class(json.loads((folder / "config.json").read_text())["architectures"][0])
    converter.no_mtp = True
    converter.set_vocab = lambda self: self.gguf_writer.add_tokenizer_model("none")
    try:
        converter(folder, gguf.LlamaFileType.ALL_F32, folder.with_suffix(".gguf")).write()
    except Exception as error:
        print(folder.name, repr(error))
"""
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 16}
SCALED = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}
# Files cannot say some of what the usual small models have.
MODELS = {
    "deepseek_v2": {"topk_method": "group_limited_greedy", "rope_parameters": SCALED},
    "deepseek_v3": {},
    "gemma4_text": {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "glm4": {},
    "glm4_moe": {},
    "glm4_moe_lite": {},
    "gpt_oss": {},
    "lfm2": {"conv_bias": False},
    "lfm2_moe": {},
    "minimax_m2": {},
    "ministral3": {"head_dim": 12, "rope_parameters": SCALED | {"llama_4_scaling_beta": 0.3}},
    "nemotron_h": {
        "vocab_size": 264,
        "mamba_head_dim": 16,
        "layers_block_type": ["linear_attention", "full_attention", "moe"],
    },
    "olmo2": {},
    "olmo3": {},
    "qwen3_5_moe_text": {},
    "qwen3_5_text": {},
    "qwen3_next": {},
    "smollm3": {"num_hidden_layers": 4, "no_rope_layer_interval": 4},
}

pytestmark = [pytest.mark.skipif(not LLAMA_CPP, reason="there is no llama.cpp"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    root = tmp_path_factory.mktemp("converted")
    folders = [tiny_model(root / family, family, **json.loads(json.dumps(own))) for family, own in MODELS.items()]
    result = subprocess.run([sys.executable, "-c", CONVERT, LLAMA_CPP, *folders], capture_output=True, text=True)
    return root, result.stdout + result.stderr[-1000:]


@pytest.mark.parametrize("family", MODELS)
def test_a_converted_family(converted, probe, family):
    root, log = converted
    assert (root / f"{family}.gguf").exists(), log
    answer = probe.ask(root / f"{family}.gguf", TOKENS)
    assert "error" not in answer, answer["error"]
    expected = reference_scores(load_reference(root / family), TOKENS)
    assert (torch.tensor(answer["scores"]) - expected).abs().max() < 0.002
