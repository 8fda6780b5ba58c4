"""Whatever one setting of a quantized format says, the weights are those that its writer dequantizes, and the model
answers as Transformers does with them. Or it is refused by that name."""

import inspect
import itertools
import shutil
from functools import partial

import pytest
import torch
import transformers
from compressed_tensors.config import CompressionFormat
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    QuantizationScheme,
    QuantizationStatus,
    QuantizationStrategy,
    QuantizationType,
)
from safetensors.torch import save_file
from support import quantized
from support.models import edit_config, load_reference, reference_scores, tiny_model
from support.quantized import awq, compressed, fp8, gptq, gptq_model, padded, transformers_fp8
from support.replies import random_tokens
from transformers.utils.quantization_config import AwqBackend, AwqFormat

from checkpoint import probe as checkpoint_probe

pytestmark = pytest.mark.filterwarnings("ignore")
TOKENS = random_tokens(48)
SHAPE = {"hidden_size": 64, "intermediate_size": 160, "num_attention_heads": 2, "head_dim": 32, "num_hidden_layers": 1}
# What is left is the rounding of each product's inputs to 8 bits.
TOLERANCE = 0.05
GROUPS = {"strategy": "group", "group_size": 32}
STRATEGIES = {"group": GROUPS, "tensor_group": {"group_size": 32}, "block": {"block_structure": [16, 32]}}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("source"), **SHAPE)


@pytest.fixture
def attempt(source, probe, tally, tmp_path):
    reference = load_reference(source)

    def attempt(setting, writer, *other_names):
        folder = tmp_path / "model"
        shutil.rmtree(folder, ignore_errors=True)
        try:
            weights = quantized.save_quantized(source, folder, writer)
        except (ValueError, KeyError, NotImplementedError):  # The library's refusals.
            tally.invalid += 1
            return
        tally.settings.add(setting)
        answer = probe.ask(folder, TOKENS)
        if "error" in answer:
            tally.add_refusal(f"{setting}: {writer}", (setting, *other_names), answer["error"])
            return
        read = checkpoint_probe.load(folder, quantized="yes").tensors
        reference.load_state_dict(weights)
        error = (torch.tensor(answer["scores"]) - reference_scores(reference, TOKENS)).abs().mean()
        # Adding zero makes a negative zero positive.
        if error < TOLERANCE and all(
            read[name][2] == (value.float() + 0).numpy().tobytes() for name, value in weights.items()
        ):
            tally.matched += 1
        else:
            tally.differing.append(f"{setting}: {writer}: other weights, or off by {error:.4f}")

    return attempt


def amended(writer, amend, weight, name):
    stored, values, config = writer(weight, name)
    return stored, values, amend(config)


def described(writer, description, **settings):
    """The same tensors, with the config that a class of Transformers writes."""
    return partial(amended, writer, lambda _: description(**settings).to_dict())


def mixed(usual, other, weight, name):
    """Down projections are in a group of their own."""
    (stored, values, config), (*down, down_config) = usual(weight, name), other(weight, name)
    config["config_groups"]["group_1"] = down_config["config_groups"]["group_0"] | {"targets": ["re:.*down_proj"]}
    return *(down if "down_proj" in name else (stored, values)), config


def test_compressed_tensors_widths(attempt, tally):
    packed = partial(compressed, layout="pack-quantized")
    for writer in (packed, padded):
        for bits, symmetric, grouping in itertools.product(
            range(1, 9), (True, False), (GROUPS, {"strategy": "channel"})
        ):
            attempt("num_bits", partial(writer, num_bits=bits, symmetric=symmetric, **grouping))
        for bits in [(7, 8), (8, 7), (3, 4), (6, 5)]:
            attempt("config_groups", partial(mixed, *(partial(writer, num_bits=one, **GROUPS) for one in bits)))
    for bits in range(2, 9):
        attempt("num_bits", partial(compressed, layout="naive-quantized", num_bits=bits, **GROUPS))
    tally.check(())


