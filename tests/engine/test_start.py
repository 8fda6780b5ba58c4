"""A model that cannot be served ends the program with one message that names the cause."""

import resource
import subprocess

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.models import edit_config, tiny_model
from support.refusal import refusal
from support.replies import complete, random_tokens
from support.server import SMALL_MODEL, Server


@pytest.fixture
def folder(tmp_path):
    return tiny_model(tmp_path)


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"architectures": ["MambaForCausalLM"]}, ["MambaForCausalLM", "LlamaForCausalLM"]),
        ({"num_hidden_layers": 3}, ["no tensor model.layers.2."]),
        ({"num_hidden_layers": 1}, ["does not explain", "model.layers.1."]),
        ({"intermediate_size": 64}, ["gate_proj", "[100, 72]", "[64, 72]"]),
        ({"hidden_size": "big"}, ["hidden_size", "whole number"]),
        ({"num_key_value_heads": 4}, ["6 attention heads"]),
        ({"rms_norm_eps": -1}, ["epsilon"]),
        ({"hidden_act": "swoosh"}, ["swoosh"]),
        ({"rope_parameters": {"rope_type": "spiral"}}, ["spiral", "yarn"]),
        ({"quantization_config": {"quant_method": "hqq"}}, ["hqq"]),
    ],
)
def test_mismatched_config(folder, changes, words):
    edit_config(folder, **changes)
    message = refusal(folder)
    assert all(word in message for word in words), message


def test_missing_and_cut_off_files(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert "model.safetensors" in refusal(folder)
    weights.unlink()
    assert "safetensors" in refusal(folder)
    (folder / "config.json").unlink()
    assert "config.json" in refusal(folder)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--max-model-len", 2000], ["1024", "VLLM_ALLOW_LONG_MAX_MODEL_LEN"]),
        (["--num-gpu-blocks-override", 4], ["64 tokens", "--max-model-len"]),
        (["--override-generation-config", '{"top_p": 0}'], ["top_p", "--override-generation-config"]),
        (["--speculative-config", '{"method": "ngram", "model": "draft"}'], ["takes no"]),
        (["--kv-cache-memory-bytes", "4000G"], ["not enough memory"]),
        (
            ["--load-format", "dummy", "--hf-overrides", '{"intermediate_size": 60000000, "num_hidden_layers": 99}'],
            ["not enough memory"],
        ),
    ],
)
def test_limits(folder, flags, words):
    message = refusal(folder, *flags)
    assert all(word in message for word in words), message


@pytest.mark.unsanitized
def test_too_little_memory():
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))

    assert "not enough memory" in refusal(SMALL_MODEL, "--dtype", "float32", preexec_fn=limit_memory)


def test_automatic_length_fits_the_cache(folder):
    with Server(folder, "--num-gpu-blocks-override", 4, "--max-model-len", "auto") as server:
        assert len(complete(server, [1] * 60, max_tokens=None, ignore_eos=True)["token_ids"]) == 4


def test_threads_follow_the_affinity_mask(folder):
    process = psutil.Process()
    cores = process.cpu_affinity()
    process.cpu_affinity(cores[:1])
    try:
        with Server(folder) as server:
            assert "1 thread," in server.log()
    finally:
        process.cpu_affinity(cores)


def test_made_up_weights_need_only_a_config(folder):
    subprocess.run(["find", folder, "-type", "f", "!", "-name", "config.json", "-delete"], check=True)
    with Server(folder, "--load-format", "dummy") as server:
        assert len(complete(server, "Hello", max_tokens=5, ignore_eos=True)["token_ids"]) == 5


def test_a_request_that_overflows_harms_no_other(folder):
    edit_tensors(folder, lambda tensors: tensors["model.embed_tokens.weight"][7].fill_(torch.nan))
    good = [token for token in random_tokens(20) if token != 7]
    with Server(folder, "--no-enable-prefix-caching") as server:
        before = complete(server, good, logprobs=1, logit_bias={"7": -100})
        response = server.post("/v1/completions", {"prompt": [7] * 50})
        assert response.status_code == 500 and "not finite" in response.text
        assert complete(server, good, logprobs=1, logit_bias={"7": -100})["logprobs"] == before["logprobs"]


@pytest.mark.unsanitized
def test_memory_at_start_and_while_scoring():
    weights = 269_030_016
    with Server(SMALL_MODEL) as server:
        process = psutil.Process(server.process.pid)
        complete(server, "Hello", max_tokens=4)
        at_start = process.memory_info().rss
        assert at_start < 1.1 * weights + (100 << 20)
        complete(server, random_tokens(1500), max_tokens=1, prompt_logprobs=1)
        with open(f"/proc/{process.pid}/status") as status:
            peak = next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))
        assert peak - at_start < 1500 * 49152 * 4 / 2
