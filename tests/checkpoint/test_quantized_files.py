"""Quantized files load to exactly the weights that their writers dequantize, and bad ones are refused."""

import json
import random
import shutil

import gguf
import numpy as np
import pytest
import torch
from checkpoint.mock_hub import REPOSITORY, MockHub
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file, save_file
from support import float4, gguf_files, quantized
from support.gguf_files import Q4_K_M, TYPES, save_gguf
from support.models import edit_config, tiny_model
from support.refusal import refusal
from support.replies import prompt_scores
from support.server import Server

from checkpoint import probe


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("wide"), **gguf_files.SHAPE, num_hidden_layers=1, attention_bias=True)


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("narrow"), **quantized.SHAPE, num_hidden_layers=1)


def assert_holds(result, weights):
    for name, expected in weights.items():
        dtype, shape, content = result.tensors[name]
        assert shape == str(list(expected.shape))
        assert torch.equal(
            torch.frombuffer(bytearray(content), dtype=getattr(torch, dtype)).float(), expected.flatten()
        )


@pytest.mark.parametrize("kind", TYPES)
def test_gguf_types(wide, tmp_path, kind):
    weights = save_gguf(wide, tmp_path / "model.gguf", {"": TYPES[kind]})
    assert_holds(probe.load(tmp_path / "model.gguf"), weights)


def test_an_impossible_mxfp4_scale_is_refused(wide, tmp_path):
    path = tmp_path / "model.gguf"
    save_gguf(wide, path, {"": Type.MXFP4})
    next(tensor for tensor in gguf.GGUFReader(path, "r+").tensors if tensor.tensor_type == Type.MXFP4).data[0, 0] = 141
    assert "scale of 2^14" in probe.refusal(path)


@pytest.mark.parametrize(
    ("family", "layout"),
    [("mixtral", "experts_apart"), ("mixtral", "fused"), ("qwen2", "fused")],
)
def test_older_and_newer_gguf_layouts(tmp_path, family, layout):
    source = tiny_model(tmp_path, family, **quantized.SHAPE, num_hidden_layers=1)
    weights = save_gguf(source, tmp_path / "model.gguf", {"": Type.Q4_0}, **{layout: True})
    assert_holds(probe.load(tmp_path / "model.gguf"), weights)


@pytest.mark.parametrize("form", quantized.FORMATS)
def test_safetensors_formats(narrow, tmp_path, form):
    weights = quantized.save_quantized(narrow, tmp_path / "model", form)
    assert_holds(probe.load(tmp_path / "model", quantized="yes"), weights)


def test_split_files_and_choosing_one_in_a_folder(wide, tmp_path):
    weights = save_gguf(wide, tmp_path / "tiny-Q4_K_M.gguf", Q4_K_M, split_max_tensors=6)
    first, second, _ = sorted(tmp_path.iterdir())
    for source in (tmp_path, first, second, f"{tmp_path}:q4_k_m"):
        assert_holds(probe.load(source), weights)
    save_gguf(wide, tmp_path / "tiny.Q8_0.gguf", {"": Type.Q8_0})
    assert "several GGUF models" in probe.refusal(tmp_path)
    assert "tiny.Q8_0.gguf" in probe.refusal(f"{tmp_path}:Q6_K")
    second.unlink()
    assert f"{second.name} is missing" in probe.refusal(first)


def test_choosing_among_a_publishers_names(tmp_path):
    chosen = {
        "Q4_0": "tiny-Q4_0.gguf",
        "Q4_0_4_8": "tiny-Q4_0_4_8.gguf",
        "q5_k_m": "tiny-Q5_K_M-imat.gguf",
        "Q6_K": "tiny-Q6_K.gguf",
        "F16": "tiny.f16.gguf",
        "Q8_0": "Q8_0/tiny-Q8_0-00001-of-00002.gguf",
    }
    others = ["mmproj-F16.gguf", "tiny-BF16.gguf", "tiny-Q6_K-imat.gguf", "tiny-Q6_K_L.gguf"]
    (tmp_path / "Q8_0").mkdir()
    for name in [*chosen.values(), *others, "Q8_0/tiny-Q8_0-00002-of-00002.gguf", "Q8_0/._tiny-Q8_0.gguf"]:
        (tmp_path / name).touch()
    for quantization, name in chosen.items():
        assert probe.load(f"{tmp_path}:{quantization}", stage="describe").folder == tmp_path / name
    assert "no GGUF model 'Q5_K'" in probe.refusal(f"{tmp_path}:Q5_K")


