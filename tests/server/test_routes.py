import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.server import Server, wait_until


def test_models(server):
    (model,) = server.client.models.list()
    assert (model.id, model.root, model.object, model.max_model_len) == (server.model, server.model, "model", 4096)


def test_tokenize_and_detokenize(server, tokenizer):
    text = "<|im_start|>Héllo  世界 🦀\n"
    expected = tokenizer.encode(text)
    reply = server.post("/tokenize", {"prompt": text, "return_token_strs": True}).json()
    assert reply == {
        "count": len(expected),
        "max_model_len": 4096,
        "tokens": expected.ids,
        "token_strs": expected.tokens,
    }
    assert server.post("/detokenize", {"tokens": expected.ids}).json() == {"prompt": text}
    assert server.post("/detokenize", {"tokens": [10**6]}).json()["error"]["param"] == "tokens"
    assert server.post("/tokenize", {}).json()["error"]["param"] == "prompt"


def test_probes(server):
    for response in (server.http.get("/health"), server.http.head("/health"), server.http.post("/ping?x=1")):
        assert (response.status_code, response.content) == (200, b"")
    assert f"Outrider {server.http.get('/version').json()['version']} " in server.log()
    assert server.http.get("/load").json() == {"server_load": 0}


def test_the_first_line_of_the_log_says_who_can_connect(server):
    assert f"{server.url}, for this machine only" in server.log().splitlines()[0]


def test_metrics_count_a_request(server):
    before = server.metrics()
    server.post("/v1/completions", {"prompt": [5, 6, 7], "max_tokens": 4, "ignore_eos": True, "speculation": False})
    added = {name.removeprefix("vllm:"): value - before.get(name, 0) for name, value in server.metrics().items()}
    expected = {
        "prompt_tokens_total": 3,
        "generation_tokens_total": 4,
        "request_success_total": 1,
        "time_to_first_token_seconds_count": 1,
        "inter_token_latency_seconds_count": 3,
        "time_per_output_token_seconds_count": 3,
        "e2e_request_latency_seconds_count": 1,
        "request_prompt_tokens_sum": 3,
        "request_generation_tokens_sum": 4,
        "request_params_max_tokens_sum": 4,
    }
    assert {name: added[name] for name in expected} == expected
    assert 0 < added["time_to_first_token_seconds_sum"] < added["e2e_request_latency_seconds_sum"]


def test_the_periodic_line_reports_acceptance(server):
    server.post("/v1/completions", {"prompt": "one two three " * 8, "temperature": 0})
    wait_until(lambda: "draft acceptance" in server.log(), "the line of statistics")
    assert re.search(r"generation [\d.]+ tokens/s.*acceptance [\d.]+% \(\d+ of \d+ tokens\)", server.log())


def test_metrics_have_what_routers_read(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    labels = {sample.name: sample.labels for family in families for sample in family.samples}
    for name in ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc", "gpu_cache_usage_perc"):
        assert labels[f"vllm:{name}"] == {"engine": "0", "model_name": server.model}
    assert labels["vllm:cache_config_info"]["block_size"] == "16"
    assert int(labels["vllm:cache_config_info"]["num_gpu_blocks"]) >= 4096 // 16


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("/v2/embed/", "Cohere's embeddings"),
        ("/v1/audio/transcriptions", "audio"),
        ("/start_weight_update", "NCCL"),
        ("/sleep?level=1", "VLLM_SERVER_DEV_MODE"),
        ("/reset_prefix_cache", "VLLM_SERVER_DEV_MODE"),
    ],
)
def test_a_route_that_is_absent_says_why(tiny_server, path, named):
    response = tiny_server.post(path, {})
    assert response.status_code == 404 and named in response.json()["error"]["message"]


def test_invocations_follows_its_body(tiny_server):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    assert tiny_server.post("/invocations", chat).json()["object"] == "chat.completion"
    assert tiny_server.post("/invocations", {"prompt": "Hi"}).json()["object"] == "text_completion"
    assert tiny_server.post("/invocations", {"input": "Hi"}).status_code == 400


def test_reset_prefix_cache(tiny):
    def cached_tokens():
        usage = server.post("/v1/completions", {"prompt": "x" * 40}).json()["usage"]
        return (usage["prompt_tokens_details"] or {}).get("cached_tokens", 0)

    with Server(tiny, "--enable-prompt-tokens-details", env={"VLLM_SERVER_DEV_MODE": "1"}) as server:
        assert [cached_tokens(), cached_tokens()] == [0, 32]
        assert server.http.post("/reset_prefix_cache").json() == {"success": True}
        assert cached_tokens() == 0


def test_tokenizer_info(tiny, tiny_server):
    assert "--enable-tokenizer-info-endpoint" in tiny_server.http.get("/tokenizer_info").text
    settings = json.loads((tiny / "tokenizer_config.json").read_text())
    for flags, changes in (([], {}), (["--chat-template", "{{ 1 }}"], {"chat_template": "{{ 1 }}"})):
        with Server(tiny, "--enable-tokenizer-info-endpoint", *flags) as server:
            assert server.http.get("/tokenizer_info").json() == settings | changes
