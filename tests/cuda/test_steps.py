"""What steps ask of the driver, as the emulator counts it.

With -s, the tests print their counts. OUTRIDER_LOADS is how many times the mixed load runs, and OUTRIDER_LAYER=8b
counts a layer of Llama-3.1-8B on an H100's multiprocessors, which takes minutes.
"""

import contextlib
import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.adapters import module_flags, save_adapter
from support.gpu import SMALL_CACHE, counts, emulated
from support.models import tiny_model
from support.proposers import PROPOSERS, speculation_flags
from support.replies import NO_SPECULATION, complete, random_tokens
from support.server import Server, wait_until

pytestmark = pytest.mark.filterwarnings("ignore")

LOADS = int(os.environ.get("OUTRIDER_LOADS", "2"))
# Hidden and inner features, heads, key heads, the context, and the GPU.
LAYER = {
    "small": (256, 512, 2, 1, 100, {}),
    "8b": (4096, 14336, 32, 8, 17, {"multiprocessors": 132, "memory": 4 << 30}),
}[os.environ.get("OUTRIDER_LAYER", "small")]
STARTS = ("replays", "captures", "launches")
STEADY = {"prompt": [1, 2, 3], "ignore_eos": True}
KINDS = [
    {},
    {"temperature": 1, "model": "adapter"},
    {"temperature": 0.8, "top_k": 5, "top_p": 0.9, "logprobs": 2},
    {"repetition_penalty": 1.3, "frequency_penalty": 0.1, "model": "adapter"},
    {"temperature": 1, "allowed_token_ids": [64, 65], "logit_bias": {"64": 1}},
    {"temperature": 1, "structured_outputs": {"regex": "[a-z]{600}"}},
    {"min_p": 0.1, "temperature": 0.5, "bad_words": ["ab"]},
]


