"""Reads files that PyTorch and safetensors wrote, whole and damaged."""

import argparse
import json
import os
import random
import struct
import zipfile

import pytest
import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import save_file

from checkpoint import probe

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
SMALL_FLOATS = [torch.float8_e4m3fn, torch.float8_e5m2]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]


def save_legacy(tensors, path):
    torch.save(tensors, path, _use_new_zipfile_serialization=False)


WRITERS = {
    "safetensors": ("model.safetensors", save_file),
    "zip": ("pytorch_model.bin", torch.save),
    "zip, protocol 4": ("pytorch_model.bin", lambda tensors, path: torch.save(tensors, path, pickle_protocol=4)),
    "legacy": ("pytorch_model.bin", save_legacy),
}
each_writer = pytest.mark.parametrize(("name", "write"), WRITERS.values(), ids=WRITERS)
each_container = pytest.mark.parametrize("write", [torch.save, save_legacy])


def sample(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))) * 10


def as_read(tensors):
    def describe(tensor):
        packed = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().reshape(-1))
        return (
            str(tensor.dtype).removeprefix("torch."),
            str(list(tensor.shape)),
            bytes(packed.view(torch.uint8).tolist()),
        )

    return {name: describe(tensor) for name, tensor in tensors.items()}


def save_shards(folder, safe=True):
    tensors = {f"layers.{i}.weight": sample(8, 8 + i) for i in range(5)}
    save_torch_state_dict(tensors, folder, max_shard_size=700, safe_serialization=safe)
    return tensors, sorted(folder.glob("*-of-*"))


@each_writer
def test_every_type_and_rank(tmp_path, name, write):
    tensors = {str(dtype): sample(33, 17).to(dtype) for dtype in FLOATS + SMALL_FLOATS + INTEGERS}
    tensors |= {"scalar": sample(), "empty": sample(0, 4), "größe": sample(2, 3, 4, 5)}
    write(tensors, tmp_path / name)
    assert probe.load(tmp_path).tensors == as_read(tensors)


@each_container
def test_views_of_one_storage(tmp_path, write):
    base = sample(6, 20, 30)
    tensors = {
        "whole": base,
        "tied": base,
        "row": base[2],
        "transposed": base[1].T,
        "permuted": base.permute(2, 0, 1),
        "stepped": base[1:, ::3, 5:9],
        "expanded": base[0, 0].expand(4, 30),
        "parameter": torch.nn.Parameter(base[3]),
    }
    write(tensors, tmp_path / "pytorch_model.bin")
    assert probe.load(tmp_path).tensors == as_read(tensors)


@each_container
def test_state_dictionary_inside_a_training_checkpoint(tmp_path, write):
    state = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3)).state_dict()
    write({"step": 7, "loss": 0.5, "state_dict": state}, tmp_path / "pytorch_model.bin")
    assert probe.load(tmp_path).tensors == as_read(state)


@pytest.mark.parametrize("safe", [True, False])
def test_shards_and_not_their_duplicate(tmp_path, safe):
    tensors, shards = save_shards(tmp_path, safe)
    save_file({"duplicate": sample(2)}, tmp_path / "consolidated.safetensors")
    assert len(shards) > 1
    assert probe.load(tmp_path).tensors == as_read(tensors)


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("medusa_lm_head.pt", "model"),
        ("medusa_lm_head.safetensors", "model"),
        ("model-00001-of-00001.safetensors", "model"),
        ("adapter_model.safetensors", "adapter"),
        ("adapter_model.bin", "adapter"),
    ],
)
def test_names_of_draft_heads_and_adapters(tmp_path, name, role):
    tensors = {"0.0.linear.weight": sample(4, 4)}
    (save_file if name.endswith("safetensors") else torch.save)(tensors, tmp_path / name)
    save_file({"input_embeddings": sample(1, 4)}, tmp_path / "new_embeddings.safetensors")
    assert probe.load(tmp_path, role=role).tensors == as_read(tensors)


