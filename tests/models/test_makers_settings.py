"""What GPTQModel, AutoGPTQ and AutoAWQ wrote has the weights that they dequantize, or is refused by name."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from support.models import load_reference, reference_scores, tiny_model
from support.quantized import save_quantized
from support.replies import random_tokens

from checkpoint import probe as checkpoint_probe

MATRICES = Path(__file__).with_name("makers") / "matrices.safetensors"
# Every projection is square, so that the one matrix can stand for all.
SHAPE = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32}
TOKENS = random_tokens(48)
TOLERANCE = 0.05


def cases_of(writer):
    tensors = load_file(MATRICES)
    with safe_open(MATRICES, "pt") as file:
        cases = json.loads(file.metadata()["cases"])
    for number, case in enumerate(cases):
        if case["writer"] == writer:
            yield case, {name.split(".")[1]: value for name, value in tensors.items() if name.startswith(f"{number}.")}


def copying(stored, config):
    return lambda weight, _name: ({name: value.clone() for name, value in stored.items()}, weight, config)


@pytest.mark.parametrize("writer", ["gptq_model", "auto_gptq", "auto_awq"])
def test_every_file(writer, probe, tally, tmp_path):
    source = tiny_model(tmp_path / "source", **SHAPE, num_hidden_layers=1)
    reference = load_reference(source)
    folder = tmp_path / "model"
    for case, stored in cases_of(writer):
        tally.settings |= set(case["settings"])
        shutil.rmtree(folder, ignore_errors=True)
        weights = save_quantized(source, folder, copying(stored, case["config"]))
        answer = probe.ask(folder, TOKENS)
        if "error" in answer:
            tally.add_refusal(case["settings"], [*case["settings"], "format"], answer["error"])
            continue
        read = checkpoint_probe.load(folder, quantized="yes").tensors
        ours = {name: bytearray(read[name][2]) for name in weights if name.endswith("_proj.weight")}
        weights |= {name: torch.frombuffer(data, dtype=torch.float32).view(64, 64) for name, data in ours.items()}
        reference.load_state_dict(weights)
        error = (torch.tensor(answer["scores"]) - reference_scores(reference, TOKENS)).abs().mean()
        if error < TOLERANCE and {hashlib.sha256(data).hexdigest() for data in ours.values()} == {case["sha256"]}:
            tally.matched += 1
        else:
            tally.differing.append(f"{case['settings']}: other weights, or off by {error:.4f}")
    assert len(tally.refused) == (3 if writer == "gptq_model" else 0)
    tally.check({"format", "bits", "pack_dtype"})
