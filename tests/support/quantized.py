"""Quantized checkpoints of small models. compressed-tensors and Transformers write and dequantize their own. AutoGPTQ
and AutoAWQ do not work with today's Transformers, so their formats are written here from their definitions."""

import functools
import shutil
from types import SimpleNamespace

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from support.models import edit_config
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

SHAPE = {"hidden_size": 128, "intermediate_size": 320, "num_attention_heads": 4, "head_dim": 32}


def _pack(codes, bits):
    """Each row's codes end to end, the first in the lowest bits."""
    stream = (codes.numpy()[..., None] >> np.arange(bits) & 1).reshape(len(codes), -1).astype(np.uint8)
    return torch.tensor(np.ascontiguousarray(np.packbits(stream, axis=1, bitorder="little")).view(np.int32))


def _round(weight, bits, groups, symmetric):
    """Codes, float16 scales, zero points and the values that they stand for. Input i is in group `groups[i]`."""
    largest = torch.stack([weight[:, groups == group].abs().amax(1) for group in range(groups.max() + 1)], 1)
    scales = (largest * 2 / (2**bits - 1)).half()
    zeros = 2 ** (bits - 1) + (0 if symmetric else 1) * torch.randint(-1, 2, scales.shape)
    codes = (weight / scales[:, groups] + zeros[:, groups]).round().clamp(0, 2**bits - 1).long()
    return codes, scales, zeros, (codes - zeros[:, groups]) * scales[:, groups].float()


def gptq(weight, name, bits=4, group_size=64, desc_act=False, sym=False, checkpoint_format="gptq"):
    inputs = weight.shape[1]
    # Each expert has its own order. So do the keys, though the makers' tools give them that of the queries.
    seed = int(name.split(".")[-3]) if ".experts." in name else int("k_proj" in name)
    order = torch.randperm(inputs, generator=torch.Generator().manual_seed(seed))
    groups = (order if desc_act else torch.arange(inputs)) // (group_size if group_size > 0 else inputs)
    codes, scales, zeros, values = _round(weight, bits, groups, sym)
    stored = {
        "qweight": _pack(codes, bits).T,
        "qzeros": _pack(zeros.T - (1 if checkpoint_format == "gptq" else 0), bits),
        "scales": scales.T,
        "g_idx": groups.int(),
        "bias": torch.zeros(len(weight)).half(),
    }
    config = {"bits": bits, "group_size": group_size, "desc_act": desc_act, "sym": sym}
    return stored, values, config | {"quant_method": "gptq", "checkpoint_format": checkpoint_format}


def gptq_mixed(weight, name):
    """GPTQModel's `dynamic` gives some modules settings of their own."""
    own = {"bits": 8, "group_size": 32, "sym": False}
    stored, values, config = gptq(weight, name, **(own if "down_proj" in name else {"sym": True}))
    return stored, values, config | {"bits": 4, "group_size": 64, "sym": True, "dynamic": {r"+:.*\.down_proj": own}}


def gptq_model(weight, name, bits=4):
    """GPTQModel takes the ones off whole words of zero points, so that a zero point of 0 borrows from the next."""
    stored, _, config = gptq(weight, name, bits, 32)
    codes, scales, zeros, _ = _round(weight, bits, stored["g_idx"].long(), False)
    zeros[::5] = 0
    codes[::5] //= 2
    words = _pack((zeros.T - 1) % 8, 3) if bits == 3 else _pack(zeros.T, bits) - _pack(torch.ones_like(zeros.T), bits)
    values = (codes - zeros[:, stored["g_idx"]]) * scales[:, stored["g_idx"]].float()
    stored |= {"qweight": _pack(codes, bits).T, "qzeros": words}
    return stored, values, config | {"meta": {"quantizer": ["gptqmodel:7.7.0"]}}


