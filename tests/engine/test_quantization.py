"""Quantized weights and caches, and the files that keep the weights between starts."""

import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.models import load_reference, reference_scores, tiny_model
from support.replies import NO_SPECULATION, all_at_once, one_by_one, prompt_scores, random_tokens, varied_requests
from support.server import Server

TOKENS = random_tokens(300)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize(
    ("flag", "value", "tolerance"),
    [
        ("--quantization", "int8", 0.12),
        ("--quantization", "int4", 0.55),
        ("--kv-cache-dtype", "int8", 0.08),
        ("--kv-cache-dtype", "fp8", 0.2),
    ],
)
def test_close_to_transformers_and_one_answer(tmp_path, family, flag, value, tolerance):
    """A random model magnifies rounding far more than a trained one. tests/device bounds each kernel's own error."""
    reference = load_reference(tiny_model(tmp_path, family))
    requests = varied_requests()
    with Server(tmp_path, flag, value, "--threads", 1, "--no-enable-prefix-caching", *NO_SPECULATION) as server:
        assert (
            torch.tensor(prompt_scores(server, TOKENS)) - reference_scores(reference, TOKENS)
        ).abs().mean() < tolerance
        alone = one_by_one(server, requests)
    draft = ["--speculative-model", tmp_path, "--speculative-model-quantization", "int4"]
    with Server(tmp_path, flag, value, *draft, "--speculative-config.adaptive", "false") as server:
        assert all_at_once(server, requests) == alone
        assert server.metrics()["vllm:spec_decode_draft_acceptance_rate"] > 0.3


class Starts:
    def __init__(self, folder):
        self.model = tiny_model(folder / "model")
        self.cache = folder / "packed"

    def scores(self, *flags):
        with Server(self.model, "-q", "int4", "--packed-cache-dir", self.cache, *flags) as server:
            self.log = server.log()
            return prompt_scores(server, TOKENS[:30])

    def files(self):
        return {path: path.stat().st_ino for path in sorted(self.cache.glob("*"))}


@pytest.fixture
def starts(tmp_path):
    return Starts(tmp_path)


def test_a_second_start_reads_what_the_first_wrote(starts):
    first = starts.scores()
    files = starts.files()
    assert len(files) == 10
    assert (starts.scores(), starts.files()) == (first, files)


def test_damaged_files_are_made_again(starts):
    first = starts.scores()
    flipped, cut, empty, swapped, *others = starts.files()
    sound = flipped.read_bytes()
    flipped.write_bytes(sound[:500] + bytes([sound[500] ^ 1]) + sound[501:])
    cut.write_bytes(cut.read_bytes()[:-1])
    empty.write_bytes(b"")
    swapped.write_bytes(others[0].read_bytes())
    assert starts.scores() == first
    assert starts.log.count("is damaged") == 4 and flipped.read_bytes() == sound


def test_changed_weights_are_not_served_from_the_cache(starts):
    first = starts.scores()
    weights = starts.model / "model.safetensors"
    before = weights.stat()
    weights.write_bytes((tiny_model(starts.model.with_name("other"), seed=1) / weights.name).read_bytes())
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert first != starts.scores() == starts.scores("--packed-cache-size", 0)


def test_the_cache_knows_weights_by_their_contents(starts):
    first, files = starts.scores(), set(starts.files())
    starts.model = shutil.copytree(starts.model, starts.model.with_name("moved"))
    assert (starts.scores(), set(starts.files())) == (first, files)
    tensors = load_file(starts.model / "model.safetensors")
    tensors["model.layers.1.mlp.down_proj.weight"][-1, -1] += 1
    save_file(tensors, starts.model / "model.safetensors")
    assert starts.scores() != first and len(set(starts.files()) - files) == 1


def test_the_cap_and_the_off_switch(starts):
    first = starts.scores("--packed-cache-size", 0)
    assert not starts.cache.exists()
    for seed in (0, 1):
        tiny_model(starts.model, seed=seed)
        assert (starts.scores("--packed-cache-size", "60k") == first) == (seed == 0)
        assert 30_000 < sum(path.stat().st_size for path in starts.files()) <= 60_000


def test_a_folder_that_cannot_be_written_only_costs_time(starts):
    first = starts.scores("--packed-cache-size", 0)
    starts.cache.write_text("a file where the folder should be")
    assert starts.scores() == first
    assert starts.log.count("cannot keep quantized weights") == 1
