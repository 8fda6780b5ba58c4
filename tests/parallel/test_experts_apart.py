"""Whole experts on each rank, and experts in the host's memory beside a GPU. The oracles are Transformers and PEFT."""

import json
import os
import re
import subprocess

import pytest
import torch
from support.adapters import module_flags, save_adapter
from support.confinement import seeming_host
from support.gpu import SMALL_CACHE, counts, emulated
from support.models import load_reference, reference_scores, tiny_model
from support.refusal import refusal
from support.replies import (
    NO_SPECULATION,
    all_at_once,
    complete,
    one_by_one,
    prompt_scores,
    random_tokens,
    varied_requests,
)
from support.server import DATA, Server, binary

pytestmark = pytest.mark.filterwarnings("ignore")

TOKENS = random_tokens(40)
EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]
SMALL = (*SMALL_CACHE, "--max-model-len", 128, "--max-num-seqs", 16)
LAYOUTS = {
    "ranks": (("-ep", "-tp", 3), None),
    "more ranks than experts": (("-ep", "-tp", 2, "-dp", 3), None),
    "gpus": (("-ep", "-tp", 2), 2),
    "host": (("--cpu-expert-layers", 9), 1),
    "host and gpus": (("-ep", "-tp", 2, "--cpu-expert-layers", 1), 2),
}


def serve(model, layout, *flags):
    own, gpus = LAYOUTS[layout]
    return Server(model, *own, *SMALL, *flags, env=emulated("full", gpus=gpus) if gpus else {})


def error(server, expected, **fields):
    return (torch.tensor(prompt_scores(server, TOKENS, **fields)) - expected).abs().max()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_with_an_adapter_and_in_any_batch(layout, tmp_path):
    model = tiny_model(tmp_path / "model", "qwen3_moe")
    adapted = save_adapter(model, tmp_path / "adapter", target_modules=["v_proj"], target_parameters=EXPERTS)
    requests = [request | {"model": [None, "adapter"][i % 2]} for i, request in enumerate(varied_requests(4, 30, 9))]
    with serve(model, layout, "--dtype", "float32", *module_flags({"adapter": tmp_path / "adapter"})) as server:
        assert error(server, reference_scores(load_reference(model), TOKENS)) < 0.002
        assert error(server, reference_scores(adapted, TOKENS), model="adapter") < 0.002
        assert all_at_once(server, requests) == one_by_one(server, requests)


@pytest.mark.parametrize("family", ["deepseek_v3", "deepseek_v4", "gemma4_text", "gpt_oss", "nemotron_h"])
def test_every_way_of_routing(family, tmp_path):
    model = tiny_model(tmp_path, family)
    expected = reference_scores(load_reference(model), TOKENS)
    for layout in "ranks", "host":
        with serve(model, layout, "--dtype", "float32") as server:
            assert error(server, expected) < 0.002


def test_a_decoding_step_waits_once_for_each_layer_on_the_host(tmp_path):
    """Its results go back with the next launches, which are replayed as a graph."""
    model, report = tiny_model(tmp_path / "model", "mixtral", num_hidden_layers=3), tmp_path / "report"
    with Server(model, *SMALL, *NO_SPECULATION, "--cpu-expert-layers", 2, env=emulated(report=report)) as server:

        def cost(tokens):
            before = counts(report)
            complete(server, [1, 2, 3], max_tokens=tokens, ignore_eos=True)
            return {name: count - before[name] for name, count in counts(report).items()}

        cost(10)
        short, long = cost(10), cost(60)
    assert (long["synchronizations"] - short["synchronizations"]) / 50 <= 2 + 1.2
    assert long["launches"] - short["launches"] < 50


def test_a_model_that_does_not_fit_is_served_with_experts_on_the_host(tmp_path):
    model = tiny_model(tmp_path, "mixtral", num_hidden_layers=4, intermediate_size=4096, num_local_experts=8)
    flags = ["--dtype", "float32", "--max-model-len", 128, "--max-num-batched-tokens", 16, "--max-num-seqs", 2]
    env = emulated(memory=120 << 20)
    with Server(model, *flags, env=env) as server:
        assert re.search("the experts of [34] of 4 layers on the CPU", server.log())
        scores = torch.tensor(prompt_scores(server, TOKENS[:4]))
    assert (scores - reference_scores(load_reference(model), TOKENS[:4])).abs().max() < 0.002
    assert "not enough GPU memory" in refusal(model, *flags, "--cpu-offload-gb", 0, env=os.environ | env)


def large_config(name):
    """The larger releases, as changes to the published configs of their smaller siblings."""
    source = DATA / "model_configs" / {"gpt-oss-120b": "gpt-oss-20b", "Qwen3.5-35B-A3B": "Qwen3.6-35B-A3B-NVFP4"}[name]
    if not source.exists():
        pytest.skip("needs the published configs")
    config = json.loads((source / "config.json").read_text())
    if name == "gpt-oss-120b":
        return config | {
            "num_hidden_layers": 36,
            "num_local_experts": 128,
            "layer_types": config["layer_types"][:2] * 18,
        }
    return {key: value for key, value in config.items() if key != "quantization_config"}


@pytest.mark.parametrize("name", ["gpt-oss-120b", "Qwen3.5-35B-A3B"])
def test_plans_for_a_small_gpu(name, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(large_config(name)))

    def plan(host_bytes):
        command = [*seeming_host(tmp_path / "host", host_bytes), binary(), "serve", tmp_path, "--dry-run"]
        return subprocess.run(command, env=os.environ | emulated(memory=24 * 10**9), capture_output=True, text=True)

    result = plan(128 * 10**9)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    on_host, layers = map(int, re.search(r"experts of (\d+) of (\d+) layers on the CPU", result.stdout).groups())
    assert layers / 2 < on_host < layers
    assert int(re.search(r"Longest request +(\d+)", result.stdout)[1]) >= 65536
    assert "give the host more memory" in plan(16 * 10**9).stderr


def test_a_model_without_experts(tiny):
    assert "has no experts" in refusal(tiny, "-ep")
    with Server(tiny, "--cpu-offload-gb", 4, *SMALL, env=emulated()) as server:
        assert "Only experts are offloaded" in server.log()