def awq(weight, _name, group_size=64):
    groups = torch.arange(weight.shape[1]) // (group_size if group_size > 0 else weight.shape[1])
    codes, scales, zeros, values = _round(weight, 4, groups, False)
    order = torch.arange(len(weight)).view(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
    stored = {"qweight": _pack(codes[order].T, 4), "qzeros": _pack(zeros[order].T, 4), "scales": scales.T}
    return (
        stored,
        values,
        {"quant_method": "awq", "bits": 4, "group_size": group_size, "zero_point": True, "version": "GEMM"},
    )


def _blocks(weight, sides, reduce):
    rows = [[reduce(block) for block in band.split(sides[1], 1)] for band in weight.split(sides[0])]
    return torch.tensor(rows)


def fp8(weight, _name, block=None):
    sides = block or weight.shape
    scales = _blocks(weight.abs(), sides, torch.max) / 448
    spread = scales.repeat_interleave(sides[0], 0).repeat_interleave(sides[1], 1)[: len(weight), : weight.shape[1]]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    stored = {"weight_scale_inv": scales} if block else {"weight_scale": scales[0, 0], "input_scale": torch.tensor(1.0)}
    return stored | {"weight": codes}, codes.float() * spread, {"quant_method": "fp8", "weight_block_size": block}


def transformers_fp8(weight, _name, **settings):
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(**settings)
    quantizer = SimpleNamespace(quantization_config=config)
    codes, scales = Fp8Quantize(quantizer).convert({"module.weight": weight}).values()
    values = Fp8Dequantize(quantizer)._dequantize_one(codes, scales, torch.float32)
    unused = {"activation_scale": torch.tensor(1.0)} if config.activation_scheme == "static" else {}
    return {"weight": codes, "weight_scale_inv": scales} | unused, values, config.to_dict()


def fp8_of(config, weight, name):
    """Other makers' names for the same tensors."""
    stored, values, _ = fp8(weight, name)
    return stored | ({"k_scale": torch.tensor(1.0)} if "k_proj" in name else {}), values, config


def compressed(weight, _name, layout, scale_type=torch.bfloat16, **arguments):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams

    scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**arguments))
    if scheme.weights.strategy in ("group", "tensor_group", "channel"):
        group = max(scheme.weights.group_size or 0, 0) or weight.shape[1]
        extremes = weight.view(len(weight), -1, group).aminmax(dim=2)
    elif scheme.weights.strategy == "block":
        extremes = [_blocks(weight, scheme.weights.block_structure, reduce) for reduce in (torch.min, torch.max)]
    else:
        extremes = weight.aminmax()
    scale, zero = calculate_qparams(*extremes, scheme.weights)
    # With float32 copies of the scales, it dequantizes without rounding the weights to 16 bits.
    tensors = {"weight": weight, "weight_scale": scale.to(scale_type).float(), "weight_zero_point": zero}
    compressor = BaseCompressor.get_value_from_registry(layout)
    stored = compressor.compress(tensors, scheme)
    values = compressor.decompress(stored, scheme)["weight"]
    config = QuantizationConfig(config_groups={"group_0": scheme}, format=layout, ignore=["lm_head"])
    if stored["weight_scale"].dtype == torch.float32:
        stored["weight_scale"] = scale.to(scale_type)
    return stored, values, config.model_dump(mode="json")


