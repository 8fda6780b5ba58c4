"""What is particular to the families with sparse attention: their paged tensors, and DeepSeek-V4's own files."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import quantized
from support.deepseek_v4_files import save_as_published
from support.gpu import SMALL_CACHE, emulated
from support.models import INDEXER, edit_config, load_reference, reference_scores, tiny_model
from support.proposers import PROPOSERS, speculation_flags
from support.replies import (
    AS_ON_A_GPU,
    NO_SPECULATION,
    all_at_once,
    one_by_one,
    prompt_scores,
    random_tokens,
    varied_requests,
)
from support.server import Server, failure_to_start

pytestmark = pytest.mark.filterwarnings("ignore")

FAMILIES = ["glm_moe_dsa", "deepseek_v4", "qwen4_exp_text"]
TOKENS = random_tokens(48)


def errors(model, plain, *flags):
    with Server(model, "--dtype", "float32", *flags) as server:
        scores = torch.tensor(prompt_scores(server, TOKENS))
    return (scores - reference_scores(load_reference(plain), TOKENS)).abs()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("family", FAMILIES)
def test_trees_and_steps_in_flight_change_no_reply(family, device, tmp_path):
    model = tiny_model(tmp_path / "model", family)
    requests = varied_requests(8 if device == "cpu" else 4, longest_prompt=60, most_tokens=24 if device == "cpu" else 9)
    common = ["--max-model-len", 90, "--kv-cache-dtype", "int8", "--device", device]
    env = emulated() if device == "cuda" else AS_ON_A_GPU
    with Server(model, *common, *SMALL_CACHE, *NO_SPECULATION, "--no-enable-prefix-caching", env=env) as server:
        plain = one_by_one(server, requests)
    head = speculation_flags(PROPOSERS["eagle3"](model, tmp_path / "head"), adaptive=False)
    cache = ["--block-size", 7, "--num-gpu-blocks-override", 14, "--max-num-batched-tokens", 40]
    with Server(model, *common, *head, *cache, env=env) as server:
        assert all_at_once(server, requests) == plain
        metrics = server.metrics()
    # The emulated GPU's replies are so short that a random head may have no guess accepted.
    assert metrics[f"vllm:spec_decode_num_{'accepted' if device == 'cpu' else 'draft'}_tokens_total"] > 0


@pytest.mark.parametrize("family", FAMILIES)
def test_cache_of_8_bits(family, tmp_path):
    model = tiny_model(tmp_path, family)
    assert 1e-4 < errors(model, model, "--kv-cache-dtype", "int8").median() < 0.06


@pytest.mark.parametrize("family", ["deepseek_v32", "glm_moe_dsa"])
def test_an_indexer_in_fp8_makes_the_same_choices(family, tmp_path):
    """As published. No input is rounded, so no near tie is tipped."""
    source = tiny_model(tmp_path / "source", family)
    modules = ("_a_proj", "_b_proj", "o_proj", "with_mqa", "wq_b", "wk")
    weights = quantized.save_quantized(source, tmp_path / "model", "fp8-block", modules)
    assert errors(tmp_path / "model", quantized.save_dequantized(source, tmp_path / "plain", weights)).max() < 0.002


@pytest.mark.parametrize("family", ["deepseek_v32", "glm_moe_dsa"])
def test_an_indexer_in_int8_mostly_does(family, tmp_path):
    """In one layer, a tie that rounding tips changes only its own row."""
    model = tiny_model(tmp_path, family, num_hidden_layers=1, indexer_types=["full"])
    dropping = errors(model, model, "--quantization", "int8")[INDEXER["index_topk"] :]
    assert dropping.median() < 0.06
    edit_config(model, index_topk=len(TOKENS))
    overrides = json.dumps({"index_topk": INDEXER["index_topk"]})
    assert errors(model, model, "--quantization", "int8", "--hf-overrides", overrides).median() > 0.3


def test_a_context_that_several_tasks_score(tmp_path):
    model = tiny_model(tmp_path, "deepseek_v32", max_position_embeddings=2048, index_topk=150, num_hidden_layers=1)
    tokens = random_tokens(1200)
    with Server(model, "--dtype", "float32") as server:
        differences = (
            torch.tensor(prompt_scores(server, tokens)) - reference_scores(load_reference(model), tokens)
        ).abs()
    assert differences[1024:].quantile(0.98) < 0.002  # Rounding may tip a near tie.


def test_pooled_keys_take_a_share_of_a_slot(tmp_path):
    """A request's tokens outside the window cost a quarter of a key and of an index key."""
    shape = {"head_dim": 512, "index_head_dim": 128, "max_position_embeddings": 8192, "num_hidden_layers": 16}
    tiny_model(tmp_path, "deepseek_v4", layer_types=["compressed_sparse_attention"] * 16, mlp_layer_types=None, **shape)
    lasting = 8192 * 16 * (512 + 128) // 4 * 2
    flags = ["--max-model-len", 8192, "--max-num-batched-tokens", 32]
    with Server(tmp_path, *flags, "--kv-cache-memory-bytes", int(1.3 * lasting)):
        pass
    assert "cache" in failure_to_start(tmp_path, *flags, "--kv-cache-memory-bytes", int(0.9 * lasting))


@pytest.mark.parametrize("ranks", [1, 2])
def test_deepseek_v4_as_its_authors_publish_it(ranks, tmp_path):
    model = tiny_model(tmp_path / "model", "deepseek_v4", hidden_size=160, moe_intermediate_size=64)
    plain = save_as_published(model, tmp_path / "plain")
    names = {"layers.2.attn.indexer.wq_b.scale", "layers.0.ffn.experts.0.w1.scale", "hc_head_fn"}
    assert names < set(load_file(model / "model.safetensors"))
    assert errors(model, plain, "--tensor-parallel-size", ranks).median() < 0.05


def test_an_expert_that_does_not_exist_is_refused(tmp_path):
    tensors = load_file(tiny_model(tmp_path, "deepseek_v4") / "model.safetensors")
    next(value for name, value in tensors.items() if name.endswith("tid2eid"))[5, 0] = 7
    save_file(tensors, tmp_path / "model.safetensors")
    assert "names the expert 7, which does not exist" in failure_to_start(tmp_path)
