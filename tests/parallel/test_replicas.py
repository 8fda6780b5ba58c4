"""Data-parallel replicas behind one port."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.adapters import module_flags, save_adapter
from support.models import tiny_model
from support.replies import all_at_once, complete, one_by_one, random_tokens, varied_requests
from support.server import Server, wait_until

pytestmark = pytest.mark.filterwarnings("ignore")

REQUESTS = varied_requests(12, 150, 30)


def cached_tokens(server, prompt):
    return complete(server, prompt, max_tokens=1)["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_each_conversation_returns_to_its_replica(tiny):
    with Server(tiny, "-dp", 3, "--enable-prompt-tokens-details") as server:
        prompts = [random_tokens(320, seed) for seed in range(7)]
        assert [cached_tokens(server, prompt) for prompt in prompts] == [0] * 7
        assert [cached_tokens(server, [*prompt, 1, 2]) for prompt in reversed(prompts)] == [320] * 7


def test_a_shared_prefix_does_not_keep_replicas_idle(tiny):
    """Each replica runs one sequence at a time, so the count shows how many have work."""
    flags = ["-dp", 3, "--max-num-seqs", 1, "--dev-mode", "--hf-overrides", '{"max_position_embeddings": 100000}']
    with Server(tiny, *flags) as server, ThreadPoolExecutor(3) as pool:
        prompt = random_tokens(640)
        complete(server, prompt, max_tokens=1)
        replies = [pool.submit(complete, server, [*prompt, i], max_tokens=99000, ignore_eos=True) for i in range(3)]
        wait_until(lambda: server.metrics()["vllm:num_requests_running"] == 3, "every replica to run")
        assert server.post("/pause", {}).is_success
        assert [reply.result()["finish_reason"] for reply in replies] == ["abort"] * 3


@pytest.mark.parametrize("layout", [("-dp", 2), ("-pp", 2), ("-dp", 2, "-pp", 2)], ids=str)
def test_all_get_adapters_sleep_and_new_weights(tiny, layout, tmp_path):
    newer = tiny_model(tmp_path / "newer", seed=3, vocab_size=272, num_hidden_layers=4)
    save_adapter(tiny, tmp_path / "adapter")
    adapter = module_flags({"adapter": tmp_path / "adapter"})
    requests = [request | {"model": [None, "adapter"][i % 2]} for i, request in enumerate(REQUESTS)]
    with Server(newer, *adapter) as server:
        expected = one_by_one(server, requests)
    with Server(tiny, *adapter, *layout, "--dev-mode", "--kv-offloading-size", 0.1) as server:
        assert all_at_once(server, requests) != expected
        for path in "/sleep", "/wake_up", "/update_weights":
            assert server.post(path, {"weight_dir": str(newer)}).is_success
        assert all_at_once(server, requests) == expected
        assert server.http.get("/get_world_size").json() == {"world_size": len(layout)}
