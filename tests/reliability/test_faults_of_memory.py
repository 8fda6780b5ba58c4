"""A container's memory limit, just above and just below what a model needs."""

import re
import subprocess
from pathlib import Path

import pytest
from support.confinement import seeming_cgroup
from support.models import tiny_model
from support.replies import all_at_once, one_by_one, random_tokens
from support.server import Server, binary

MIB = 1 << 20
FLAGS = ["--max-num-seqs", "16", "--threads", "2"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A token takes 8 KiB of the cache, and its whole context 64 MiB."""
    sizes = {"num_key_value_heads": 6, "head_dim": 84, "num_hidden_layers": 4, "max_position_embeddings": 8192}
    return tiny_model(tmp_path_factory.mktemp("model"), **sizes)


def refusal(model, launcher, *flags):
    command = [*launcher, binary(), "serve", model, "--port", "0", *FLAGS, *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and result.stderr.count("error:") == 1, result.stderr
    return result.stderr


@pytest.fixture(scope="module")
def needed(model, tmp_path_factory):
    """What the server says that it needs before any cache."""
    message = refusal(model, seeming_cgroup(tmp_path_factory.mktemp("cgroup"), 20 * MIB))
    return int(float(re.search(r"the model needs ([\d.]+) MiB and only 20.0 MiB is available", message)[1]) * MIB)


def test_too_little_is_one_error_with_a_remedy(model, needed, tmp_path):
    assert "raise the memory limit" in refusal(model, seeming_cgroup(tmp_path, needed - MIB))
    launcher = seeming_cgroup(tmp_path, needed + 8 * MIB)
    assert "lower --max-model-len" in refusal(model, launcher, "--max-model-len", "8192")
    assert "lower --kv-cache-memory-bytes" in refusal(model, launcher, "--kv-cache-memory-bytes", "10M")


def test_barely_enough_serves_more_than_fits_at_once(model, needed, tmp_path):
    requests = [{"prompt": random_tokens(60, seed), "max_tokens": 60, "ignore_eos": True} for seed in range(16)]
    with Server(model, *FLAGS) as roomy:
        expected = one_by_one(roomy, requests)
    limit = needed + 8 * MIB
    with Server(model, *FLAGS, launcher=seeming_cgroup(tmp_path, limit)) as server:
        longest = int(re.search(r"the KV cache holds only (\d+) tokens", server.log())[1])
        assert all_at_once(server, requests) == expected
        assert server.post("/v1/completions", {"prompt": random_tokens(longest - 1), "max_tokens": 1}).is_success
        assert server.post("/v1/completions", {"prompt": random_tokens(longest + 1)}).status_code == 400
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    # The peak includes the program's own files, which a cgroup could even evict.
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10 < limit
