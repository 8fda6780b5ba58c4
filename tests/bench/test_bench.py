"""The benchmarks count the work that they were asked for. Nothing here depends on how long it took."""

import json
import re
import subprocess

import pytest
from support.server import Server, binary, free_port


def bench(*arguments):
    return subprocess.run([binary(), "bench", *map(str, arguments)], capture_output=True, text=True, timeout=300)


def test_latency(tiny, tmp_path):
    sizes = ["--input-len", 9, "--output-len=5", "--batch-size", 2, "--num-iters-warmup", 1, "--num_iters", 3]
    result = bench("latency", "--model", tiny, *sizes, "-q", "int8", "--output-json", tmp_path / "out.json")
    assert "barriers each" in result.stdout, result.stderr
    saved = json.loads((tmp_path / "out.json").read_text())
    assert len(saved["latencies"]) == 3 and saved["percentiles"]["50"] == sorted(saved["latencies"])[1]


def test_throughput_on_random_and_sharegpt_prompts(tiny, tmp_path):
    result = bench("throughput", "--model", tiny, "--input-len", 20, "--output-len", 7, "--num-prompts", 6, "--n", 2)
    assert re.findall(r"tokens:  (\d+)", result.stdout) == ["120", "84"]
    turns = [{"from": "human", "value": "Hello there"}, {"from": "gpt", "value": "Hi you"}]
    (tmp_path / "chats.json").write_text(json.dumps([{"conversations": turns}, {"conversations": []}]))
    dataset = ["--dataset-name", "sharegpt", "--dataset-path", tmp_path / "chats.json"]
    result = bench("throughput", "--model", tiny, *dataset, "--num-prompts", 3)
    assert re.findall(r"tokens:  (\d+)", result.stdout) == ["33", "18"]


@pytest.mark.parametrize("backend", ["openai", "openai-chat"])
def test_serve(tiny, tmp_path, backend):
    sizes = ["--random-input-len", 30, "--random-output-len", 6, "--num-prompts", 10, "--ignore-eos"]
    load = ["--backend", backend, "--request-rate", 200, "--max-concurrency", 3]
    saving = ["--save-result", "--result-dir", tmp_path, "--result-filename", "out.json"]
    with Server(tiny) as server:
        assert bench("serve", "--model", tiny, "--base-url", server.url, *sizes, *load, *saving).returncode == 0
        saved = json.loads((tmp_path / "out.json").read_text())
        assert (saved["completed"], saved["total_output_tokens"]) == (10, 60)
        assert saved["total_input_tokens"] == server.metrics()["vllm:prompt_tokens_total"]


def test_kernels():
    lines = bench("kernels", "--filter", "matmul int8").stdout.splitlines()[2:]
    assert [line.split()[:3] for line in lines[:2]] == [["matmul", "int8", "1"], ["matmul", "int8", "2"]]
    assert all(line.count("% of") == 2 for line in lines)


def test_mistakes_are_named(tiny):
    assert "--num-iters" in bench("latency", "--model", tiny, "--num-iters", "many").stderr
    assert "maximum context length" in bench("throughput", "--model", tiny).stderr
    assert "every request failed" in bench("serve", "--model", tiny, "--port", free_port(), "--num-prompts", 1).stderr
    assert "--random-input-len" in bench("serve", "--help").stdout
