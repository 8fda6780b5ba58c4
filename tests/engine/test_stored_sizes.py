"""Quantized weights take as much memory as they do in their file, on either device."""

import re

import gguf
import pytest
from support import gguf_files
from support.gguf_files import TYPES, save_gguf
from support.gpu import SMALL_CACHE, emulated, outrider
from support.models import tiny_model

QUANTIZED = [name for name, kind in TYPES.items() if gguf.GGML_QUANT_SIZES[kind][0] > 1]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Its matrices are whole panels, and small enough that the plan counts KiB."""
    return tiny_model(tmp_path_factory.mktemp("sizes"), **gguf_files.SHAPE, num_hidden_layers=1, vocab_size=320)


@pytest.mark.parametrize("name", QUANTIZED)
def test_gguf_types(source, tmp_path, name):
    """`doctor` checks that a loaded weight has the size that was planned for it."""
    weights = save_gguf(source, tmp_path / "model.gguf", {"": TYPES[name]}).values()
    length, size = gguf.GGML_QUANT_SIZES[TYPES[name]]
    stored = sum(tensor.numel() * (size / length if tensor.ndim > 1 else 4) for tensor in weights)
    for device in ("cpu", "cuda"):
        flags = ["--dry-run", "--device", device, "--max-model-len", "64", *SMALL_CACHE]
        result = outrider("serve", tmp_path / "model.gguf", *flags, env=emulated())
        planned = re.search(r"Weights +([\d.]+) KiB", result.stdout)
        assert planned, result.stderr
        assert float(planned[1]) * 1024 == pytest.approx(stored, rel=0.03), device
