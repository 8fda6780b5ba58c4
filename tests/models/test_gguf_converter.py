"""What llama.cpp's own converter makes of each family answers as Transformers does. OUTRIDER_TEST_LLAMA_CPP names a
folder with its `conversion` and `gguf-py`, and without it these are skipped."""

import json
import os
import subprocess
import sys

import pytest
import torch
from speculation.draft_probe import check_logits, lucky, replies
from support.adapters import module_flags, save_adapter
from support.deepseek_v4_files import save_as_published
from support.models import FULL, LINEAR, edit_config, load_reference, reference_scores, tiny_model
from support.native_heads import Mtp, QwenMtp
from support.quantized import save_dequantized, save_quantized
from support.replies import prompt_scores, random_tokens
from support.server import Server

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
    config = json.loads((folder / "config.json").read_text())
    converter = conversion.get_model_class(config["architectures"][0])
    converter.no_mtp = folder.name != "target"
    converter.set_vocab = lambda self: self.gguf_writer.add_tokenizer_model("none")
    if folder.name == "deepseek_v4":  # Published files name a predicting layer that they lack.
        def describe(self, own=converter.set_gguf_parameters):
            own(self)
            self.gguf_writer.add_nextn_predict_layers(1)
        converter.set_gguf_parameters = describe
    try:
        kind = gguf.LlamaFileType.GUESSED if folder.name.endswith("fp8") else gguf.LlamaFileType.ALL_F32
        own = config if "qwen4" in folder.name else None  # Transformers would rename its layers.
        converter(folder, kind, folder.with_suffix(".gguf"), hparams=own).write()
    except Exception as error:
        print(folder.name, repr(error))
"""
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 16}
SCALED = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}
GRANITE = {"mamba_d_head": 36, "hidden_size": 72}
DENSE = {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 100}
ATTENDING = {"layer_types": [FULL, FULL], "position_embedding_type": "rope"}
# Files cannot say some of what the usual small models have. A name is a family's, and then anything after a hyphen.
MODELS = {
    "deepseek_v2": {"topk_method": "group_limited_greedy", "rope_parameters": SCALED},
    "deepseek_v3": {},
    "deepseek_v32": {},
    "gemma4_text": {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "glm4": {},
    "glm4_moe": {},
    "glm4_moe_lite": {},
    "glm_moe_dsa": {},
    "gpt_oss": {},
    "granitemoehybrid": GRANITE,
    "granitemoehybrid-dense": GRANITE | DENSE,
    "granitemoehybrid-attending": GRANITE | ATTENDING,
    "granitemoehybrid-dense-attending": GRANITE | DENSE | ATTENDING,
    "lfm2": {"conv_bias": False},
    "lfm2_moe": {},
    "lfm3": {},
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
    "qwen4_exp_text": {"ple_layer_ids": [3], "output_gate_type": "sigmoid"},
    "smollm3": {"num_hidden_layers": 4, "no_rope_layer_interval": 4},
}

# The converter keeps their codes, and writes each scale as a tensor.
IN_FP8 = ["llama", "qwen3_moe", "qwen3_5_text"]
# It cuts these modules in two.
CUT_MODULES = {
    "granitemoehybrid": ["shared_mlp.input_linear"],
    "qwen3_next": ["in_proj_qkvz", "in_proj_ba"],
    "qwen4_exp_text": ["index_qk_proj", "block_inject_weight"],
}
# The names in published configs, which are the only ones that it knows.
LAYER_TYPES = {
    "granitemoehybrid": {LINEAR: "mamba", FULL: "attention"},
    "qwen4_exp_text": {"indexed_attention": FULL},
}
LONG_YARN = YARN | {"original_max_position_embeddings": 64}
V4 = {"hidden_size": 96, "moe_intermediate_size": 64, "compress_rates": None, "rope_scaling": LONG_YARN}
V4 |= {"mlp_layer_types": ["hash_moe", "moe", "moe"]}

pytestmark = [pytest.mark.skipif(not LLAMA_CPP, reason="there is no llama.cpp"), pytest.mark.filterwarnings("ignore")]


def save_family(root, name):
    family = name.partition("-")[0]
    folder = tiny_model(root / name, family, **MODELS[name])
    if published := LAYER_TYPES.get(family):
        types = json.loads((folder / "config.json").read_text())["layer_types"]
        edit_config(folder, layer_types=[published.get(kind, kind) for kind in types])
    return folder


def save_in_fp8(root, family):
    source = tiny_model(root / f"{family}-source", family)
    weights = save_quantized(source, root / f"{family}-fp8", "fp8-modelopt")
    save_dequantized(source, root / f"{family}-fp8-plain", weights)
    return root / f"{family}-fp8"


def save_deepseek_v4(root):
    folder = tiny_model(root / "deepseek_v4", "deepseek_v4", **V4)
    save_as_published(folder, root / "deepseek_v4-plain", in_fp8=False)
    published = {"compress_ratios": [0, 128, 4], "num_hash_layers": 1, "qk_rope_head_dim": 6, "rope_scaling": LONG_YARN}
    edit_config(folder, ["layer_types", "mlp_layer_types", "compress_rates", "rope_parameters"], **published)
    return folder


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Gives the file of a folder's name."""
    root = tmp_path_factory.mktemp("converted")
    folders = [*(save_family(root, name) for name in MODELS), *(save_in_fp8(root, family) for family in IN_FP8)]
    folders.append(save_deepseek_v4(root))
    result = subprocess.run([sys.executable, "-c", CONVERT, LLAMA_CPP, *folders], capture_output=True, text=True)

    def file_of(name):
        assert (root / f"{name}.gguf").exists(), result.stdout + result.stderr[-1000:]
        return root / f"{name}.gguf"

    return file_of


