"""Adapters with one another, and with speculation."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.adapters import module_flags, save_adapter, save_vllm_adapter
from support.heads import random_head
from support.models import save_byte_tokenizer, tiny_model
from support.proposers import PROPOSERS, speculation_flags
from support.replies import NO_SPECULATION, all_at_once, complete, one_by_one, random_tokens, varied_requests
from support.server import Server

pytestmark = pytest.mark.filterwarnings("ignore")

CONFIGS = {
    "plain": {},
    "wide": {"r": 40, "target_modules": ["q_proj", "down_proj"]},
    "dora": {"use_dora": True},
    "saved": {"modules_to_save": ["lm_head", "norm"]},
    "grown": {"added_tokens": 20, "target_modules": ["embed_tokens", "lm_head", "v_proj"]},
}
NAMES = [None, *CONFIGS]
REQUESTS = [request | {"model": NAMES[index % len(NAMES)]} for index, request in enumerate(varied_requests(36))]
REQUESTS.append({"model": "grown", "prompt": [280, 281] * 6, "allowed_token_ids": [64, 280, 281], "logprobs": 2})


@pytest.fixture(scope="module")
def adapters(tiny, tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in CONFIGS}
    for seed, name in enumerate(CONFIGS):
        save_adapter(tiny, folders[name], seed, **CONFIGS[name])
    return folders


def alone(model, adapters, *flags):
    with Server(model, *module_flags(adapters), *NO_SPECULATION, "--no-enable-prefix-caching", *flags) as server:
        return one_by_one(server, REQUESTS)


@pytest.fixture(scope="module")
def expected(tiny, adapters):
    return alone(tiny, adapters)


@pytest.mark.parametrize("proposer", PROPOSERS)
def test_among_other_adapters_with_each_proposer(tiny, adapters, expected, proposer, tmp_path):
    flags = speculation_flags(PROPOSERS[proposer](tiny, tmp_path), adaptive=False)
    with Server(tiny, *module_flags(adapters), *flags) as server:
        assert all_at_once(server, REQUESTS) == expected
        assert server.metrics()["vllm:lora_spec_decode_num_accepted_tokens_total"] > 0


@pytest.mark.parametrize("slots", [1, 2])
def test_whichever_adapters_are_resident(tiny, adapters, expected, slots):
    limits = ["--max-loras", slots, "--max-cpu-loras", slots, "--max-model-len", 400, "--num-gpu-blocks-override", 40]
    with Server(tiny, *module_flags(adapters), *limits) as server:
        assert all_at_once(server, REQUESTS) == expected


def test_on_quantized_weights(tiny, adapters, expected):
    quantized = alone(tiny, adapters, "-q", "int8")
    assert sum(a["token_ids"][0] == b["token_ids"][0] for a, b in zip(quantized, expected, strict=True)) > 27
    with Server(tiny, *module_flags(adapters), "-q", "int8") as server:
        assert all_at_once(server, REQUESTS) == quantized


@pytest.mark.parametrize("flags", [[], ["--enable-lora"]])
def test_base_requests_are_as_without_lora(tiny, expected, flags):
    with Server(tiny, *flags, "--speculative-model", "[ngram]") as server:
        assert all_at_once(server, REQUESTS[:36:6]) == expected[:36:6]


def test_cached_prompts_never_cross_adapters(tiny, adapters):
    with Server(tiny, *module_flags(adapters), "--enable-prompt-tokens-details") as server:
        usages = [complete(server, random_tokens(70), model=name)["usage"] for name in NAMES * 2]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0] * 6 + [64] * 6


def test_yis_vocabulary_with_256_added_tokens(tmp_path):
    base = tiny_model(tmp_path / "base", vocab_size=64000)
    save_byte_tokenizer(base, size=64000)
    save_vllm_adapter(base, tmp_path / "yi", 256)
    lora = [*module_flags({"yi": tmp_path / "yi"}), "--lora-extra-vocab-size", 256]
    added = {"model": "yi", "prompt": [64255, 64000, 5, 6] * 5, "logprobs": 2, "max_tokens": 60}
    requests = [
        added | {"allowed_token_ids": [64255, 64000]},
        added | {"temperature": 1, "seed": 1, "logit_bias": {"64100": 30}},
        {"prompt": [5, 6] * 9, "allowed_token_ids": [5, 6], "max_tokens": 60, "logprobs": 2},
    ]
    with Server(base, *lora, *NO_SPECULATION) as server:
        plain = one_by_one(server, requests)
        assert "<added64100>" in plain[1]["text"]
        assert server.post("/v1/completions", {"prompt": [64000]}).status_code == 400
    ngram = ["--speculative-model", "[ngram]", "--num-speculative-tokens", 5, "--use-v2-block-manager"]
    ngram += ["--ngram-prompt-lookup-min", 4, "--ngram-prompt-lookup-max", 8]
    for flags in (ngram, ["--speculative-model", random_head("medusa", base, tmp_path / "medusa")]):
        with Server(base, *lora, *flags, "--speculative-config.adaptive", "false") as server:
            assert all_at_once(server, requests) == plain
            assert server.metrics()["vllm:spec_decode_num_accepted_tokens_total"] > 0


def acceptance_by_adapter(server):
    counts = {}
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        for sample in family.samples:
            if "lora_name" in sample.labels:
                counts.setdefault(sample.labels["lora_name"], {})[sample.name.split("_num_")[1]] = sample.value
    return {name: own["accepted_tokens_total"] / own["draft_tokens_total"] for name, own in counts.items()}


def test_a_draft_for_each_adapter(tiny, adapters, tmp_path):
    merged = tmp_path / "merged"
    save_adapter(tiny, tmp_path / "same").merge_and_unload().save_pretrained(merged)
    drafts = {
        "shared": {},
        "paired": {"draft_lora_path": str(adapters["plain"])},
        "own": {"speculative_model": str(merged)},
        **{m: {"speculative_model": str(random_head(m, tiny, tmp_path / m))} for m in ("eagle", "eagle3")},
    }
    modules = [json.dumps({"name": name, "path": str(adapters["plain"])} | draft) for name, draft in drafts.items()]
    requests = [{"model": name, "prompt": random_tokens(40), "max_tokens": 150, "ignore_eos": True} for name in drafts]
    with Server(tiny, "--dtype", "float32", *module_flags(adapters), *NO_SPECULATION) as server:
        (plain,) = one_by_one(server, [requests[0] | {"model": "plain"}])
    for adaptive in (True, False):
        flags = speculation_flags({"model": str(tiny)}, adaptive=adaptive)
        with Server(tiny, "--dtype", "float32", "--lora-modules", *modules, *flags) as server:
            assert all_at_once(server, requests * 2) == [plain] * 10
            rates = acceptance_by_adapter(server)
    assert rates["paired"] == 1 and rates["own"] > 0.95 and rates["eagle3"] < rates["shared"] < 0.8