def test_a_damaged_gguf_file_is_read_or_refused(wide, tmp_path):
    path = tmp_path / "model.gguf"
    save_gguf(wide, path, Q4_K_M)
    sound = path.read_bytes()
    header = gguf.GGUFReader(path).data_offset
    rng = random.Random(0)
    for cut in [0, 3, 20, header - 40, header, len(sound) - 40, *rng.sample(range(header), 10)]:
        path.write_bytes(sound[:cut])
        assert "cut off" in probe.refusal(path)
    for _ in range(150):
        at = rng.choice([rng.randrange(600), header - rng.randrange(1000)])
        path.write_bytes(sound[:at] + bytes([rng.choice([0, 1, 9, 127, 255])]) + sound[at + 1 :])
        assert probe.run(path).returncode in (0, 1), at


@pytest.mark.parametrize("form", ["gptq-desc-act", "awq", "w4a16-asymmetric", "fp8-block"])
def test_tensors_that_do_not_fit_together(narrow, tmp_path, form):
    quantized.save_quantized(narrow, tmp_path / "model", form)
    path = tmp_path / "model/model.safetensors"
    sound = {name: tensor.clone() for name, tensor in load_file(path).items()}
    for name in [name for name in sound if "down_proj" in name and not name.endswith("bias")]:
        save_file(sound | {name: sound[name][:0]}, path)
        result = probe.run(path.parent, quantized="yes")
        # GPTQ's index may be left empty.
        assert result.returncode == 0 if name.endswith("g_idx") else b"down_proj" in result.stderr


@pytest.fixture
def hub():
    server = MockHub({"README.md": b""})
    yield server
    server.close()


def hub_settings(hub, tmp_path):
    return {"HF_ENDPOINT": hub.origin, "HF_HUB_CACHE": str(tmp_path / "hub")}


def downloaded(tmp_path):
    return {path.name for path in (tmp_path / "hub").glob("*/snapshots/**/*") if path.is_file()}


