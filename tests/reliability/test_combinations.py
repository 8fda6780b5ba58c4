"""Whatever the set-up and whatever else clients do, a reply is the one that it would be alone, with plain decoding.

OUTRIDER_SEEDS is a number of seeds, or a range such as 40-60. A seed fixes the set-up and the clients' actions, but not
which step each action meets.
"""

import dataclasses
import itertools
import os
import random

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.adapters import module_flags
from support.gpu import emulated
from support.models import RECURRENT
from support.server import Server, wait_until
from support.setups import CONTEXT, Setup
from support.traffic import Call, Clients

pytestmark = pytest.mark.filterwarnings("ignore")

SEEDS = range(*map(int, os.environ.get("OUTRIDER_SEEDS", "9").split("-")))
# A third of them also run on emulated GPUs, which are slow.
GPU_CASES = list(zip(SEEDS[::3], itertools.cycle(["vgpu", "failing", "full"])))
ACTIONS = 40
MOST_ROUNDS = 8
CONTROLS = ("--enable-lora", "--allow-runtime-lora-updating", "--dev-mode")


def check_replies(sent, plain):
    replies = [each.call.finish() for each in sent]
    for each, reply in zip(sent, replies, strict=True):
        alone = Call(plain, each.call.body | {"model": each.weights, "stream": False}).finish()
        assert len(alone) == each.call.body.get("n", 1)
        assert reply == alone, f"the reply to {each.call.body}, with the adapter {each.weights}"
    return len(replies)


def check_blocks_come_back(server):
    def is_idle():
        metrics = server.metrics()
        return metrics["vllm:num_requests_running"] == metrics["vllm:num_requests_waiting"] == 0

    wait_until(lambda: server.http.get("/load").json()["server_load"] == 0 and is_idle(), "all requests to end")
    assert server.metrics()["vllm:kv_cache_usage_perc"] == 0


def what_happened(server, setup):
    """Counts of all that this set-up must show, or its replies would prove little."""
    metrics = server.metrics()
    samples = [s for family in text_string_to_metric_families(server.http.get("/metrics").text) for s in family.samples]
    counts = {
        "preemptions": metrics["vllm:num_preemptions_total"],
        "aborts": sum(sample.value for sample in samples if sample.labels.get("finished_reason") == "abort"),
    }
    if setup.prefix_caching:
        counts["cached tokens"] = metrics["vllm:prefix_cache_hits_total"]
    if setup.proposer != "none" and not setup.adaptive:  # An adaptive engine may rightly draft nothing.
        counts["accepted drafts"] = metrics["vllm:spec_decode_num_accepted_tokens_total"]
        counts["rejected drafts"] = metrics["vllm:spec_decode_num_draft_tokens_total"] - counts["accepted drafts"]
    return counts


@pytest.mark.parametrize(("seed", "device"), [(seed, "cpu") for seed in SEEDS] + GPU_CASES)
def test_everything_combines(seed, device, tmp_path):
    check_setup(Setup.draw(seed), device, tmp_path)


@pytest.mark.parametrize("family", RECURRENT)
def test_recurrent_layers_combine(family, tmp_path):
    drawn = Setup.draw(SEEDS[0] + list(RECURRENT).index(family))
    proposer = "eagle3" if drawn.proposer == "none" else drawn.proposer
    check_setup(dataclasses.replace(drawn, family=family, proposer=proposer, prefix_caching=True), "cpu", tmp_path)


@pytest.mark.parametrize(("family", "seed"), [("glm_moe_dsa", 1), ("deepseek_v4", 2)])
def test_sparse_attention_combines(family, seed, tmp_path):
    setup = dataclasses.replace(Setup.draw(SEEDS[0] + seed), family=family, proposer="itself", prefix_caching=True)
    check_setup(setup, "cpu", tmp_path)


@pytest.mark.parametrize(
    ("device", "layout"),
    [
        ("cpu", {"family": "qwen3_5_moe_text", "ranks": 2, "whole_experts": True, "stages": 3, "second_tier": "disk"}),
        (
            "full",
            {"family": "mixtral", "ranks": 1, "host_experts": 1, "stages": 2, "replicas": 2, "second_tier": "host"},
        ),
    ],
    ids=["cpu", "gpus"],
)
def test_layouts_combine(device, layout, tmp_path):
    plain = {"whole_experts": False, "replicas": 1, "proposer": "ngram", "adaptive": False, "prefix_caching": True}
    check_setup(dataclasses.replace(Setup.draw(SEEDS[0] + 1), **plain | layout), device, tmp_path)


def check_setup(setup, device, tmp_path):
    seed = setup.seed
    gpus = {} if device == "cpu" else emulated(device, gpus=setup.devices)
    print(f"OUTRIDER_SEEDS={seed}-{seed + 1} repeats {setup}")
    model = setup.save_model(tmp_path / "model")
    adapters = setup.save_adapters(model, tmp_path, 3)
    with (
        Server(model, *setup.plain_flags(), *module_flags({folder: folder for folder in adapters}), env=gpus) as plain,
        Server(model, *setup.flags(model, tmp_path / "draft"), *CONTROLS, env=gpus or setup.environment()) as server,
    ):
        clients = Clients(server, random.Random(seed), adapters, CONTEXT)
        replies = 0
        try:
            for _ in range(MOST_ROUNDS):
                replies += check_replies(clients.play(ACTIONS), plain)
                check_blocks_come_back(server)
                if all((counts := what_happened(server, setup)).values()):
                    break
        finally:
            print(*[line for line in server.log().splitlines() if " info " not in line], sep="\n")
    print({"replies": replies} | counts)
    assert all(counts.values()), counts
