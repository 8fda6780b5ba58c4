"""An embedding has the same bits whatever else happens."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from support import gpu
from support.encoders import tiny_pooler
from support.server import Server

MEAN = ("--pooler-config.pooling_type", "MEAN")
RANDOM = random.Random(0)
PREFIX = [RANDOM.randrange(5, 200) for _ in range(70)]
INPUTS = [
    PREFIX[: RANDOM.choice([0, 70])] + RANDOM.choices(range(5, 200), k=k) for k in (1, 2, 15, 16, 17, 40, 90, 260)
]
CRAMPED = ("--block-size", 5, "--num-gpu-blocks-override", 110, "--max-model-len", 340, "--max-num-batched-tokens", 37)


def embed(server, inputs, task=None):
    response = server.post("/pooling", {"input": inputs, "task": task})
    assert response.status_code == 200, response.text
    return [item["data"] for item in response.json()["data"]]


def alone(server, task=None):
    return [embed(server, [tokens], task)[0] for tokens in INPUTS]


def assert_same_in_a_crowd(server, expected, task=None):
    orders = [random.Random(seed).choices(range(len(INPUTS)), k=count) for seed, count in enumerate([1, 3, 8, 40])]
    with ThreadPoolExecutor(len(orders)) as pool:
        replies = list(pool.map(lambda order: embed(server, [INPUTS[index] for index in order], task), orders))
    assert replies == [[expected[index] for index in order] for order in orders]


@pytest.mark.parametrize(
    "family, flags",
    [
        ("bert", MEAN),
        ("bert", ("--quantization", "int8")),
        ("modernbert", MEAN),
        ("modernbert", ("--tensor-parallel-size", 2)),
        ("modernbert", ("--pipeline-parallel-size", 2)),
        ("qwen3", ()),
        ("qwen3", (*MEAN, "--pipeline-parallel-size", 2)),
        ("qwen3", MEAN),
        ("qwen3_next", MEAN),
    ],
)
def test_alone_and_in_any_batch(family, flags, tmp_path):
    tiny_pooler(tmp_path, family)
    with Server(tmp_path, *flags, "--no-enable-prefix-caching") as server:
        expected = {task: alone(server, task) for task in ("embed", "token_embed")}
        assert_same_in_a_crowd(server, expected["embed"])
    for env in {}, {"OUTRIDER_FORCE_ASYNC": "1"}:
        with Server(tmp_path, *flags, *CRAMPED, env=env) as server:
            for task, vectors in expected.items():
                assert_same_in_a_crowd(server, vectors, task)
            cached = server.metrics()["vllm:prefix_cache_hits_total"]
            assert (cached > 0) == (family == "qwen3" and not flags)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("family, settings", [("bert", {}), ("modernbert", {"classifier_pooling": "mean"})])
def test_an_emulated_gpu_agrees_with_the_cpu(family, settings, ranks, tmp_path):
    tiny_pooler(tmp_path, family, transformers.AutoModelForSequenceClassification, num_labels=3, **settings)
    with Server(tmp_path, "--dtype", "float32") as server:
        expected = alone(server)
    flags = "--dtype", "float32", "--device", "cuda", "--tensor-parallel-size", ranks, *gpu.SMALL_CACHE
    with Server(tmp_path, *flags, env=gpu.emulated(gpus=ranks)) as server:
        actual = alone(server)
        assert embed(server, INPUTS[::-1]) == actual[::-1]
    torch.testing.assert_close(torch.tensor(actual), torch.tensor(expected), atol=1e-3, rtol=0)
