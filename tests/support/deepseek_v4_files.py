"""DeepSeek-V4's checkpoints as its authors publish them."""

import re

import torch
from safetensors.torch import load_file, save_file
from support.models import edit_config
from support.quantized import save_dequantized

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def mxfp4(weight):
    """Random codes of about the weight's size, with the values that they stand for."""
    codes = torch.randint(16, weight.shape, dtype=torch.uint8)
    exponents = torch.randint(122, 125, (len(weight), weight.shape[1] // 32), dtype=torch.uint8)
    values = E2M1[codes.long()] * (2.0 ** (exponents.float() - 127)).repeat_interleave(32, 1)
    packed = codes[:, 0::2] | codes[:, 1::2] << 4
    return packed.view(torch.int8), exponents.view(torch.float8_e8m0fnu), values


def block_fp8(weight):
    blocks = [-(-side // 128) for side in weight.shape]
    exponents = torch.randint(120, 123, blocks, dtype=torch.uint8)
    scales = (2.0 ** (exponents.float() - 127)).repeat_interleave(128, 0).repeat_interleave(128, 1)
    scales = scales[: len(weight), : weight.shape[1]]
    codes = (weight / scales).to(torch.float8_e4m3fn)
    return codes, exponents.view(torch.float8_e8m0fnu), codes.float() * scales


def save_as_published(model, plain, in_fp8=True):
    """Rewrites `model` without Transformers' prefix, in FP8 with powers of two for scales, and with experts in MXFP4.
    Returns `plain`, which has the same values as Transformers holds them."""
    weights = load_file(model / "model.safetensors")
    tensors = {"mtp.0.norm.weight": torch.ones(1)}
    for name, weight in weights.items():
        own = name.removeprefix("model.").replace("embed_tokens", "embed").replace("attn.norm.", "attn.kv_norm.")
        own = own.replace("hc_head.hc_", "hc_head_")
        tensors[own] = weight
        if ".experts." in name or (in_fp8 and re.search(r"\.(wq_a|wq_b|attn\.wkv|wo_a|wo_b|w[123])\.weight", name)):
            store = mxfp4 if ".experts." in name else block_fp8
            tensors[own], tensors[own.removesuffix("weight") + "scale"], weights[name] = store(weight)
    save_dequantized(model, plain, weights)
    save_file(tensors, model / "model.safetensors")
    scheme = {"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}
    edit_config(model, quantization_config=scheme, expert_dtype="fp4")
    return plain
