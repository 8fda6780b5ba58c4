"""What every family gets from the shared layers: one answer, drafts, quantization, adapters, ranks and the GPU."""

import pytest
import torch
from safetensors.torch import load_file
from support.adapters import module_flags, save_adapter
from support.gpu import SMALL_CACHE, emulated
from support.models import DEFAULTS, RECURRENT, load_reference, reference_scores, tiny_model
from support.proposers import speculation_flags
from support.replies import NO_SPECULATION, all_at_once, one_by_one, prompt_scores, random_tokens, varied_requests
from support.server import Server

pytestmark = pytest.mark.filterwarnings("ignore")

TOKENS = random_tokens(70)
REQUESTS = varied_requests(11, most_tokens=30)
FLOAT32 = ("--dtype", "float32")
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
# The families whose modules are not simply those of the adapters' own tests.
ADAPTERS = {
    "deepseek_v2": {"target_modules": ["q_proj", "kv_a_proj_with_mqa", "kv_b_proj"], "lora_bias": True},
    "deepseek_v3": {
        "target_modules": ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"],
        "use_dora": True,
        "modules_to_save": ["q_a_layernorm", "kv_a_layernorm"],
    },
    "deepseek_v32": {"target_modules": ["q_a_proj", "wq_b", "wk", "weights_proj"], "modules_to_save": ["k_norm"]},
    "glm_moe_dsa": {"target_modules": ["q_b_proj", "kv_b_proj", "wq_b", "o_proj"]},
    "deepseek_v4": {
        "target_modules": r".*self_attn.*\.(q_a|q_b|kv|gate|weights|o_b)_proj",
        "modules_to_save": ["kv_norm", "q_a_norm"],
    },
    "gemma2": {"modules_to_save": ["post_attention_layernorm", "pre_feedforward_layernorm", "lm_head"]},
    "gemma3_text": {"target_modules": ["embed_tokens", *ATTENTION], "modules_to_save": ["q_norm"]},
    "gemma4_text": {
        "target_modules": [*ATTENTION, "embed_tokens_per_layer", "per_layer_model_projection", "per_layer_input_gate"],
        "target_parameters": ["experts.gate_up_proj", "experts.down_proj"],
        "modules_to_save": ["per_layer_projection_norm", "q_norm", "post_feedforward_layernorm_2"],
    },
    "glm4_moe": {"target_modules": ATTENTION},
    "glm4_moe_lite": {"target_modules": ["q_a_proj", "kv_b_proj", "o_proj"]},
    "minimax_m2": {"target_modules": ATTENTION, "modules_to_save": ["k_norm"]},
    "phi3": {"use_dora": True},
    "gpt_neox": {"use_dora": True, "bias": "all"},
    "mixtral": {"target_modules": ATTENTION, "modules_to_save": ["post_attention_layernorm"]},
    "qwen3_moe": {"target_modules": ATTENTION},
    "qwen3_next": {"target_modules": [*ATTENTION, "in_proj_qkvz", "in_proj_ba", "out_proj"], "use_dora": True},
    "qwen3_5_text": {"modules_to_save": ["linear_attn.norm"]},
    "qwen3_5_moe_text": {"target_modules": [*ATTENTION, "in_proj_z", "shared_expert.down_proj", "shared_expert_gate"]},
    "qwen4_text": {"modules_to_save": ["hc_norm", "k_layernorm"]},
    "qwen4_exp_text": {"target_modules": [*ATTENTION, "key_proj", "index_qk_proj"], "modules_to_save": ["norm_conv"]},
    "nemotron_h": {"target_modules": [*ATTENTION, "in_proj", "fc1_latent_proj"], "modules_to_save": ["mixer.norm"]},
    "granitemoehybrid": {"target_modules": [*ATTENTION, "in_proj", "shared_mlp.input_linear"]},
    "lfm2_moe": {"target_modules": ["q_proj", "in_proj", "out_proj"]},
    "gpt_oss": {"target_modules": ATTENTION},
}


@pytest.fixture(scope="module", params=DEFAULTS)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def model(family, tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp(family), family)


@pytest.fixture(scope="module")
def expected(model):
    return reference_scores(load_reference(model), TOKENS)


def errors(server, expected, **fields):
    return (torch.tensor(prompt_scores(server, TOKENS, **fields)) - expected).abs()


@pytest.fixture(scope="module")
def plain(model):
    with Server(model, *NO_SPECULATION, "--threads", 1, "--no-enable-prefix-caching") as server:
        return one_by_one(server, REQUESTS)


@pytest.mark.parametrize("method", ["ngram", "draft_model"])
def test_one_answer_with_drafts_batches_and_chunks(model, plain, method):
    draft = {"method": method} | ({"model": str(model)} if method == "draft_model" else {})
    flags = ["--threads", 2, "--block-size", 11, "--long-prefill-token-threshold", 70]
    with Server(model, *speculation_flags(draft, adaptive=False), *flags) as server:
        assert all_at_once(server, REQUESTS) == plain
        assert server.metrics()["vllm:spec_decode_num_accepted_tokens_total"] > 0


def test_one_answer_in_a_pipeline_and_from_the_disk(model, plain, tmp_path):
    flags = ["-pp", 2, "--kv-offloading-dir", tmp_path, *speculation_flags({"method": "ngram"}, adaptive=False)]
    for restarted in False, True:
        with Server(model, *flags) as server:
            assert all_at_once(server, REQUESTS) == plain
            assert (server.metrics()["vllm:external_prefix_cache_hits_total"] > 0) == restarted


@pytest.mark.parametrize(("quantization", "tolerance"), [("int8", 0.12), ("int4", 0.55)])
def test_quantized(family, model, expected, quantization, tolerance, tmp_path):
    # Among so few tokens, one other choice would outweigh all rounding. test_indexed_attention.py tests the choices.
    if family in ("deepseek_v32", "glm_moe_dsa"):
        model = tiny_model(tmp_path, family, index_topk=len(TOKENS))
        expected = reference_scores(load_reference(model), TOKENS)
    tolerance *= 1.5 if family in RECURRENT else 1  # They have half as many layers again.
    with Server(model, "--quantization", quantization) as server:
        assert 0 < errors(server, expected).median() < tolerance


@pytest.mark.parametrize(("ranks", "stages"), [(1, 2), (3, 1)])
def test_with_an_adapter_on_ranks(family, model, expected, ranks, stages, tmp_path):
    adapted = reference_scores(save_adapter(model, tmp_path, **ADAPTERS.get(family, {})), TOKENS)
    assert (adapted - expected).abs().max() > 0.02
    with Server(model, *FLOAT32, *module_flags({"adapter": tmp_path}), "-tp", ranks, "-pp", stages) as server:
        assert errors(server, expected).max() < 0.002
        assert errors(server, adapted, model="adapter").max() < 0.002


def test_on_an_emulated_gpu(model, expected):
    with Server(model, *FLOAT32, *SMALL_CACHE, "--max-model-len", 128, "--device", "cuda", env=emulated()) as server:
        assert errors(server, expected).max() < 0.002


def test_experts_saved_as_one_tensor(tmp_path):
    model = tiny_model(tmp_path, "mixtral")
    reference = load_reference(model)
    reference.save_pretrained(model, save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_file(model / "model.safetensors")
    with Server(model, *FLOAT32) as server:
        assert errors(server, reference_scores(reference, TOKENS)).max() < 0.002
