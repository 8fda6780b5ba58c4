"""The cache's second tier, in the host's memory and on disk. The oracle is a server without a prefix cache."""

import os
import random
import shutil
import stat

import pytest
from support.adapters import module_flags, save_adapter
from support.confinement import small_disk
from support.gpu import emulated
from support.models import tiny_model
from support.mpi import mpirun
from support.refusal import refusal
from support.replies import AS_ON_A_GPU, answer, random_tokens
from support.server import Server, wait_until

pytestmark = pytest.mark.filterwarnings("ignore")

REQUEST = {"prompt": random_tokens(330), "max_tokens": 4, "logprobs": 2}
WHOLE = 320
CRAMPED = ("--max-model-len", 400, "--num-gpu-blocks-override", 26)


def restored(server, request=REQUEST):
    """The reply, and how many of its prompt's tokens came from the second tier."""
    before = server.metrics()["vllm:external_prefix_cache_hits_total"]
    return answer(server, request), server.metrics()["vllm:external_prefix_cache_hits_total"] - before


def entries(folder):
    return sorted(path for path in folder.glob("kv-v1-*/*") if not path.name.startswith("partial"))


def wait_until_saved(server):
    wait_until(lambda: server.metrics()["vllm:kv_cache_usage_perc"] == 0, "the blocks to be copied")


def fill(model, folder, *flags, request=REQUEST, **options):
    with Server(model, "--kv-offloading-dir", folder, *flags, **options) as server:
        return restored(server, request)


@pytest.fixture(scope="module")
def expected(tiny):
    with Server(tiny, "--no-enable-prefix-caching") as server:
        return answer(server, REQUEST)


@pytest.mark.parametrize(
    ("family", "flags", "device"),
    [
        ("llama", ("--kv-cache-dtype", "int8"), "in flight"),
        ("gemma3_text", (), "cpu"),
        ("qwen3_5_text", ("--max-num-seqs", 1, "-tp", 2), "mpi"),
        ("deepseek_v32", ("--kv-cache-dtype", "fp8"), "gpu"),
        ("qwen3_5_text", ("--max-num-seqs", 1, "--kv-cache-dtype", "int8"), "gpu"),
    ],
)
def test_an_evicted_prompt_comes_back_from_the_host(family, flags, device, tmp_path):
    env = {"gpu": emulated(), "in flight": AS_ON_A_GPU}.get(device)
    launcher = mpirun(2) if device == "mpi" else ()
    with Server(
        tiny_model(tmp_path, family), *flags, *CRAMPED, "--kv-offloading-size", 0.1, env=env, launcher=launcher
    ) as server:
        first, none = restored(server)
        for seed in range(1, 2 if device == "gpu" else 4):
            wait_until_saved(server)
            answer(server, REQUEST | {"prompt": random_tokens(390, seed), "max_tokens": 1})
        again, some = restored(server)
        assert again == first and none == 0 and some > 250


def test_a_prompt_outlasts_a_restart_in_private_files(tiny, expected, tmp_path):
    assert fill(tiny, tmp_path) == (expected, 0)
    assert fill(tiny, tmp_path, "--threads", 1, "-dp", 2) == (expected, WHOLE)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o700, 0o600}
    entries(tmp_path)[0].parent.chmod(0o777)
    assert "only this user can open" in refusal(tiny, "--kv-offloading-dir", tmp_path)


def test_entries_are_bound_to_all_that_decides_them(tiny, tmp_path):
    model, folder = shutil.copytree(tiny, tmp_path / "model"), tmp_path / "cache"
    for seed in 0, 1:
        save_adapter(model, tmp_path / str(seed), seed)
    adapted = REQUEST | {"model": "adapter"}

    def hits(*flags, **options):
        return fill(model, folder, *flags, **options)[1]

    assert hits() == 0
    assert hits(request=REQUEST | {"cache_salt": "other"}) == 0
    assert hits(env={"OUTRIDER_KERNELS": "portable"}) == 0
    for flags in ("-tp", 2), ("-q", "int8"), ("--kv-cache-dtype", "float16"), ("--rope-theta", 500):
        assert hits(*flags) == 0
    assert [hits(*module_flags({"adapter": tmp_path / seed}), request=adapted) for seed in "010"] == [0, 0, WHOLE]
    assert hits() == WHOLE
    shutil.copy(
        tiny_model(tmp_path / "newer", seed=5, vocab_size=272, num_hidden_layers=4) / "model.safetensors", model
    )
    assert hits() == 0


def test_entries_follow_their_api_key_and_end_with_a_reset(tiny, tmp_path):
    def hits(keys, used, resets=False):
        with Server(tiny, "--kv-offloading-dir", tmp_path, "--dev-mode", "--api-key", *keys) as server:
            server.http.headers["Authorization"] = f"Bearer {used}"
            assert not resets or server.post("/reset_prefix_cache", {}).is_success
            return restored(server)[1]

    assert [hits("ab", "a"), hits("ba", "b"), hits("ba", "a"), hits("a", "a", True)] == [0, 0, WHOLE, 0]


@pytest.mark.parametrize("damage", ["flipped", "cut", "empty", "swapped", "removed"])
def test_a_damaged_entry_is_computed_again(tiny, expected, damage, tmp_path):
    fill(tiny, tmp_path)
    victim, other = random.Random(0).sample(entries(tmp_path), 2)
    good = victim.read_bytes()
    (victim.parent / "partial-killed").write_bytes(good[:99])
    with Server(tiny, "--kv-offloading-dir", tmp_path) as server:
        damaged = {"flipped": good[:-1] + bytes([good[-1] ^ 1]), "cut": good[:-1], "swapped": other.read_bytes()}
        victim.unlink() if damage == "removed" else victim.write_bytes(damaged.get(damage, b""))
        reply, tokens = restored(server)
        assert reply == expected and tokens < WHOLE
    assert victim.read_bytes() == good and not list(tmp_path.rglob("partial*"))


def test_a_kill_while_writing(tiny, expected, tmp_path):
    with Server(tiny, "--kv-offloading-dir", tmp_path) as server:
        many = {"prompt": [REQUEST["prompt"], *(random_tokens(900, seed) for seed in range(1, 200))], "stream": True}
        with server.http.stream("POST", "/v1/completions", json=many):
            wait_until(lambda: len(entries(tmp_path)) > 200, "writing to begin")
            server.process.kill()
    assert fill(tiny, tmp_path)[0] == expected


def test_the_budget_keeps_the_latest(tiny, tmp_path):
    later = REQUEST | {"prompt": random_tokens(330, 1)}
    budget = ("--kv-offloading-disk-size", 300_000)
    for request in REQUEST, later:
        fill(tiny, tmp_path, *budget, request=request)
    assert 200_000 < sum(map(os.path.getsize, entries(tmp_path))) + 4088 * len(entries(tmp_path)) <= 300_000
    assert fill(tiny, tmp_path, *budget, request=later)[1] == WHOLE


def test_a_full_disk(tiny, expected, tmp_path):
    with small_disk(tmp_path / "disk", 1 << 20) as disk, Server(tiny, "--kv-offloading-dir", disk.path) as server:
        disk.fill()
        assert answer(server, REQUEST) == expected
        wait_until(lambda: "cannot keep the KV cache" in server.log(), "a warning")
        disk.make_room()
        answer(server, REQUEST | {"cache_salt": "later"})
        wait_until(lambda: len(entries(disk.path)) >= 20, "entries to be written")
