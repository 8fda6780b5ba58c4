"""Checkpoints with towers for images or sound, of which the text is served."""

import copy

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.gpu import SMALL_CACHE, emulated
from support.models import (
    DECODER,
    DEFAULTS,
    MULTIMODAL,
    TOKENS,
    auto_class,
    edit_config,
    randomize,
    reference_scores,
    save_byte_tokenizer,
)
from support.replies import prompt_scores, random_tokens
from support.server import Server

pytestmark = pytest.mark.filterwarnings("ignore")

PROMPT = [token for token in random_tokens(50) if token != 10]  # That is Mistral's image token.
MROPE = {"rope_type": "default", "rope_theta": 5e3, "mrope_section": [4, 3, 3], "mrope_interleaved": True}
TEXTS = DEFAULTS | {
    "qwen4_moe_text": DEFAULTS["qwen4_exp_text"],
    "qwen3_vl_text": DECODER | {"head_dim": 20, "rope_parameters": MROPE},
    "qwen3_vl_moe_text": DEFAULTS["qwen3_moe"] | {"rope_parameters": MROPE},
}


def save_multimodal(folder, family, inner=None, **save):
    usual, towers = MULTIMODAL[family]
    text = TEXTS[inner or usual] | {"model_type": inner or usual, "vocab_size": TOKENS, "eos_token_id": 256}
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(towers | {"text_config": text}))
    torch.manual_seed(0)
    model = randomize(auto_class(config).from_config(config)).eval()
    model.save_pretrained(folder, **save)
    return model


def edit_tensors(folder, edit):
    save_file(edit(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def assert_matches(probe, folder, reference):
    answer = probe.ask(folder, PROMPT)
    assert "scores" in answer, answer
    assert (torch.tensor(answer["scores"]) - reference_scores(reference, PROMPT)).abs().max() < 0.002


@pytest.mark.parametrize("as_published", [True, False])
@pytest.mark.parametrize(("family", "inner"), [*((family, None) for family in MULTIMODAL), ("mistral3", "mistral")])
def test_text_matches_under_either_names(family, inner, as_published, probe, tmp_path):
    assert_matches(probe, tmp_path, save_multimodal(tmp_path, family, inner, save_original_format=as_published))


@pytest.mark.parametrize("family", ["kimi_k25", "mistral3", "qwen3_vl", "qwen3_vl_moe"])
def test_on_an_emulated_gpu(family, tmp_path):
    expected = reference_scores(save_multimodal(tmp_path, family), PROMPT)
    save_byte_tokenizer(tmp_path)
    flags = ["--dtype", "float32", *SMALL_CACHE, "--max-model-len", 128, "--device", "cuda"]
    with Server(tmp_path, *flags, env=emulated()) as server:
        assert (torch.tensor(prompt_scores(server, PROMPT)) - expected).abs().max() < 0.002


def test_kimi_as_its_authors_name_it(probe, tmp_path):
    reference = save_multimodal(tmp_path, "kimi_k25")
    text = reference.config.text_config.to_dict() | {
        "model_type": "kimi_k2",
        "architectures": ["DeepseekV3ForCausalLM"],
    }
    edit_config(tmp_path, architectures=["KimiK25ForConditionalGeneration"], text_config=text)
    edit_tensors(tmp_path, lambda old: {name.replace("model.blocks.", "model.layers."): old[name] for name in old})
    assert "language_model.model.layers.1.mlp.experts.0.up_proj.weight" in load_file(tmp_path / "model.safetensors")
    assert_matches(probe, tmp_path, reference)


def test_qwen3_vl_experts_as_published(probe, tmp_path):
    def transposed(tensors):
        return {name: one.mT.contiguous() if ".experts." in name else one for name, one in tensors.items()}

    reference = save_multimodal(tmp_path, "qwen3_vl_moe", save_original_format=False)
    edit_tensors(tmp_path, transposed)
    assert_matches(probe, tmp_path, reference)


def test_gemma4_with_the_unused_keys_and_values_of_shared_layers(probe, tmp_path):
    def with_unused(tensors):
        spare = [name for name in tensors if "layers.2.self_attn." in name and name.split(".")[-2][0] in "kv"]
        assert len(spare) == 3
        return tensors | {name.replace("layers.2.", "layers.3."): tensors[name].clone() for name in spare}

    reference = save_multimodal(tmp_path, "gemma4")
    edit_tensors(tmp_path, with_unused)
    assert_matches(probe, tmp_path, reference)


def test_an_unknown_text_model_is_refused_by_name(probe, tmp_path):
    save_multimodal(tmp_path, "mistral3")
    edit_config(tmp_path, text_config={"model_type": "mistral4"})
    assert "with the text model_type mistral4" in probe.ask(tmp_path)["error"]
