"""FP8 checkpoints that hold all of a layer's experts in one tensor."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.models import edit_config, load_reference, reference_scores, tiny_model
from support.replies import random_tokens

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("family", "ending", "as_published"),
    [("granitemoehybrid", "_scale", True), ("qwen3_5_moe_text", "_scale_inv", False), ("nemotron_h", "_scale", False)],
)
def test_they_match_their_values(family, ending, as_published, probe, tmp_path):
    load_reference(tiny_model(tmp_path, family)).save_pretrained(tmp_path, save_original_format=as_published)
    file = tmp_path / "model.safetensors"
    values, quantized = load_file(file), load_file(file)
    stacks = [name for name, tensor in values.items() if tensor.dim() == 3 and "conv" not in name]
    assert len(stacks) >= 2
    for name in stacks:
        quantized[name + ending] = scales = values[name].abs().amax(-1, keepdim=True) / 448
        quantized[name] = (values[name] / scales).to(torch.float8_e4m3fn)
        values[name] = quantized[name].float() * scales
    save_file(values, file, {"format": "pt"})
    tokens = random_tokens(40)
    expected = reference_scores(load_reference(tmp_path), tokens)
    save_file(quantized, file)
    edit_config(tmp_path, quantization_config={"quant_method": "fp8"})
    answer = probe.ask(tmp_path, tokens)
    assert "scores" in answer, answer
    assert (torch.tensor(answer["scores"]) - expected).abs().max() < 0.002
