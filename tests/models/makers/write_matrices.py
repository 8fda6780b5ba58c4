"""Writes matrices.safetensors: one matrix as GPTQModel, AutoGPTQ and AutoAWQ store it, with each of their settings.

The suite cannot install these libraries, as each asks for another PyTorch or Transformers, but the parts used here run
with its own. Install gptqmodel==7.7.0, auto-gptq==0.7.1 and autoawq==0.2.9 with --no-deps, and then what they import.
"""

import hashlib
import importlib.util
import itertools
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import gptqmodel
import torch
from awq.models._config import AwqConfig
from awq.modules.linear import WQLinear_GEMM
from awq.quantize.quantizer import AwqQuantizer
from awq.utils.packing_utils import dequantize_gemm
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.quantization.quantizer import Quantizer
from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module, convert_gptq_v2_to_v1_format_module
from safetensors.torch import save_file

SIDE = 64
USUAL = {"bits": 4, "group_size": 32, "sym": False, "desc_act": False}
AUTO_GPTQ = Path(importlib.util.find_spec("auto_gptq").origin).parent  # The package as a whole does not import.


def as_linear(weight):
    linear = torch.nn.Linear(SIDE, SIDE, bias=False, dtype=weight.dtype)
    linear.weight.data = weight
    return linear


def round_by_groups(weight, quantizer, group_size, desc_act):
    """The arguments of `pack`."""
    order = torch.randperm(SIDE) if desc_act else torch.arange(SIDE)
    groups = order // (group_size if group_size > 0 else SIDE)
    rounded, scales, zeros = weight.clone(), [], []
    for group in groups.unique():
        quantizer.find_params(weight[:, groups == group], weight=True)
        rounded[:, groups == group] = quantizer.quantize(weight[:, groups == group])
        scales.append(quantizer.scale)
        zeros.append(quantizer.zero)
    return as_linear(rounded.half()), torch.cat(scales, 1), torch.cat(zeros, 1), groups.int()


def stored_by(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def gptq_model(weight, **settings):
    config = gptqmodel.QuantizeConfig(**USUAL | settings, offload_to_disk=False)
    config.meta_set_versionable("quantizer", [f"gptqmodel:{gptqmodel.__version__}"])
    quantizer = Quantizer(config)
    quantizer.configure(perchannel=True)
    layout = {key: getattr(config, key) for key in (*USUAL, "pack_dtype", "format")}
    module = TorchLinear(**layout, in_features=SIDE, out_features=SIDE)
    module.pack_original(*round_by_groups(weight, quantizer, config.group_size, config.desc_act))
    if config.format == "gptq":
        convert_gptq_v2_to_v1_format_module(module, config)
    stored = stored_by(module)
    if config.format == "gptq":
        convert_gptq_v1_to_v2_format_module(module, config.bits, config.pack_dtype)
    return stored, module.float().dequantize_weight().T, config.to_dict()


def auto_gptq(weight, **settings):
    config = USUAL | settings | {"quant_method": "gptq"}
    quantizer = runpy.run_path(AUTO_GPTQ / "quantization/quantizer.py")["Quantizer"]()
    quantizer.configure(config["bits"], perchannel=True, sym=config["sym"])
    packer = runpy.run_path(AUTO_GPTQ / "nn_modules/qlinear/qlinear_cuda.py")["QuantLinear"]
    module = packer(config["bits"], config["group_size"], SIDE, SIDE, bias=False)
    module.pack(*round_by_groups(weight, quantizer, config["group_size"], config["desc_act"]))
    return stored_by(module), module.float()(torch.eye(SIDE)).T, config


def auto_awq(weight, group_size):
    quantizer = SimpleNamespace(group_size=group_size, zero_point=True, w_bit=4)
    rounded, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(quantizer, weight.half())
    module = WQLinear_GEMM.from_linear(as_linear(rounded), 4, group_size, scales=scales.T, zeros=zeros.T)
    values = dequantize_gemm(module.qweight, module.qzeros, module.scales.float(), 4, group_size)
    return stored_by(module), values.T, AwqConfig(q_group_size=group_size).to_transformers_dict()


def cases():
    """The first of a case's settings is the one that it tries."""
    for writer in (gptq_model, auto_gptq):
        for bits, symmetric in itertools.product((2, 3, 4, 8), (True, False)):
            yield writer, {"bits": bits, "sym": symmetric}
        for settings in ({"group_size": 16}, {"group_size": -1}, {"desc_act": True}, {"desc_act": True, "sym": True}):
            yield writer, settings
    for bits in (2, 3, 4, 8):
        yield gptq_model, {"format": "gptq_v2", "bits": bits}
    yield gptq_model, {"format": "gptq_p", "bits": 3}
    yield gptq_model, {"bits": 6}
    yield gptq_model, {"pack_dtype": "int16"}
    for group_size in (16, 32, 64):
        yield auto_awq, {"group_size": group_size}


def main():
    torch.manual_seed(0)
    weight = torch.randn(SIDE, SIDE) / SIDE**0.5
    # A row whose zero points are 0. AutoGPTQ gets none, as its own kernels disagree on what it then writes.
    lopsided = torch.cat([weight[:5], weight[5:6].abs(), weight[6:]])
    tensors, described = {}, []
    for number, (writer, settings) in enumerate(cases()):
        stored, values, config = writer(weight if writer is auto_gptq else lopsided, **settings)
        tensors |= {f"{number}.{name}": tensor.contiguous() for name, tensor in stored.items()}
        digest = hashlib.sha256(values.contiguous().numpy().tobytes()).hexdigest()
        described.append({"writer": writer.__name__, "settings": settings, "config": config, "sha256": digest})
    save_file(tensors, Path(__file__).with_name("matrices.safetensors"), {"cases": json.dumps(described)})


if __name__ == "__main__":
    main()
