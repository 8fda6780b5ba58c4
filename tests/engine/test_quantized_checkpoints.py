"""Quantized checkpoints are served like the weights that they stand for, with every feature."""

import numpy as np
import pytest
import torch
from checkpoint.mock_hub import REPOSITORY, MockHub
from gguf import GGMLQuantizationType as Type
from support import float4, gguf_files, quantized
from support.adapters import module_flags, save_adapter
from support.experts import separate_experts
from support.gguf_files import MEDLEY, Q4_K_M, save_gguf
from support.gpu import emulated
from support.models import load_reference, reference_scores, tiny_model
from support.mpi import mpirun
from support.quantized import save_dequantized, save_quantized
from support.replies import NO_SPECULATION, all_at_once, one_by_one, prompt_scores, random_tokens, varied_requests
from support.server import Server
from transformers import AutoTokenizer
from transformers.pytorch_utils import Conv1D

TOKENS = random_tokens(48)
# What is left is the rounding of each product's inputs to 8 bits, which a random model magnifies.
TOLERANCE = 0.08


def error(server, reference, **fields):
    return (torch.tensor(prompt_scores(server, TOKENS, **fields)) - reference_scores(reference, TOKENS)).abs().mean()


def with_rounded_inputs(reference):
    """Each linear layer rounds its inputs to 8 bits, in groups of 32."""

    def round_inputs(_, inputs):
        groups = inputs[0].unflatten(-1, (-1, 32))
        steps = groups.abs().amax(-1, keepdim=True).clamp_min(1e-30) / 127
        return ((groups / steps).round() * steps).flatten(-2)

    for module in separate_experts(reference).modules():
        if isinstance(module, torch.nn.Linear | Conv1D):
            module.register_forward_pre_hook(round_inputs)
    return reference


def save(folder, form, family="llama", **config):
    """The quantized model, and an unquantized one with the same weights."""
    if writer := (quantized.FORMATS | float4.FORMATS).get(form):
        model = folder / "model"
        weights = save_quantized(tiny_model(folder / "source", family, **quantized.SHAPE, **config), model, writer)
    else:
        model = folder / "model.gguf"
        types = {"Q4_K_M": Q4_K_M, "medley": MEDLEY}.get(form) or {"": Type[form]}
        shape = {} if family == "gpt2" else gguf_files.SHAPE
        weights = save_gguf(tiny_model(folder / "source", family, **shape, **config), model, types)
    return model, save_dequantized(folder / "source", folder / "plain", weights)


@pytest.fixture(scope="module", params=["Q4_K_M", "gptq-desc-act", "fp8-block", "medley", "nf4-double"])
def saved(request, tmp_path_factory):
    return save(tmp_path_factory.mktemp("quantized"), request.param)


@pytest.mark.parametrize(
    ("form", "family", "config"),
    [
        ("Q4_0", "llama", {"tie_word_embeddings": True}),
        ("Q5_1", "qwen2", {}),
        ("Q5_K", "qwen3", {}),
        ("gptq", "qwen2", {}),
        ("gptq-3-bits", "llama", {}),
        ("awq", "llama", {}),
        ("w4a16", "qwen3", {}),
        ("w8a8", "llama", {}),
        ("nvfp4", "llama", {}),
        ("mixed-precision", "qwen3", {}),
    ],
)
def test_close_to_transformers(tmp_path, form, family, config):
    model, plain = save(tmp_path, form, family, **config)
    with Server(model, "--threads", 1) as server:
        assert error(server, load_reference(plain)) < TOLERANCE


YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 256}
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "partial_rotary_factor": 0.75}
LONGROPE |= {"short_factor": [1.0] * 24, "long_factor": [1 + pair / 4 for pair in range(24)]}
LATENT = {"num_key_value_heads": 4, "kv_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 64}
LATENT |= {"v_head_dim": 32, "moe_intermediate_size": 64}


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("gemma2", {"query_pre_attn_scalar": 64}),
        ("gemma3_text", {"query_pre_attn_scalar": 64, "num_hidden_layers": 6, "sliding_window_pattern": 6}),
        ("gemma3_text", {"query_pre_attn_scalar": 64, "sliding_window_pattern": 1}),
        ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 32}),
        ("gpt_neox", {}),
        ("gpt_neox", {"use_parallel_residual": False, "rotary_pct": 1.0}),
        ("gpt2", {"n_embd": 128, "n_head": 4, "n_inner": 256}),
        ("qwen3", {"rope_parameters": YARN | {"attn_factor": 0.878}}),
        ("qwen2", {"rope_parameters": YARN | {"attention_factor": 1.3, "truncate": False}}),
        ("mixtral", {}),
        ("qwen3_moe", {"moe_intermediate_size": 64}),
    ],
)
def test_gguf_architectures(tmp_path, family, config):
    model, plain = save(tmp_path / "exact", "F32", family, **config)
    flags = ["--dtype", "float32", "--threads", 1, "--max-model-len", 64]
    with Server(model, *flags) as server:
        assert error(server, load_reference(plain)) < 1e-3
    model, plain = save(tmp_path / "quantized", "Q4_0", family, **config)
    with Server(model, *flags) as server:
        # A random router's scores are large, and magnify the rounding further. So this reference rounds too.
        assert error(server, with_rounded_inputs(load_reference(plain))) < TOLERANCE / 2


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("gpt_oss", {}),
        ("deepseek_v2", LATENT | {"topk_method": "group_limited_greedy", "whole_kv_b": True}),
        ("deepseek_v3", LATENT | {"q_lora_rank": 64, "rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}}),
    ],
)
def test_gguf_architectures_with_stacks(tmp_path, family, config):
    """Rounded inputs now and then send a token to another expert. Hence the median."""
    for form, tolerance in [("F32", 1e-4), ("MXFP4", TOLERANCE)]:
        model, plain = save(tmp_path / form, form, family, **config)
        with Server(model, "--dtype", "float32", "--threads", 1, "--max-model-len", 64) as server:
            scores = torch.tensor(prompt_scores(server, TOKENS))
        assert (scores - reference_scores(load_reference(plain), TOKENS)).abs().median() < tolerance


