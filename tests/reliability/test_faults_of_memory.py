"""A container's memory limit, just above and just below what a model needs."""

import re
import subprocess
from pathlib import Path

import pytest
from support.confinement import seeming_cgroup
from support.models import tiny_model
from support.replies import all_at_once, one_by_one, prompt_scores, random_tokens
from support.server import Server, binary

pytestmark = pytest.mark.unsanitized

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


def bytes_needed(model, folder, *flags):
    """What the server says that it needs before any cache."""
    message = refusal(model, seeming_cgroup(folder, 20 * MIB), *flags)
    return int(float(re.search(r"the model needs ([\d.]+) MiB and only 20.0 MiB is available", message)[1]) * MIB)


def peak_bytes(server):
    """With the program's own files, which a cgroup could even evict."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10


@pytest.fixture(scope="module")
def needed(model, tmp_path_factory):
    return bytes_needed(model, tmp_path_factory.mktemp("cgroup"))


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
        assert peak_bytes(server) < limit


@pytest.mark.parametrize("ranks", ["1", "2"])
def test_the_logits_of_a_large_vocabulary_are_counted(tiny, tmp_path, ranks):
    flags = ["--load-format", "dummy", "--hf-overrides", '{"vocab_size": 151936}', "--tensor-parallel-size", ranks]
    limit = bytes_needed(tiny, tmp_path, *flags) + 8 * MIB
    with Server(tiny, *FLAGS, *flags, launcher=seeming_cgroup(tmp_path, limit)) as server:
        prompt_scores(server, random_tokens(140))
        assert peak_bytes(server) < limit


@pytest.mark.parametrize("threads", range(1, 11, 2))
def test_room_for_too_few_threads_is_one_error(tiny, threads):
    """Each stack is made so large that the limit on addresses is in effect one on threads."""
    stack = 8192 * MIB
    limits = ["prlimit", f"--stack={stack}", f"--as={threads * stack + stack // 2}"]
    assert "raise the limits on processes" in refusal(tiny, limits)


@pytest.mark.parametrize(("flags", "is_warned"), [([], False), (["--max-num-batched-tokens", "8192"], True)])
def test_steps_that_may_not_fit_are_warned_of(model, needed, tmp_path, flags, is_warned):
    with Server(model, *FLAGS, *flags, launcher=seeming_cgroup(tmp_path, needed + 72 * MIB)) as server:
        assert ("lower --max-num-batched-tokens" in server.log()) == is_warned