def test_a_repository_and_a_quantization(wide, tmp_path, hub):
    weights = save_gguf(wide, tmp_path / "tiny-Q4_K_M.gguf", Q4_K_M, split_max_tensors=8)
    parts = {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")}
    hub.files |= {f"Q4_K_M/{name}": content for name, content in parts.items()} | {"tiny-Q8_0.gguf": b"other"}
    env = hub_settings(hub, tmp_path)
    assert "tiny-Q8_0.gguf" in probe.refusal(REPOSITORY, env=env)
    probe.load(f"{REPOSITORY}:Q4_K_M", env=env, stage="describe")
    assert not downloaded(tmp_path)
    assert_holds(probe.load(f"{REPOSITORY}:Q4_K_M", env=env), weights)
    assert downloaded(tmp_path) == set(parts)
    offline = env | {"HF_HUB_OFFLINE": "1"}
    assert_holds(probe.load(f"{REPOSITORY}/Q4_K_M/{min(parts)}", env=offline), weights)
    # Another tool may leave no record of the repository's files.
    (cached,) = (tmp_path / "hub").glob("models--*")
    for record in [path for path in cached.iterdir() if path.name not in ("blobs", "refs", "snapshots")]:
        shutil.rmtree(record)
    assert_holds(probe.load(f"{REPOSITORY}:Q4_K_M", env=offline), weights)


@pytest.mark.parametrize(("architecture", "kind", "named"), [("llama", "Q8_K", "Q8_K"), ("mamba", "Q4_K", '"mamba"')])
def test_gguf_is_refused_by_its_header(tmp_path, hub, architecture, kind, named):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", architecture)
    blocks = torch.zeros(20_000, gguf.GGML_QUANT_SIZES[Type[kind]][1], dtype=torch.uint8)
    writer.add_tensor("token_embd.weight", blocks.numpy(), raw_dtype=Type[kind])
    gguf_files.finish(writer)
    hub.files[f"tiny-{kind}.gguf"] = (tmp_path / "model.gguf").read_bytes()
    assert named in refusal(tmp_path / "model.gguf")
    assert named in refusal(f"{REPOSITORY}:{kind}", env=hub_settings(hub, tmp_path))
    assert not downloaded(tmp_path)


def test_an_unsupported_type_in_a_later_part(wide, tmp_path, hub):
    def add_tensor(writer):
        writer.add_tensor("last.weight", np.zeros((4, 292), np.uint8), raw_dtype=Type.Q8_K)

    save_gguf(wide, tmp_path / "tiny-Q4_K_M.gguf", Q4_K_M, add_tensor, split_max_tensors=8)
    hub.files |= {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")}
    assert "Q8_K" in refusal(REPOSITORY, env=hub_settings(hub, tmp_path))
    assert not downloaded(tmp_path)


UNCOMPRESSED = {"format": "dense", "config_groups": {"group_0": {"weights": {"num_bits": 4}}}}
AWQ_LAYER = {"lm_head": {"quant_algo": "W4A8_AWQ"}}
METHODS = [
    ({"quant_method": "hqq"}, '"hqq"'),
    ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "bitsandbytes of 8 bits"),
    ({"quant_method": "awq", "bits": 4, "version": "gemv"}, '"gemv"'),
    ({"quant_method": "awq", "bits": 4, "checkpoint_format": "gemv_fast"}, '"gemv_fast"'),
    ({"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}, '"marlin"'),
    ({"quant_method": "gptq", "bits": 4, "pack_dtype": "int16"}, "int16"),
    ({"quant_method": "modelopt", "quantization": {"quant_algo": "NVFP4_AWQ"}}, '"NVFP4_AWQ"'),
    ({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": AWQ_LAYER}, '"W4A8_AWQ"'),
    ({"quant_method": "compressed-tensors", "format": "marlin-24"}, "marlin-24"),
    ({"quant_method": "compressed-tensors"} | UNCOMPRESSED, "uncompressed"),
]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        *[({"quantization_config": method}, named) for method, named in METHODS],
        ({"architectures": ["MambaForCausalLM"]}, '"MambaForCausalLM"'),
        ({"architectures": ["Gemma2ForCausalLM"], "use_bidirectional_attention": True}, "embedding model"),
        ({"hidden_act": "xielu"}, '"xielu"'),
        ({"rope_scaling": {"rope_type": "novel"}}, '"novel"'),
    ],
)
def test_a_config_is_refused_before_a_download(narrow, tmp_path, hub, settings, named):
    config = json.loads((narrow / "config.json").read_text()) | settings
    hub.files |= {"config.json": json.dumps(config).encode(), "model.safetensors": b"weights"}
    assert named in refusal(REPOSITORY, "--tokenizer", narrow, env=hub_settings(hub, tmp_path))
    assert downloaded(tmp_path) == {"config.json"}


def test_a_named_method_must_be_the_checkpoints(narrow, tmp_path):
    assert "not quantized with awq" in refusal(narrow, "-q", "awq")
    assert "needs a GGUF model" in refusal(narrow, "--load-format", "gguf")
    quantized.save_quantized(narrow, tmp_path / "model", "gptq")
    assert "quantized with gptq, not awq" in refusal(tmp_path / "model", "-q", "awq")
    edit_config(tmp_path / "model", remove=["quantization_config"])
    (tmp_path / "model/quantize_config.json").write_text('{"bits": 4}')
    assert "quantized with gptq, not fp8" in refusal(tmp_path / "model", "-q", "fp8")


@pytest.mark.parametrize(
    ("form", "method"),
    [
        ("fp8-modelopt", "modelopt"),
        ("fp8-fbgemm", "fbgemm_fp8"),
        (float4.model_optimizer, "modelopt_fp4"),
        (float4.bitsandbytes, "bitsandbytes"),
    ],
)
def test_a_writer_may_be_named(narrow, tmp_path, form, method):
    assert f"not quantized with {method}" in refusal(narrow, "-q", method)
    quantized.save_quantized(narrow, tmp_path / "model", form)
    with Server(tmp_path / "model", "-q", method) as server:
        assert len(prompt_scores(server, [1, 2, 3])) == 2