@pytest.fixture
def model(request, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    folder = tiny_model(tmp_path / "model", vocab_size=272, num_hidden_layers=getattr(request, "param", 3), **sizes)
    save_adapter(folder, folder / "adapter")
    return folder


@pytest.fixture
def serve(model, tmp_path):
    """Gives a server, and a function for its counts so far."""

    @contextlib.contextmanager
    def start(*flags, profile="vgpu", **variables):
        report = tmp_path / "report.json"
        common = (*module_flags({"adapter": model / "adapter"}), "--kv-cache-memory-bytes", "32M", "--dtype", "float32")
        with Server(model, *common, *flags, env=emulated(profile, gpus=2, report=report) | variables) as server:
            yield server, lambda: Counter(counts(report) | server.metrics())

    return start


@pytest.mark.parametrize("eager", [False, True])
def test_a_step_waits_once_and_one_gpu_never_loads_nccl(serve, eager):
    with serve(*NO_SPECULATION, *["--enforce-eager"] * eager) as (server, totals):
        complete(server, **STEADY, max_tokens=20)
        before = totals()
        complete(server, **STEADY, max_tokens=20)
        more = totals() - before
    # The engine also waits once when it falls idle.
    assert more["synchronizations"] in (20, 21, 22)
    assert more["waits_after_replays"] in ([0] if eager else (19, 20))
    assert more["allocations"] == more["graph_captures"] == before["nccl_loads"] == 0


@pytest.mark.parametrize("model", [16], indirect=True)  # So deep that a head pays.
def test_a_step_with_an_eagle3_tree_an_adapter_and_a_seed_waits_once(model, serve, tmp_path):
    head = PROPOSERS["eagle3"](model, tmp_path / "head")
    request = STEADY | {"model": "adapter", "temperature": 2, "seed": 1, "allowed_token_ids": [64, 65, 66, 67]}
    # Lookup finds no match so long, which leaves every draft to the head.
    with serve(*speculation_flags(head, num_speculative_tokens=1, prompt_lookup_min=32, prompt_lookup_max=32)) as (
        server,
        totals,
    ):
        complete(server, **request | {"prompt": random_tokens(100)}, max_tokens=50)  # It learns that rows are cheap.
        before = totals()
        complete(server, **request | {"seed": 2}, max_tokens=100)
        more = totals() - before
    steps, drafts = more["vllm:iteration_tokens_total_count"], more["vllm:spec_decode_num_drafts_total"]
    drafted, accepted = (more[f"vllm:spec_decode_num_{kind}_tokens_total"] for kind in ("draft", "accepted"))
    print(f"{steps} steps verified {drafts} trees of {drafted} tokens, and waited {more['synchronizations']} times")
    assert drafted > drafts > steps / 2 and accepted > 0, "a chain has one token, so the others are branches"
    assert steps <= more["synchronizations"] <= steps + 2


def count_launches(server, totals):
    """The reply, the steps and the graph launches of a long request, after a short one."""
    request = STEADY | {"model": "adapter", "temperature": 1, "structured_outputs": {"regex": "[a-z]{600}"}, "seed": 1}
    complete(server, **request, max_tokens=20)
    before = totals()
    reply = complete(server, **request, max_tokens=100)
    after = totals()
    assert after["risked_deadlocks"] == 0
    more = after - before
    steps = more["vllm:iteration_tokens_total_count"]
    print(f"{steps} steps took {more['graph_launches']} graph launches")
    return reply, steps, more["graph_launches"]


@pytest.mark.parametrize(
    ("method", "gpus", "draft_gpus"),
    [("none", 1, 1), ("eagle3", 1, 1), ("none", 2, 1), ("eagle3", 2, 1), ("eagle3", 2, 2)],
)
def test_a_decoding_step_is_one_graph_launch_on_each_gpu_even_with_a_grammar(
    model, serve, tmp_path, method, gpus, draft_gpus
):
    drafts = NO_SPECULATION
    if method != "none":
        head = PROPOSERS[method](model, tmp_path / "head")
        drafts = speculation_flags(
            head, adaptive=False, num_speculative_tokens=3, draft_tensor_parallel_size=draft_gpus
        )
    with serve(*drafts, "--tensor-parallel-size", gpus, profile="vgpu" if gpus == 1 else "full") as (server, totals):
        _, steps, launches = count_launches(server, totals)
        assert (totals()["nccl_transfers"] > steps) == (gpus > 1)
    # Only a request's first and last steps differ from the others.
    assert 70 < steps <= launches / gpus <= steps + 16


def test_gpus_that_outrun_the_host_get_their_passes_sooner_and_give_the_same_reply(model, serve, tmp_path):
    drafts = speculation_flags(PROPOSERS["eagle3"](model, tmp_path / "head"), adaptive=False, num_speculative_tokens=3)

    def run(**variables):
        with serve(*drafts, "--tensor-parallel-size", 2, profile="full", **variables) as (server, totals):
            reply, steps, launches = count_launches(server, totals)
        assert launches / 2 > 2 * steps
        return reply

    # So brief a time ends at any point of a step, and at another on each GPU.
    assert run(OUTRIDER_EMULATED_BUSY_MICROSECONDS="30") == run(OUTRIDER_CUDA_JOIN_GRAPHS="0")


def test_on_several_gpus_the_batches_of_a_bucket_share_their_graphs(serve):
    with serve(*NO_SPECULATION, "--tensor-parallel-size", 2, profile="full") as (server, totals):
        complete(server, **STEADY, temperature=1, n=8, max_tokens=4)
        before = totals()
        for sequences in (5, 6, 7):
            complete(server, **STEADY, temperature=1, n=sequences, max_tokens=4)
        more = totals() - before
    assert more["graph_captures"] == 0 and more["graph_launches"] >= 3 * 3 * 2 and more["nccl_transfers"] > 0


def decode_from_256_sequences_to_one(server, totals, seed):
    """The counts from when the last prompt is done."""

    def send(index):
        fields = KINDS[(index + seed) % len(KINDS)] | {"seed": seed + index, "max_tokens": 12 + 600 // (index + 3)}
        complete(server, random_tokens(1 + index % 5, seed + index), ignore_eos=True, **fields)

    prompts = totals()["vllm:prompt_tokens_total"] + sum(1 + index % 5 for index in range(256))
    with ThreadPoolExecutor(256) as pool:
        replies = pool.map(send, range(256))
        wait_until(lambda: totals()["vllm:prompt_tokens_total"] == prompts, "all prompts to be done")
        before = totals()
        assert before["vllm:num_requests_running"] > 192
        list(replies)
    return totals() - before


@pytest.mark.parametrize(("method", "most_shapes"), [("none", 24), ("eagle3", 64)])
def test_each_shape_of_a_mixed_load_is_recorded_once_and_then_replayed(model, serve, tmp_path, method, most_shapes):
    drafts = NO_SPECULATION
    if method != "none":
        drafts = speculation_flags(
            PROPOSERS[method](model, tmp_path / "head"), adaptive=False, num_speculative_tokens=2
        )
    with serve(*drafts) as (server, totals):
        loads = [decode_from_256_sequences_to_one(server, totals, 300 * number) for number in range(LOADS)]
    replays, captures, launches = (sum(load[f"waits_after_{kind}"] for load in loads) for kind in STARTS)
    print(f"{replays} decoding steps were replays, {captures} recorded a graph, and {launches} launched kernels")
    kinds = ("graph_launches", "graphs_built", "children_replaced")
    graphs, built, replaced = (sum(load[kind] for load in loads) for kind in kinds)
    print(f"They launched {graphs} graphs; {built} were joined, and {replaced} passes were replaced in those")
    assert launches == 0 and captures <= most_shapes and replays > 100 * LOADS
    assert graphs < (2 if method == "none" else 3) * (replays + captures)  # Apart, they are 2 and 4.
    assert loads[-1]["waits_after_captures"] < loads[0]["waits_after_captures"] / 2


@pytest.mark.parametrize(
    ("precision", "bits"), [("--dtype=bfloat16", 16), ("--dtype=float16", 16), ("-q=fp8", 8.25), ("-q=int4", 4.5)]
)
def test_a_dense_layer_takes_eight_kernels_and_reads_its_weights_once(tiny, tmp_path, precision, bits):
    """The bytes are those of asynchronous copies, among which each block's copy of the row counts too."""
    hidden, inner, heads, key_heads, context, gpu = LAYER
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "head_dim": 128}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": key_heads}
    report = tmp_path / "report.json"
    env = emulated(report=report, capability=90, **gpu)
    env["VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"] = "600"
    flags = ("--load-format", "dummy", *precision.split("="), "--max-num-seqs", 1, "--max-model-len", 128)
    flags += ("--max-num-batched-tokens", 16, "--packed-cache-dir", tmp_path / "cache", *SMALL_CACHE, *NO_SPECULATION)

    def one_step(layers):
        with Server(
            tiny, *flags, "--hf-overrides", json.dumps(sizes | {"num_hidden_layers": layers}), env=env
        ) as server:
            totals = []
            for tokens in (1, 1, 2):  # The first caches the prompt.
                complete(server, random_tokens(context), max_tokens=tokens, ignore_eos=True)
                totals.append(Counter(counts(report)))
        return (totals[2] - totals[1]) - (totals[1] - totals[0])

    step = one_step(1)
    layer = one_step(2) - step
    projections = hidden * 128 * (heads + 2 * key_heads)  # int4 keeps a fifth bit of these.
    weights = (bits * (projections + hidden * (3 * inner + 128 * heads)) + projections * ("int4" in precision)) / 8
    share = layer["copied_bytes"] / (weights + (context + 1) * key_heads * 128 * 4)
    print(f"A layer takes {layer['kernels']} kernels, which copy {share:.3f} times its weights and cache")
    print(f"The rest of a step takes {step['kernels'] - layer['kernels']}")
    assert layer["kernels"] == 8 and 1 <= share <= 1.05