def test_format_chooses_between_files(tmp_path):
    torch.save({"pickled": sample(1)}, tmp_path / "pytorch_model.bin")
    assert "use --load-format auto" in probe.refusal(tmp_path, format="safetensors")
    save_file({"safe": sample(1)}, tmp_path / "model.safetensors")
    assert list(probe.load(tmp_path).tensors) == ["safe"]
    assert list(probe.load(tmp_path, format="pt").tensors) == ["pickled"]


@each_container
def test_pickled_code_is_refused_by_name_and_not_run(tmp_path, write):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for value, name in [(MakesFolder(), "posix.mkdir"), (argparse.Namespace(), "argparse.Namespace")]:
        write({"weight": sample(2), "extra": value}, tmp_path / "pytorch_model.bin")
        assert f"names {name}, which is not tensor data" in probe.refusal(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("config.json", b"{}", "has no weights"),
        ("model.gguf", b"GGUF", "model.gguf is damaged"),
        ("adapter_model.safetensors", b"", "holds a LoRA adapter"),
        ("model-00002-of-00003.safetensors", b"", "add the index"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("pytorch_model.bin", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.safetensors", b"<!doctype html>", "does not begin as"),
        ("pytorch_model.bin", b"<!doctype html>", "does not begin as"),
        ("model.safetensors.index.json", b"[]", "no weight_map"),
        ("model.safetensors.index.json", b'{"weight_map": {"w": "../w.safetensors"}}', "not a file inside"),
    ],
)
def test_folders_without_usable_weights(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert expected in probe.refusal(tmp_path)
    assert (expected if name.endswith(".gguf") else "is a file; name the folder") in probe.refusal(tmp_path / name)


def test_mismatched_and_missing_shards(tmp_path):
    _, shards = save_shards(tmp_path)
    shards[0].write_bytes(shards[1].read_bytes())
    assert f"{shards[0]} lacks tensor layers.0.weight" in probe.refusal(tmp_path)
    shards[0].unlink()
    assert f"{shards[0]} is missing" in probe.refusal(tmp_path)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"shape": [1 << 62, 1 << 62]}, "too large to exist"),
        ({"shape": [-2]}, "no valid shape"),
        ({"shape": [3]}, "needs 12 bytes"),
        ({"shape": [1]}, "needs 4 bytes"),
        ({"data_offsets": [16, 8]}, "no valid data_offsets"),
        ({"data_offsets": [4, 12]}, "overlaps"),
        ({"data_offsets": [(1 << 63) - 9, (1 << 63) - 1]}, "cut off"),
        ({"dtype": "C64"}, "unsupported type C64"),
    ],
)
def test_safetensors_header_is_not_trusted(tmp_path, change, expected):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    header = json.dumps({"a": entry, "b": entry | {"data_offsets": [8, 16]} | change}).encode()
    (tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(16))
    message = probe.refusal(tmp_path)
    assert expected in message and "model.safetensors" in message


def test_compressed_archive(tmp_path):
    torch.save({"weight": sample(4)}, tmp_path / "plain")
    with zipfile.ZipFile(tmp_path / "plain") as plain, zipfile.ZipFile(tmp_path / "pytorch_model.bin", "w") as packed:
        for name in plain.namelist():
            packed.writestr(name, plain.read(name), zipfile.ZIP_DEFLATED)
    assert "compressed" in probe.refusal(tmp_path)


@each_writer
def test_cut_off_file_is_named(tmp_path, name, write):
    write({"a": sample(5, 4), "b": sample(3)}, tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    for length in [0, 1, len(whole) - 1, *random.Random(0).sample(range(len(whole)), 12)]:
        (tmp_path / name).write_bytes(whole[:length])
        message = probe.refusal(tmp_path)
        assert name in message and "cut off" in message


@each_writer
def test_changed_bytes_never_crash(tmp_path, name, write):
    write({"a": sample(5, 4), "b": sample(3)}, tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    generator = random.Random(0)
    for _ in range(50):
        changed = bytearray(whole)
        changed[generator.randrange(min(len(whole), 450))] = generator.randrange(256)
        (tmp_path / name).write_bytes(changed)
        done = probe.run(tmp_path)
        assert done.returncode == 0 or (done.returncode == 1 and name.encode() in done.stderr), done.stderr
