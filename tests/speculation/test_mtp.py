"""The heads that models ship with: multi-token prediction in their own checkpoints, and Gemma 4's assistants."""

import json

import pytest
from safetensors.torch import load_file, save_file
from speculation.draft_probe import (
    acceptance_when_overfitted,
    check_logits,
    lucky,
    prompt,
    refusal,
    replies,
    run,
    start,
)
from support.heads import Checkpoint
from support.models import edit_config, tiny_model
from support.native_heads import Assistant, DeepseekV4Mtp, GlmLiteMtp, Mtp, NemotronMtp, QwenMtp
from support.proposers import speculation_flags
from support.replies import NO_SPECULATION, all_at_once, one_by_one, varied_requests
from support.server import Server

REQUESTS = varied_requests(11, most_tokens=30)
FIXED = {"adaptive": False, "num_speculative_tokens": 3}
CLUSTERS = {"use_ordered_embeddings": True, "num_centroids": 26, "centroid_intermediate_top_k": 20}
# With vLLM's name for the method.
HEADS = {
    "deepseek_v3": (Mtp, "deepseek_mtp"),
    "deepseek_v32": (Mtp, "mtp"),
    "deepseek_v4": (DeepseekV4Mtp, "mtp"),
    "glm4_moe": (Mtp, "glm4_moe_mtp"),
    "glm4_moe_lite": (GlmLiteMtp, "glm4_moe_lite_mtp"),
    "glm_moe_dsa": (Mtp, "mtp"),
    "qwen3_next": (QwenMtp, "qwen3_next_mtp"),
    "qwen3_5_text": (QwenMtp, "qwen3_5_mtp"),
    "qwen3_5_moe_text": (QwenMtp, "mtp"),
    "nemotron_h": (NemotronMtp, "nemotron_h_mtp"),
    "gemma4_text": (Assistant, "gemma4_mtp"),
    "gemma4_unified_text": (Assistant, "mtp"),
}


def make(family, folder, **settings):
    """The head, and the speculative config that names it."""
    kind, method = HEADS[family]
    head = kind(folder, family, **settings)
    return head, {"method": method} | ({"model": str(head.save(folder / "head"))} if kind is Assistant else {})


@pytest.fixture(scope="module")
def mtp(tmp_path_factory):
    return Mtp(tmp_path_factory.mktemp("mtp"))


@pytest.mark.parametrize("family", HEADS)
def test_draft_logits_and_acceptance_when_overfitted(family, tmp_path):
    head, config = make(family, tmp_path)
    report = run(
        head.target.folder, None, [[lucky(head, prompt(25), max_tokens=12)]], speculative_config=config | FIXED
    )
    assert report["method"] == "mtp" and report["replies"][0]["accepted"] > 0
    check_logits(head, report["replies"][0])
    assert acceptance_when_overfitted(head, tmp_path / "trained", chain=1) >= 0.95


@pytest.mark.parametrize("family, settings", [("gemma4_text", CLUSTERS), ("deepseek_v4", {})])
def test_guesses_from_futures(family, settings, tmp_path, monkeypatch):
    monkeypatch.setenv("OUTRIDER_FORCE_ASYNC", "1")
    head, config = make(family, tmp_path, **settings)
    wave = [lucky(head, prompt(length), max_tokens=10) for length in (1, 30)]
    for reply in replies(head.target.folder, None, [wave], speculative_config=config | FIXED):
        check_logits(head, reply)


@pytest.mark.parametrize("source", ["the model", "a file of its own"])
def test_a_module_that_is_named_as_the_draft(mtp, source, tmp_path):
    folder = mtp.target.folder if source == "the model" else Checkpoint({}, mtp.tensors(0)).save(tmp_path)
    report = run(mtp.target.folder, folder, [[lucky(mtp, prompt(21))]])
    assert report["method"] == "mtp"
    check_logits(mtp, report["replies"][0])


