"""Writers of four-bit floats, for `save_quantized`. Their libraries make and dequantize the tensors."""

import functools

import torch
from support import quantized
from support.quantized import fp8


def _compressed(weight, preset, layout):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization import QuantizationConfig, dequantize, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = preset_name_to_scheme(preset, ["Linear"])
    whole = generate_gparam(*weight.aminmax()) if preset.startswith("NV") else None
    extremes = weight.view(len(weight), -1, scheme.weights.group_size).aminmax(dim=2)
    scale, _ = calculate_qparams(*extremes, scheme.weights, global_scale=whole)
    tensors = {"weight": weight, "weight_scale": scale} | ({} if whole is None else {"weight_global_scale": whole})
    stored = BaseCompressor.get_value_from_registry(layout).compress(tensors, scheme)
    # The compressor itself would round the weights to 16 bits.
    codes = unpack_fp4_from_uint8(stored["weight_packed"], *weight.shape, dtype=torch.float32)
    values = dequantize(codes, scale.float(), args=scheme.weights, global_scale=whole, dtype=torch.float32)
    config = QuantizationConfig(config_groups={"group_0": scheme}, format=layout, ignore=["lm_head"])
    return stored, values, config.model_dump(mode="json")


def nvfp4(weight, _name):
    stored, values, config = _compressed(weight, "NVFP4", "nvfp4-pack-quantized")
    return stored | {"input_global_scale": torch.ones(1)}, values, config


def mxfp4(weight, _name):
    return _compressed(weight, "MXFP4A16", "mxfp4-pack-quantized")


def nvfp4_among_integers(weight, name):
    (*floats, config), (*integers, other) = nvfp4(weight, name), quantized.FORMATS["w4a16"](weight, name)
    config["config_groups"]["group_1"] = other["config_groups"]["group_0"] | {"targets": ["re:.*self_attn.*"]}
    return *(integers if "self_attn" in name else floats), config | {"format": "mixed-precision"}


def model_optimizer(weight, name):
    """The same codes and scales under other names, with the global scale turned over."""
    stored, values, _ = nvfp4(weight, name)
    renamed = {"weight": stored["weight_packed"], "weight_scale": stored["weight_scale"]}
    renamed |= {"weight_scale_2": 1 / stored["weight_global_scale"][0], "input_scale": torch.tensor(1.0)}
    return renamed, values, {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head", "mtp*"]}


def mixed_precision(weight, name):
    stored, values, _ = (fp8 if "self_attn" in name else model_optimizer)(weight, name)
    layers = {"model.layers.0.self_attn.q_proj": {"quant_algo": "FP8"}}
    layers["model.layers.0.mlp"] = {"quant_algo": "W4A16_NVFP4", "group_size": 16}
    return stored, values, {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}


def deepseek_v4(weight, name):
    """FP8 and MXFP4, both with exponents under the name `scale`."""
    if "self_attn" in name:
        stored, _, _ = fp8(weight, name, weight.shape)
        codes, scale = stored["weight"], stored["weight_scale_inv"].to(torch.float8_e8m0fnu)
        values = codes.float() * scale.float()
    else:
        stored, values, _ = mxfp4(weight, name)
        codes, scale = stored["weight_packed"].view(torch.int8), stored["weight_scale"].view(torch.float8_e8m0fnu)
    return (
        {"weight": codes, "scale": scale},
        values,
        {"quant_method": "fp8", "scale_fmt": "ue8m0", "expert_dtype": "fp4"},
    )


def bitsandbytes(weight, _name, kind="nf4", nested=False, block=64, storage=torch.uint8):
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit
    from transformers import BitsAndBytesConfig

    codes, state = quantize_4bit(weight, None, None, block, nested, kind, storage)
    stored = {"weight": codes} | {f"weight.{key}": value.clone() for key, value in state.as_dict(packed=True).items()}
    config = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=nested, bnb_4bit_quant_storage=storage
    )
    return stored, dequantize_4bit(codes, state), config.to_dict()


FORMATS = {
    "nvfp4": nvfp4,
    "nvfp4-among-integers": nvfp4_among_integers,
    "nvfp4-modelopt": model_optimizer,
    "mixed-precision": mixed_precision,
    "mxfp4": mxfp4,
    "mxfp4-among-fp8": deepseek_v4,
    "nf4": bitsandbytes,
    "nf4-double": functools.partial(bitsandbytes, nested=True),
    "nf4-blocks-across-rows": functools.partial(bitsandbytes, nested=True, block=256, storage=torch.bfloat16),
    "fp4": functools.partial(bitsandbytes, kind="fp4"),
}
