"""NVFP4, MXFP4 and bitsandbytes' files load to the weights that their makers dequantize, or are refused."""

import json

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file, save_file
from support import float4, quantized
from support.gguf_files import save_gguf
from support.models import edit_config, tiny_model

from checkpoint import probe

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("source"), **quantized.SHAPE, num_hidden_layers=1)


def assert_near(result, weights, tolerance=0.0):
    """`tolerance` is a share of a matrix's largest weight. Dividing by a scale rounds unlike multiplying."""
    assert result.tensors.keys() == weights.keys()
    for name, expected in weights.items():
        values = torch.frombuffer(bytearray(result.tensors[name][2]), dtype=torch.float32).view(expected.shape)
        torch.testing.assert_close(values, expected, rtol=3e-7, atol=tolerance * float(expected.abs().max()))


@pytest.mark.parametrize("form", float4.FORMATS)
def test_formats(source, tmp_path, form):
    weights = quantized.save_quantized(source, tmp_path / "model", float4.FORMATS[form])
    is_rounded = form.startswith(("nf4", "fp4"))
    assert_near(probe.load(tmp_path / "model", quantized="yes"), weights, 2**-15 if is_rounded else 0)


def test_settings_outside_the_quantization_config(source, tmp_path):
    model = tmp_path / "modelopt"
    weights = quantized.save_quantized(source, model, float4.model_optimizer)
    edit_config(model, remove=["quantization_config"])
    settings = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "group_size": 16, "exclude_modules": ["lm_head"]}
    (model / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
    assert_near(probe.load(model, quantized="yes"), weights)
    model = tmp_path / "deepseek"
    weights = quantized.save_quantized(source, model, float4.deepseek_v4)
    edit_config(model, quantization_config={"quant_method": "fp8", "fmt": "float8_e4m3fn"}, expert_dtype="fp4")
    assert_near(probe.load(model, quantized="yes"), weights)


def test_global_scales_in_gguf(tmp_path):
    sizes = {"moe_intermediate_size": 64, "num_local_experts": 2, "num_hidden_layers": 1}
    source = tiny_model(tmp_path, "qwen3_moe", **quantized.SHAPE, **sizes)

    def add_scales(writer):
        writer.add_tensor("blk.0.attn_q.scale", np.float32([0.3]))
        writer.add_tensor("blk.0.attn_q.input_scale", np.float32([7]))
        writer.add_tensor("blk.0.ffn_up_exps.scale", np.float32([0.7, 1.9]))

    weights = save_gguf(source, tmp_path / "model.gguf", {"": Type.NVFP4}, add_scales)
    for module, scale in {"self_attn.q": 0.3, "mlp.experts.0.up": 0.7, "mlp.experts.1.up": 1.9}.items():
        weights[f"model.layers.0.{module}_proj.weight"] *= scale
    assert_near(probe.load(tmp_path / "model.gguf"), weights)


@pytest.mark.parametrize("form", ["nvfp4", "nvfp4-modelopt", "mxfp4", "nf4-double"])
def test_tensors_that_do_not_fit_together(source, tmp_path, form):
    quantized.save_quantized(source, tmp_path / "model", float4.FORMATS[form])
    path = tmp_path / "model/model.safetensors"
    sound = {name: tensor.clone() for name, tensor in load_file(path).items()}
    for name in [name for name in sound if "down_proj" in name and "input_" not in name]:
        save_file(sound | {name: torch.atleast_1d(sound[name])[:-1]}, path)
        assert "down_proj" in probe.refusal(path.parent, quantized="yes"), name


def test_scales_that_are_no_numbers(source, tmp_path):
    quantized.save_quantized(source, tmp_path / "model", float4.nvfp4)
    path = tmp_path / "model/model.safetensors"
    sound = {name: tensor.clone() for name, tensor in load_file(path).items()}
    for ending, value in [("scale", torch.nan), ("scale", -1.0), ("global_scale", 0.0)]:
        name = f"model.layers.0.mlp.up_proj.weight_{ending}"
        save_file(sound | {name: torch.full(sound[name].shape, value).to(sound[name].dtype)}, path)
        assert name in probe.refusal(path.parent, quantized="yes")