@pytest.mark.parametrize("shape", [{"hidden_size": 48}, {"num_hidden_layers": 8, "layer_types": None}])
def test_another_model_with_a_module_of_its_own_is_a_draft_model(shape, tmp_path):
    draft = QwenMtp(tmp_path, "qwen3_5_text").target.folder
    assert run(tiny_model(tmp_path / "other", "qwen3_5_text", **shape), draft)["method"] == "draft_model"


def test_a_model_with_a_module_drafts_whole_when_asked(mtp):
    assert run(mtp.target.folder, mtp.target.folder, method="draft_model")["method"] == "draft_model"


@pytest.mark.parametrize(
    "family, settings, ranks, draft_ranks",
    [
        ("deepseek_v3", {}, 2, 2),
        ("qwen3_5_moe_text", {}, 1, 1),
        ("deepseek_v4", {}, 2, 1),
        ("gemma4_text", CLUSTERS, 3, 1),
    ],
)
def test_replies_are_those_of_plain_decoding(family, settings, ranks, draft_ranks, tmp_path):
    head, config = make(family, tmp_path, **settings)
    flags = ["--tensor-parallel-size", ranks, "--block-size", 11, "--long-prefill-token-threshold", 70]
    with Server(head.target.folder, *NO_SPECULATION, *flags) as server:
        plain = one_by_one(server, REQUESTS)
    for adaptive in (True, False):
        drafts = speculation_flags(config, adaptive=adaptive, draft_tensor_parallel_size=draft_ranks)
        with Server(head.target.folder, *drafts, *flags) as server:
            assert all_at_once(server, REQUESTS) == plain
            assert adaptive or server.metrics()["vllm:spec_decode_num_accepted_tokens_total"] > 0


def default(folder, **options):
    """The method that is used with no flags, and the log."""
    done = start(folder, None, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["method"], done.stderr


def test_a_head_in_the_checkpoint_is_the_default(mtp):
    assert default(mtp.target.folder)[0] == "mtp"
    assert default(mtp.target.folder, speculative_config={"num_speculative_tokens": 2})[0] == "mtp"
    for method in ("ngram", "none"):
        assert default(mtp.target.folder, method=method)[0] == method


def test_it_is_left_out_if_it_would_shorten_the_longest_request(mtp):
    enough = run(mtp.target.folder, None, method="ngram", num_gpu_blocks_override=17)["cache_bytes"]
    method, log = default(mtp.target.folder, num_gpu_blocks_override=None, kv_cache_memory_bytes=enough)
    assert method == "ngram" and "would shorten the longest request" in log
    assert default(mtp.target.folder, num_gpu_blocks_override=None, kv_cache_memory_bytes=2 * enough)[0] == "mtp"


def test_a_damaged_head_stops_only_a_start_that_asks_for_it(tmp_path):
    folder = QwenMtp(tmp_path, "qwen3_5_text").target.folder
    tensors = load_file(folder / "model.safetensors")
    del tensors["mtp.norm.weight"]
    save_file(tensors, folder / "model.safetensors")
    method, log = default(folder)
    assert method == "ngram" and "no tensor mtp.norm.weight" in log
    assert "no tensor mtp.norm.weight" in refusal(folder, None, method="mtp")


def test_files_in_the_working_directory_are_not_the_models(mtp, tmp_path, monkeypatch):
    (tmp_path / "quantize_config.json").write_text("not JSON")
    monkeypatch.chdir(tmp_path)
    assert run(mtp.target.folder, None, speculative_config={"method": "mtp", "adaptive": False})["method"] == "mtp"


def test_a_model_without_the_layer_is_refused(tiny, tmp_path):
    options = {"speculative_config": {"method": "mtp"}}
    assert "LlamaForCausalLM has no layer of multi-token prediction" in refusal(tiny, None, **options)
    edit_config(tiny_model(tmp_path, "deepseek_v3"), num_nextn_predict_layers=1)
    assert "was saved without its layer of multi-token prediction" in refusal(tmp_path, None, **options)


def test_an_assistant_of_another_model_is_refused(tmp_path):
    assert "choose the model's own assistant" in refusal(
        tiny_model(tmp_path / "llama"), Assistant(tmp_path).save(tmp_path / "head")
    )
