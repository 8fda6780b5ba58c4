"""One model on four GPUs, with an EAGLE head on the first alone."""

import pytest
from support.gpu import SMALL_CACHE, counts, emulated, real
from support.heads import Eagle, Target
from support.models import tiny_model
from support.proposers import speculation_flags
from support.replies import NO_SPECULATION, all_at_once, prompt_scores, random_tokens, varied_requests
from support.server import Server

REQUESTS = varied_requests(6, longest_prompt=60, most_tokens=18)
TOKENS = random_tokens(20)
FLAGS = (*SMALL_CACHE, "--dtype", "float32", "--tensor-parallel-size", 4)


@pytest.fixture(scope="module")
def qwen2(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("qwen2"), "qwen2", hidden_size=64, num_attention_heads=8)


@pytest.fixture(scope="module")
def eagle(qwen2, tmp_path_factory):
    head = Eagle(Target(qwen2), fc_bias=True, qkv_bias=True).authors().save(tmp_path_factory.mktemp("eagle"))
    return speculation_flags({"model": str(head)}, adaptive=False, draft_tensor_parallel_size=1)


@pytest.fixture(scope="module")
def cpu_scores(qwen2):
    with Server(qwen2, "--dtype", "float32") as server:
        return prompt_scores(server, TOKENS)


@pytest.fixture(scope="module")
def plain(qwen2):
    with Server(qwen2, *FLAGS, *NO_SPECULATION, env=emulated("vgpu", gpus=4)) as server:
        return all_at_once(server, REQUESTS)


def serve_with_drafts(qwen2, eagle, cpu_scores, env):
    with Server(qwen2, *FLAGS, *eagle, env=env) as server:
        assert "GPU 3" in server.log()
        assert prompt_scores(server, TOKENS) == pytest.approx(cpu_scores, abs=1e-4)
        replies = all_at_once(server, REQUESTS)
        assert server.metrics()["vllm:spec_decode_num_draft_tokens_total"] > 0
        return replies


@pytest.mark.parametrize(
    ("profile", "library", "uses_nccl"),
    [("vgpu", {}, False), ("full", {}, True), ("full", {"OUTRIDER_NCCL_LIBRARY": "/nowhere.so"}, False)],
    ids=["virtual GPUs", "NCCL", "NCCL is missing"],
)
def test_by_any_route_the_bits_are_those_of_plain_decoding(
    qwen2, eagle, cpu_scores, plain, tmp_path, profile, library, uses_nccl
):
    report = tmp_path / "report.json"
    assert serve_with_drafts(qwen2, eagle, cpu_scores, emulated(profile, gpus=4, report=report) | library) == plain
    assert (counts(report)["nccl_transfers"] > 100) == uses_nccl
    assert (counts(report)["nccl_loads"] > 0) == (not library)


def test_real_gpus(qwen2, eagle, cpu_scores):
    with Server(qwen2, *FLAGS, *NO_SPECULATION, env=real(gpus=4)) as server:
        expected = all_at_once(server, REQUESTS)
    assert serve_with_drafts(qwen2, eagle, cpu_scores, real(gpus=4)) == expected