def padded(weight, name, num_bits, **arguments):
    """As older versions of compressed-tensors packed: no code lies across two words."""
    from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32

    def repack(words, length):
        codes = unpack_from_int32(words, num_bits, (len(words), length)).long() + 2 ** (num_bits - 1)
        codes = torch.nn.functional.pad(codes, (0, -length % (32 // num_bits))).unflatten(1, (-1, 32 // num_bits))
        return (codes << torch.arange(32 // num_bits) * num_bits).sum(2).int()

    stored, values, config = compressed(weight, name, "pack-quantized", num_bits=num_bits, **arguments)
    stored["weight_packed"] = repack(stored["weight_packed"], weight.shape[1])
    if "weight_zero_point" in stored:
        stored["weight_zero_point"] = repack(stored["weight_zero_point"].T, len(weight)).T
    return stored, values, config


def reordered(weight, name):
    """As older versions of compressed-tensors wrote `actorder: group`."""
    from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32

    order = torch.randperm(weight.shape[1], generator=torch.Generator().manual_seed(0))
    places = order.argsort()
    stored, values, config = compressed(
        weight[:, order], name, "pack-quantized", num_bits=4, group_size=64, strategy="group"
    )
    codes = unpack_from_int32(stored["weight_packed"], 4, weight.shape)[:, places]
    return (
        stored | {"weight_packed": pack_to_int32(codes, 4), "weight_g_idx": (places // 64).int()},
        values[:, places],
        config,
    )


_packed = functools.partial(compressed, layout="pack-quantized")
_int8 = functools.partial(compressed, layout="int-quantized", num_bits=8)
_float8 = functools.partial(compressed, layout="float-quantized", num_bits=8, type="float")
FORMATS = {
    "gptq": functools.partial(gptq, sym=True, group_size=128),
    "gptq-desc-act": functools.partial(gptq, desc_act=True),
    "gptq-v2-channels": functools.partial(gptq, group_size=-1, checkpoint_format="gptq_v2"),
    "gptq-2-bits": functools.partial(gptq, bits=2, group_size=32),
    "gptq-3-bits": functools.partial(gptq, bits=3, sym=True),
    "gptq-3-bits-zeros": functools.partial(gptq, bits=3),
    "gptq-8-bits": functools.partial(gptq, bits=8),
    "gptq-mixed": gptq_mixed,
    "awq": awq,
    "fp8-tensor": fp8,
    "fp8-block": functools.partial(fp8, block=[128, 128]),
    "fp8-transformers": functools.partial(transformers_fp8, weight_block_size=(32, 64)),
    "fp8-transformers-static": functools.partial(transformers_fp8, weight_block_size=None, activation_scheme="static"),
    "fp8-transformers-exponents": functools.partial(transformers_fp8, weight_block_size=(64, 64), scale_fmt="ue8m0"),
    "fp8-modelopt": functools.partial(fp8_of, {"quant_method": "modelopt", "quant_algo": "FP8"}),
    "fp8-fbgemm": functools.partial(fp8_of, {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}),
    "w4a16": functools.partial(_packed, num_bits=4, strategy="group", group_size=64),
    "w4a16-asymmetric": functools.partial(_packed, num_bits=4, strategy="group", group_size=32, symmetric=False),
    "w4a16-reordered": reordered,
    "w8a16": functools.partial(_packed, num_bits=8, strategy="channel", scale_type=torch.float16),
    "w8a8": functools.partial(_int8, strategy="channel", scale_type=torch.float32),
    "w8a8-asymmetric": functools.partial(_int8, strategy="tensor", symmetric=False, scale_type=torch.float32),
    "compressed-fp8-channel": functools.partial(_float8, strategy="channel"),
    "compressed-fp8-block": functools.partial(_float8, strategy="block", block_structure=[32, 64]),
}


def save_quantized(source, folder, form, modules=("_proj",)):
    """Returns the weights that the checkpoint stands for. `form` is a key of FORMATS, or such a function."""
    torch.manual_seed(0)
    shutil.copytree(source, folder)
    weights = load_file(source / "model.safetensors")
    tensors = dict(weights)
    for name in [name for name in weights if name.endswith(tuple(f"{module}.weight" for module in modules))]:
        stored, weights[name], config = FORMATS.get(form, form)(tensors.pop(name), name)
        tensors = {name.removesuffix("weight") + key: value.contiguous() for key, value in stored.items()} | tensors
    save_file(tensors, folder / "model.safetensors")
    edit_config(folder, quantization_config=config)
    return weights


def random_mxfp4(model, with_zero_rows=False):
    """For gpt-oss: its tensors with random MXFP4 experts, and the weights that those stand for."""
    weights = load_file(model / "model.safetensors")
    tensors = dict(weights)
    for name in [name for name in weights if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(119, 123, blocks.shape[:-1], dtype=torch.uint8)
        if with_zero_rows:
            blocks[:, 0], scales[:, 0] = 0, 0
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        weights[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return tensors, weights


def save_dequantized(source, folder, weights):
    shutil.copytree(source, folder)
    save_file({name: value.contiguous() for name, value in weights.items()}, folder / "model.safetensors")
    return folder