@pytest.mark.parametrize("place", ["cpu", "threads", "mpi", "cuda"])
def test_adapters_on_every_device(saved, tmp_path, place):
    model, plain = saved
    saved_module = {"target_modules": ["q_proj", "o_proj"], "modules_to_save": ["v_proj", "up_proj"]}
    adapters = {"dora": {"use_dora": True}, "saved": saved_module}
    adapted = {name: save_adapter(plain, tmp_path / name, **config) for name, config in adapters.items()}
    flags = [*module_flags({name: tmp_path / name for name in adapters}), "--threads", 1, *NO_SPECULATION]
    flags += {"threads": ["-tp", 3], "mpi": ["-tp", 2], "cuda": ["--device", "cuda", "--max-model-len", 64]}.get(
        place, []
    )
    env = emulated() if place == "cuda" else {}
    with Server(model, *flags, env=env, launcher=mpirun(2) if place == "mpi" else ()) as server:
        assert ("scales are rounded to float16" in server.log()) == (place == "cuda")
        assert error(server, load_reference(plain)) < TOLERANCE
        for name, reference in adapted.items():
            assert error(server, reference, model=name) < 2 * TOLERANCE


def test_one_answer_and_as_a_draft(saved):
    model, plain = saved
    requests = varied_requests(8, 60, 20)
    with Server(model, "--threads", 1, "--no-enable-prefix-caching", *NO_SPECULATION) as server:
        alone = one_by_one(server, requests)
    draft = ["--speculative-model", model, "--speculative-config.adaptive", "false"]
    with Server(model, *draft) as server:
        assert all_at_once(server, requests) == alone
    with Server(plain, *draft) as server:
        all_at_once(server, requests)
        assert server.metrics()["vllm:spec_decode_draft_acceptance_rate"] > 0.3


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_fp8_rounds_as_torch_does(tmp_path, family):
    sizes = {"hidden_size": 96, "intermediate_size": 128} if family == "llama" else {"n_embd": 96, "n_inner": 128}
    reference = load_reference(tiny_model(tmp_path, family, **sizes))
    for name, weight in reference.named_parameters():
        if weight.dim() == 2 and (".layers." in name or ".h." in name):
            scales = weight.data.abs().amax(1 if family == "llama" else 0, keepdim=True) / 448
            weight.data = (weight.data / scales).to(torch.float8_e4m3fn).float() * scales
    for _ in ("packing", "from the packed cache"):
        with Server(tmp_path, "-q", "fp8", "--dtype", "float32") as server:
            assert error(server, reference) < 1e-3


def test_gguf_has_its_own_text_and_llama3_scaling(tmp_path, request):
    rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "original_max_position_embeddings": 8192}
    rope |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    source = tiny_model(tmp_path / "source", **gguf_files.SHAPE, rope_parameters=rope, max_position_embeddings=9000)
    reference = load_reference(source)
    divisors = (5e5 ** -(np.arange(32) / 32) / reference.model.rotary_emb.inv_freq.numpy()).astype(np.float32)
    model = tmp_path / "model.gguf"
    save_gguf(source, model, {"": Type.F32}, lambda writer: writer.add_tensor("rope_freqs.weight", divisors))
    messages = [{"role": "user", "content": "Grüße!"}]
    tokenizer = AutoTokenizer.from_pretrained(source)
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    (source / "model.safetensors").unlink()
    for name in ("one.gguf", "other.gguf"):
        (source / name).write_bytes(b"What lies beside a config and a tokenizer is not read.")
    hub = MockHub({"tiny-F32.gguf": model.read_bytes()})
    request.addfinalizer(hub.close)
    env = {"HF_ENDPOINT": hub.origin, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    overrides = ["--tokenizer", source, "--hf-config-path", source, "--load-format", "gguf"]
    for arguments in ([model], [f"{REPOSITORY}:F32"], [model, *overrides]):
        with Server(*arguments, "--dtype", "float32", env=env) as server:
            assert error(server, reference) < 1e-4
            assert server.post("/tokenize", {"messages": messages}).json()["tokens"] == expected
