"""`outrider quantize`, with Transformers and the compressed-tensors package as the other engine."""

import copy
import json
import subprocess

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import quantized
from support.gpu import SMALL_CACHE, emulated
from support.models import MULTIMODAL, auto_class, load_reference, randomize, reference_scores, tiny_model
from support.replies import prompt_scores, random_tokens
from support.server import Server, binary

TOKENS = random_tokens(48)
EXPERTS = {
    "qwen3_moe": {"moe_intermediate_size": 64},
    "nemotron_h": {"moe_intermediate_size": 64, "moe_latent_size": 32},
}


def quantize(model, out, *flags, tokens=1024):
    command = [binary(), "quantize", model, "--out", out, "--calibration-tokens", tokens, *flags]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)


def quantized_copy(model, out, *flags, **keywords):
    result = quantize(model, out, *flags, **keywords)
    assert result.returncode == 0, result.stderr
    return out


def save_source(folder, family):
    if family not in MULTIMODAL:
        return tiny_model(folder, family, **quantized.SHAPE, **EXPERTS.get(family, {}))
    inner, towers = MULTIMODAL[family]
    text = json.loads((tiny_model(folder, inner, **quantized.SHAPE) / "config.json").read_text())
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(towers), text_config=text)
    randomize(auto_class(config).from_config(config)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("llama"), **quantized.SHAPE)


@pytest.mark.parametrize(
    ("family", "bits", "device"),
    [
        ("phi3", 5, "cpu"),
        ("qwen3_5_text", 5, "cuda"),
        ("llama", 6, "cuda"),
        ("gemma3", 4, "cuda"),
        ("qwen3_moe", 8, "cuda"),
        ("nemotron_h", 4, "cuda"),
    ],
)
def test_transformers_reads_the_same_model(family, bits, device, tmp_path):
    source = save_source(tmp_path / "source", family)
    out = quantized_copy(source, tmp_path / "out", "--sensitive-bits", bits)
    groups = json.loads((out / "config.json").read_text())["quantization_config"]["config_groups"]
    assert {group["weights"]["num_bits"] for group in groups.values()} == {4, bits}
    flags = ["--device", "cuda", *SMALL_CACHE] if device == "cuda" else []
    with Server(out, "--dtype", "float32", "--max-model-len", 64, *flags, env=emulated() if flags else None) as server:
        scores = torch.tensor(prompt_scores(server, TOKENS))
    # The CPU rounds inputs to 8 bits.
    assert (scores - reference_scores(load_reference(out), TOKENS)).abs().median() < (0.08 if device == "cpu" else 0.01)


def test_experts_are_quantized_and_routers_are_not(tmp_path):
    source = tiny_model(tmp_path / "source", "qwen3_moe", **quantized.SHAPE, moe_intermediate_size=64)
    out = quantized_copy(source, tmp_path / "out")
    names = load_file(out / "model.safetensors").keys()
    assert {"model.layers.0.mlp.experts.4.down_proj.weight_packed", "model.layers.0.mlp.gate.weight"} <= names
    with Server(out, "--max-model-len", 64) as server:
        scores = torch.tensor(prompt_scores(server, TOKENS))
    assert (scores - reference_scores(load_reference(source), TOKENS)).abs().median() < 0.4


@torch.no_grad()
def test_it_is_closer_than_rounding_to_nearest(llama, tmp_path):
    original, nearest = load_reference(llama), load_reference(llama)
    for module in nearest.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            groups = module.weight.view(-1, 32)
            scales = groups.abs().amax(1, keepdim=True) / 7.5
            groups.copy_((groups / scales).round().clamp(-8, 7) * scales)
    calibrated = load_reference(quantized_copy(llama, tmp_path, "--sensitive-bits", 4, tokens=4096))
    text = torch.tensor(random_tokens(1024)).view(8, -1)
    expected = original(text).logits.log_softmax(-1)

    def divergence(model):
        return (expected.exp() * (expected - model(text).logits.log_softmax(-1))).sum(-1).mean()

    assert divergence(calibrated) < 0.8 * divergence(nearest)


def test_more_bits_are_closer(llama, tmp_path):
    expected = reference_scores(load_reference(llama), TOKENS)
    copies = [quantized_copy(llama, tmp_path / str(bits), "--bits", bits) for bits in (4, 6)]
    four, six = ((reference_scores(load_reference(out), TOKENS) - expected).abs().mean() for out in copies)
    assert six < four / 2


def test_the_result_does_not_depend_on_threads(llama, tmp_path):
    one, three = (quantized_copy(llama, tmp_path / str(count), "--threads", count) for count in (1, 3))
    assert (one / "model.safetensors").read_bytes() == (three / "model.safetensors").read_bytes()


def test_a_folder_with_files_is_left_alone(llama):
    before = {path: path.read_bytes() for path in llama.iterdir()}
    result = quantize(llama, llama)
    assert result.returncode == 1 and "is not empty" in result.stderr
    assert {path: path.read_bytes() for path in llama.iterdir()} == before


def test_models_that_it_cannot_write_are_refused(llama, tmp_path):
    broken = tiny_model(tmp_path / "broken", **quantized.SHAPE)
    tensors = load_file(broken / "model.safetensors")
    tensors["model.layers.1.mlp.up_proj.weight"][3, 5] = float("nan")
    save_file(tensors, broken / "model.safetensors")
    for model, cause in [
        (quantized_copy(llama, tmp_path / "done", tokens=1), "unquantized weights"),
        (tiny_model(tmp_path / "gpt2", "gpt2"), "stored transposed"),
        (tiny_model(tmp_path / "stacked", "gpt_oss", **quantized.SHAPE), "in a stack of experts"),
        (broken, "finite"),
    ]:
        result = quantize(model, tmp_path / "out")
        assert result.returncode == 1 and cause in result.stderr, result.stderr
        assert not any((tmp_path / "out").glob("*"))