def scores(probe, model, tokens=TOKENS):
    answer = probe.ask(model, tokens)
    assert "error" not in answer, answer["error"]
    return torch.tensor(answer["scores"])


@pytest.mark.parametrize("name", MODELS)
def test_a_converted_family(converted, probe, name):
    file = converted(name)
    assert (scores(probe, file) - reference_scores(load_reference(file.with_suffix("")), TOKENS)).abs().max() < 0.002


@pytest.mark.parametrize("family", IN_FP8)
def test_fp8(converted, probe, family):
    file = converted(f"{family}-fp8")
    expected = reference_scores(load_reference(file.with_name(f"{file.stem}-plain")), TOKENS)
    assert (scores(probe, file) - expected).abs().max() < 0.02  # The converter rounds the tables to float16.


def test_deepseek_v4(converted, probe):
    """The converter takes only the authors' files, whose experts round their inputs."""
    file, tokens = converted("deepseek_v4"), random_tokens(140)
    own = scores(probe, file, tokens)
    assert (own - scores(probe, file.with_suffix(""), tokens)).abs().max() < 0.002
    plain = file.with_name("deepseek_v4-plain")
    expected = reference_scores(load_reference(plain), tokens)
    assert (scores(probe, plain, tokens) - expected).abs().max() < 0.002
    assert (own - expected).abs().median() < 0.05


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("family", CUT_MODULES)
def test_an_adapter_changes_a_module_that_was_cut_in_two(converted, family, ranks, tmp_path):
    file = converted(family)
    folder = file.with_suffix("")
    expected = reference_scores(
        save_adapter(folder, tmp_path, target_modules=CUT_MODULES[family], use_dora=True), TOKENS
    )
    flags = ["--tokenizer", folder, "--dtype", "float32", "--tensor-parallel-size", ranks]
    with Server(file, *flags, *module_flags({"adapter": tmp_path})) as server:
        assert (torch.tensor(prompt_scores(server, TOKENS)) - expected).abs().max() > 0.02
        assert (torch.tensor(prompt_scores(server, TOKENS, model="adapter")) - expected).abs().max() < 0.002


@pytest.mark.parametrize("family", ["qwen3_5_moe_text", "qwen3_next", "glm4_moe", "deepseek_v32"])
def test_the_models_own_head_drafts(family, tmp_path):
    head = (QwenMtp if "qwen" in family else Mtp)(tmp_path, family)
    edit_config(head.target.folder, mtp_num_hidden_layers=1, num_nextn_predict_layers=1)
    subprocess.run([sys.executable, "-c", CONVERT, LLAMA_CPP, head.target.folder], check=True)
    config = {"method": "mtp", "adaptive": False, "num_speculative_tokens": 3}
    options = {"speculative_config": config, "tokenizer": str(head.target.folder)}
    check_logits(head, replies(tmp_path / "target.gguf", None, [[lucky(head, TOKENS)]], **options)[0])