def test_compressed_tensors_settings(attempt, tally):
    activations = {"num_bits": 8, "strategy": "token", "dynamic": True}
    weights = {
        "num_bits": [9, 16],
        "type": [kind.value for kind in QuantizationType],
        "symmetric": [False],
        "group_size": [8, 16],
        "dynamic": [True],
        "actorder": ["weight", "static", False],
        "scale_dtype": [torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn, torch.uint8],
        "zp_dtype": [torch.int8, torch.int32, torch.float8_e4m3fn],
        "observer": ["mse"],
        "observer_kwargs": [{"patience": 3}],
        "sub_block_structure": [[8, 8]],
    }
    scheme = {"targets": [["re:.*_proj"]], "input_activations": [activations], "output_activations": [activations]}
    whole = {
        "quant_method": ["compressed_tensors"],
        "kv_cache_scheme": [{"num_bits": 8, "type": "float"}],
        "quantization_status": [status.value for status in QuantizationStatus],
        "global_compression_ratio": [1.5],
        "ignore": [None, ["lm_head", "re:.*gate$"]],
        "moe_sparsity_config": [None],
        "sparsity_config": [{}, {"format": "dense", "sparsity_structure": "2:4"}, {"format": "sparse-24-bitmask"}],
        "transform_config": [{}, {"config_groups": {"v": {"type": "hadamard"}}}],
    }
    assert set(QuantizationArgs.model_fields) <= {*weights, "strategy", "block_structure"}
    assert set(QuantizationScheme.model_fields) <= {*scheme, "weights", "format"}
    assert set(QuantizationConfig.model_fields) <= {*whole, "config_groups", "format"}

    def in_scheme(key, value, config):
        return config | {"config_groups": {"group_0": config["config_groups"]["group_0"] | {key: value}}}

    for layout, kind in [("pack", {"num_bits": 4}), ("int", {}), ("float", {"type": "float"})]:
        writer = partial(compressed, layout=f"{layout}-quantized", **kind)
        for key, values in weights.items():
            for value in values:
                arguments = GROUPS | {"symmetric": key != "zp_dtype" or layout == "float", key: value}
                if key == "scale_dtype" and value.is_floating_point:
                    arguments["scale_type"] = value
                attempt(key, partial(writer, **arguments))
        for strategy, symmetric in itertools.product(QuantizationStrategy, (True, False)):
            arguments = STRATEGIES.get(strategy.value, {}) | {"strategy": strategy.value, "symmetric": symmetric}
            attempt("strategy", partial(writer, **arguments), "symmetric")
        for sides in ([1, 16], [32, 1], [48, 48], [128, 128], "16x16"):
            attempt("block_structure", partial(writer, strategy="block", block_structure=sides))
    usual = partial(compressed, layout="pack-quantized", num_bits=4, **GROUPS)
    for key, value in ((key, value) for key, values in scheme.items() for value in values):
        attempt(key, partial(amended, usual, partial(in_scheme, key, value)))
    for key, value in ((key, value) for key, values in whole.items() for value in values):
        attempt(key, partial(amended, usual, lambda config, edit={key: value}: config | edit))
    for layout in CompressionFormat:
        bits = {"nvfp4": 4, "mxfp4": 4, "mxfp6": 6}.get(layout.value[:5], 8)
        floats = {"type": "float"} if "f" in layout.value[:3] else {}
        exponents = {"scale_dtype": torch.uint8} if layout.value.startswith("mx") else {}
        attempt("format", partial(compressed, layout=layout.value, num_bits=bits, **GROUPS, **floats, **exponents))
    blocks = partial(compressed, layout="float-quantized", type="float", strategy="block")
    attempt("config_groups", partial(mixed, *(partial(blocks, block_structure=[side, side]) for side in (16, 128))))
    attempt("weights", partial(mixed, usual, partial(blocks, block_structure=[16, 16])))
    tally.check(
        {
            "scale_dtype",
            "zp_dtype",
            "strategy",
            "format",
            "sparsity_config",
            "transform_config",
            "num_bits",
            "type",
            "symmetric",
        }
    )


def each_setting(description, values):
    """Those that are not listed only steer the calibration, or choose kernels, so a value of their type will do."""
    for name, parameter in inspect.signature(description).parameters.items():
        if name in values:
            yield from ((name, value) for value in values[name])
        elif parameter.kind != parameter.VAR_KEYWORD:
            assert parameter.default is None or isinstance(parameter.default, int | float), f"add values for {name}"
            default = parameter.default
            yield name, (not default if isinstance(default, bool) else 2 * (default or 8))


