"""What is particular to the families with sparse attention: their paged tensors, and DeepSeek-V4's own files."""

import re

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import quantized
from support.gpu import SMALL_CACHE, emulated
from support.models import edit_config, load_reference, reference_scores, tiny_model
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
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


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
    assert metrics["vllm:spec_decode_num_accepted_tokens_total"] > 0


@pytest.mark.parametrize("family", FAMILIES)
def test_cache_of_8_bits(family, tmp_path):
    model = tiny_model(tmp_path, family)
    assert 1e-4 < errors(model, model, "--kv-cache-dtype", "int8").median() < 0.06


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


def mxfp4(weight):
    """Random codes of about the weight's size, with the values that they stand for."""
    codes = torch.randint(16, weight.shape, dtype=torch.uint8)
    exponents = torch.randint(122, 125, (len(weight), weight.shape[1] // 32), dtype=torch.uint8)
    values = E2M1[codes.long()] * (2.0 ** (exponents.float() - 127)).repeat_interleave(32, 1)
    packed = codes[:, 0::2] | codes[:, 1::2] << 4
    return packed.view(torch.int8), exponents.view(torch.float8_e8m0fnu), values


def block_fp8(weight):
    blocks = [-(-side // 128) for side in weight.shape]
    exponents = torch.randint(120, 123, blocks, dtype=torch.uint8)
    scales = (2.0 ** (exponents.float() - 127)).repeat_interleave(128, 0).repeat_interleave(128, 1)
    scales = scales[: len(weight), : weight.shape[1]]
    codes = (weight / scales).to(torch.float8_e4m3fn)
    return codes, exponents.view(torch.float8_e8m0fnu), codes.float() * scales


@pytest.mark.parametrize("ranks", [1, 2])
def test_deepseek_v4_as_its_authors_publish_it(ranks, tmp_path):
    """Without Transformers' prefix, in FP8 with powers of two for scales, and with experts in MXFP4."""
    model = tiny_model(tmp_path / "model", "deepseek_v4", hidden_size=160, moe_intermediate_size=64)
    weights = load_file(model / "model.safetensors")
    tensors = {"mtp.0.norm.weight": torch.ones(160)}
    for name, weight in weights.items():
        own = name.removeprefix("model.").replace("embed_tokens", "embed").replace("attn.norm.", "attn.kv_norm.")
        own = own.replace("hc_head.hc_", "hc_head_")
        tensors[own] = weight
        if re.search(r"\.(wq_a|wq_b|attn\.wkv|wo_a|wo_b|w[123])\.weight", name):
            store = mxfp4 if ".experts." in name else block_fp8
            tensors[own], tensors[own.removesuffix("weight") + "scale"], weights[name] = store(weight)
    assert {"layers.2.attn.indexer.wq_b.scale", "layers.0.ffn.experts.0.w1.scale", "hc_head_fn"} < set(tensors)
    plain = quantized.save_dequantized(model, tmp_path / "plain", weights)
    save_file(tensors, model / "model.safetensors")
    scheme = {"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}
    edit_config(model, quantization_config=scheme, expert_dtype="fp4")
    assert errors(model, plain, "--tensor-parallel-size", ranks).median() < 0.05


def test_an_expert_that_does_not_exist_is_refused(tmp_path):
    tensors = load_file(tiny_model(tmp_path, "deepseek_v4") / "model.safetensors")
    next(value for name, value in tensors.items() if name.endswith("tid2eid"))[5, 0] = 7
    save_file(tensors, tmp_path / "model.safetensors")
    assert "names the expert 7, which does not exist" in failure_to_start(tmp_path)
