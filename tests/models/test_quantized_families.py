"""Families whose quantized matrices are cut up or rearranged as they load."""

import pytest
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.torch import save_file
from support import float4, gguf_files, quantized
from support.adapters import module_flags, save_adapter
from support.gpu import SMALL_CACHE, emulated
from support.models import edit_config, load_reference, reference_scores, tiny_model
from support.replies import prompt_scores, random_tokens
from support.server import Server

TOKENS = random_tokens(48)
RECURRENT_MIXTURE_ERROR = 0.12  # As for int8 in test_every_family.py: a state carries each rounding on.
PLACES = {"cpu": [], "ranks": ["--tensor-parallel-size", 3], "cuda": ["--device", "cuda", *SMALL_CACHE]}


def assert_close_everywhere(model, plain, record_property, on_cpu=0.06):
    """Inputs are rounded to 8 bits, which now and then sends a token to another expert. Hence the median."""
    expected = reference_scores(load_reference(plain), TOKENS)
    for place, flags in PLACES.items():
        env = emulated() if place == "cuda" else None
        with Server(model, "--dtype", "float32", "--max-model-len", 64, *flags, env=env) as server:
            error = (torch.tensor(prompt_scores(server, TOKENS)) - expected).abs().median()
        record_property(place, float(error))
        assert error < (0.06 if place == "cuda" else on_cpu), place


@pytest.mark.parametrize(
    ("family", "form", "config"),
    [("phi3", "gptq-desc-act", {}), ("qwen3_moe", "gptq-desc-act", {"moe_intermediate_size": 128})],
)
def test_other_tools_formats(family, form, config, tmp_path, record_property):
    source = tiny_model(tmp_path / "source", family, **quantized.SHAPE, **config)
    weights = quantized.save_quantized(source, tmp_path / "model", form)
    plain = quantized.save_dequantized(source, tmp_path / "plain", weights)
    assert_close_everywhere(tmp_path / "model", plain, record_property)


def test_nvfp4_experts(tmp_path, record_property):
    source = tiny_model(tmp_path / "source", "qwen3_moe", **quantized.SHAPE, moe_intermediate_size=80)
    weights = quantized.save_quantized(source, tmp_path / "model", float4.mixed_precision)
    plain = quantized.save_dequantized(source, tmp_path / "plain", weights)
    assert_close_everywhere(tmp_path / "model", plain, record_property)


def test_experts_of_few_bits(tmp_path, record_property):
    source = tiny_model(
        tmp_path / "source", "qwen3_moe", **gguf_files.SHAPE, moe_intermediate_size=256, num_hidden_layers=1
    )
    weights = gguf_files.save_gguf(
        source, tmp_path / "model.gguf", {"": Type.IQ4_NL, "_exps": Type.Q3_K, "down_exps": Type.IQ3_S}
    )
    plain = quantized.save_dequantized(source, tmp_path / "plain", weights)
    assert_close_everywhere(tmp_path / "model.gguf", plain, record_property)


def test_mxfp4(tmp_path, record_property):
    model = tiny_model(tmp_path / "model", "gpt_oss", **quantized.SHAPE)
    tensors, weights = quantized.random_mxfp4(model, with_zero_rows=True)
    plain = quantized.save_dequantized(model, tmp_path / "plain", weights)
    save_file(tensors, model / "model.safetensors")
    edit_config(model, quantization_config={"quant_method": "mxfp4"})
    assert_close_everywhere(model, plain, record_property)


def test_qwen3_5_from_gguf(tmp_path, record_property):
    """Its heads lie in another order, in out_proj's inputs too, and the layer of its draft head is left out."""

    def add_draft_layer(writer):
        del writer.kv_data[0]["qwen35.block_count"]
        writer.add_block_count(4)
        writer.add_nextn_predict_layers(1)
        writer.add_tensor("blk.3.nextn.enorm.weight", torch.ones(128).numpy())

    source = tiny_model(tmp_path / "source", "qwen3_5_text", **quantized.SHAPE, linear_value_head_dim=16)
    weights = gguf_files.save_gguf(source, tmp_path / "model.gguf", {"": Type.Q8_0}, add_draft_layer)
    plain = quantized.save_dequantized(source, tmp_path / "plain", weights)
    assert_close_everywhere(tmp_path / "model.gguf", plain, record_property)


def qwen3_next_from_gguf(folder, **config):
    """The file, and its weights as Transformers holds them."""
    sizes = {"linear_value_head_dim": 16, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
    source = tiny_model(folder / "source", "qwen3_next", **quantized.SHAPE, **sizes, **config)
    weights = gguf_files.save_gguf(source, folder / "model.gguf", {"": Type.Q8_0, "attn_gate": Type.Q4_0})
    return folder / "model.gguf", quantized.save_dequantized(source, folder / "plain", weights)


def test_a_module_in_two_parts_of_different_types(tmp_path, record_property):
    assert_close_everywhere(*qwen3_next_from_gguf(tmp_path), record_property, on_cpu=RECURRENT_MIXTURE_ERROR)


@pytest.mark.parametrize("whole", [False, True])
def test_an_adapter_on_qwen3_next_from_gguf(whole, tmp_path):
    model, plain = qwen3_next_from_gguf(tmp_path, whole_qkvz=whole)
    adapted = save_adapter(plain, tmp_path / "adapter", target_modules=["in_proj_qkvz", "in_proj_ba"], use_dora=True)
    expected = reference_scores(adapted, TOKENS)
    with Server(model, "--dtype", "float32", *module_flags({"adapter": tmp_path / "adapter"})) as server:
        assert (torch.tensor(prompt_scores(server, TOKENS)) - expected).abs().median() > 0.2
        assert (
            torch.tensor(prompt_scores(server, TOKENS, model="adapter")) - expected
        ).abs().median() < RECURRENT_MIXTURE_ERROR