def test_gptq(attempt, tally):
    values = {
        "bits": [2, 3, 4, 8],
        "group_size": [-1, 16, 32, 128],
        "format": ["gptq_v2", "gptq_p", "marlin", "bitblas"],
        "backend": ["torch"],
        "dataset": ["c4"],
        "meta": [{"quantizer": ["optimum:2.0.0"]}],
        "modules_in_block_to_quantize": [None],
    }
    for (name, value), symmetric in itertools.product(each_setting(transformers.GPTQConfig, values), (True, False)):
        settings = {"bits": 4, "group_size": 32, "sym": symmetric, name: value}
        layout = {key: settings[key] for key in ("bits", "group_size", "sym", "desc_act") if key in settings}
        writer = partial(gptq, **layout, checkpoint_format=settings.get("format", "gptq"))
        attempt(name, described(writer, transformers.GPTQConfig, **settings))
    for bits in values["bits"]:
        attempt("meta", partial(gptq_model, bits=bits))
    attempt("dynamic", quantized.gptq_mixed)
    for edit in [{"rotation": "hadamard"}, {"adapter": {"name": "lora"}}, {"pack_dtype": "int16"}, {"bits": 6}]:
        attempt(*edit, partial(amended, gptq, lambda config, edit=edit: config | edit))
    assert "rotation" in tally.refused
    tally.check({"format", "rotation", "adapter", "pack_dtype", "bits"})


def test_awq(attempt, tally):
    values = {
        "bits": [2, 8],
        "group_size": [-1, 16, 32],
        "backend": [*AwqBackend, "llm-awq"],
        "modules_to_not_convert": [["lm_head"]],
    }
    for name, value in [
        *each_setting(transformers.AwqConfig, values),
        *(("version", kind.value) for kind in AwqFormat),
    ]:
        settings = {"group_size": 32, name: value}
        writer = partial(awq, group_size=settings["group_size"])
        attempt(name, described(writer, transformers.AwqConfig, **settings), "version")
    tally.check({"bits", "zero_point", "version"})


def test_fp8(attempt, tally):
    values = {
        "activation_scheme": ["static", "dynamic"],
        "weight_block_size": [None, (1, 32), (32, 1), (16, 32)],
        "modules_to_not_convert": [["lm_head"]],
        "modules_to_convert": [["mlp"]],
        "scale_fmt": ["float", "ue8m0"],
        "expert_dtype": ["fp8", "fp4"],
    }
    for name, value in each_setting(transformers.FineGrainedFP8Config, values):
        attempt(name, partial(transformers_fp8, **{"weight_block_size": (32, 32), name: value}))
    for sides in ([128, 128], [48, 48]):
        attempt("weight_block_size", partial(fp8, block=sides))
    for kind in ("e4m3", "e5m2"):
        attempt("fmt", partial(amended, fp8, lambda config, kind=kind: config | {"fmt": kind}))
    tally.check({"expert_dtype", "fmt"})


def fp8_rows(weight, name):
    stored, values, config = fp8(weight, name, [1, weight.shape[1]])
    return {"weight": stored["weight"], "weight_scale": stored["weight_scale_inv"]}, values, config


def test_fbgemm_and_model_optimizer(attempt, tally):
    for name, value in each_setting(transformers.FbgemmFp8Config, {"modules_to_not_convert": [["lm_head"]]}):
        attempt(name, described(fp8_rows, transformers.FbgemmFp8Config, **{name: value}))
    algorithms = ["FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "MXFP8", "NVFP4", "W4A16_AWQ", "MIXED_PRECISION"]
    for name, value in [
        *(("quant_algo", one) for one in algorithms),
        ("kv_cache_quant_algo", "FP8"),
        ("exclude_modules", ["lm_head"]),
    ]:
        settings = {"quant_algo": "FP8", name: value}
        for config in (settings, {"quantization": settings}):
            writer = fp8_rows if value == "FP8_PER_CHANNEL_PER_TOKEN" else fp8
            attempt(name, partial(amended, writer, lambda _, config=config: config | {"quant_method": "modelopt"}))
    tally.check({"quant_algo"})


def test_mxfp4(probe, tally, tmp_path):
    model = tiny_model(tmp_path / "model", "gpt_oss", **SHAPE)
    tensors, weights = quantized.random_mxfp4(model)
    expected = reference_scores(load_reference(quantized.save_dequantized(model, tmp_path / "plain", weights)), TOKENS)
    save_file(tensors, model / "model.safetensors")
    for name, value in each_setting(transformers.Mxfp4Config, {"modules_to_not_convert": [None, ["lm_head"]]}):
        edit_config(model, quantization_config={"quant_method": "mxfp4", name: value})
        assert (torch.tensor(probe.ask(model, TOKENS)["scores"]) - expected).abs().mean() < TOLERANCE
        tally.settings.add(name)
        tally.matched += 1
