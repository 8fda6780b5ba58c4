"""Adapters that change the experts of a mixture, against PEFT."""

import shutil
from contextlib import contextmanager

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import quantized
from support.adapters import module_flags, save_adapter
from support.experts import separate_experts
from support.gpu import SMALL_CACHE, emulated
from support.models import load_reference, reference_scores, tiny_model
from support.mpi import mpirun
from support.refusal import refusal
from support.replies import NO_SPECULATION, all_at_once, one_by_one, prompt_scores, random_tokens, varied_requests
from support.server import Server
from transformers.models.mixtral.modeling_mixtral import MixtralExperts

pytestmark = pytest.mark.filterwarnings("ignore")

TOKENS = random_tokens(40)
BOTH = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
FUSED = {
    "both": {"target_parameters": BOTH, "rank_pattern": {"gate_up_proj": 6}, "alpha_pattern": {"down_proj": 11}},
    "up": {"target_parameters": ["1.mlp.experts.gate_up_proj"], "use_rslora": True},
    "down": {"target_parameters": ["experts.down_proj", "gate.weight"], "rank_pattern": {"gate.weight": 2}},
}
CUDA = ["--device", "cuda", *SMALL_CACHE]
PLACES = {"cpu": [], "threads": ["-tp", 3], "mpi": ["-tp", 2], "cuda": CUDA, "gpus": [*CUDA, "-tp", 2]}
WEIGHTS = "adapter_model.safetensors"


def save_fused(model, folder, **config):
    return save_adapter(model, folder, **{"target_modules": ["v_proj"], "target_parameters": BOTH} | config)


def save_separate(base, folder, names, **config):
    torch.manual_seed(1)
    model = separate_experts(load_reference(base), names)
    model.config.model_type = "llama"  # Or PEFT would look for the fused parameters.
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=3, lora_alpha=5, **{"target_modules": names} | config))
    for weight in adapted.parameters():
        weight.data += torch.randn_like(weight) * 0.06 * weight.requires_grad
    adapted.save_pretrained(folder)
    return adapted.eval()


def rewrite(folder, change):
    save_file(change(load_file(folder / WEIGHTS)), folder / WEIGHTS)


@contextmanager
def serve(model, folders, *flags, place="cpu"):
    options = {"cuda": {"env": emulated()}, "gpus": {"env": emulated(gpus=2)}, "mpi": {"launcher": mpirun(2)}}
    flags = ["--dtype", "float32", "--max-model-len", 64, "--threads", 1, *PLACES[place], *flags]
    with Server(model, *module_flags(folders), *flags, **options.get(place, {})) as server:
        yield server


def errors(server, reference, name=None):
    return (torch.tensor(prompt_scores(server, TOKENS, model=name)) - reference_scores(reference, TOKENS)).abs()


def assert_like_peft(model, adapted, folder, *flags, place="cpu"):
    with serve(model, {name: folder / name for name in adapted}, *flags, place=place) as server:
        assert errors(server, load_reference(model)).max() < 0.002
        for name, reference in adapted.items():
            assert errors(server, reference).max() > 0.02, name
            assert errors(server, reference, name).max() < 0.002, name


@pytest.fixture(scope="module")
def mixtral(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("mixtral"), "mixtral")


@pytest.mark.parametrize(("family", "place"), [("mixtral", "mpi"), ("qwen3_moe", "cuda"), ("gpt_oss", "threads")])
def test_fused_parameters(family, place, tmp_path):
    model = tiny_model(tmp_path / "model", family)
    configs = FUSED | (
        {"biases": {"bias": "all"}} if family == "gpt_oss" else {"linear": {"target_modules": "all-linear"}}
    )
    adapted = {name: save_fused(model, tmp_path / name, **config) for name, config in configs.items()}
    assert_like_peft(model, adapted, tmp_path)
    assert_like_peft(model, adapted, tmp_path, place=place)


def test_from_when_peft_swapped_inputs_and_outputs(mixtral, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:  # PEFT then lays the factors out as it once did for every family.
        patch.setattr(MixtralExperts, "is_transposed", property(lambda _: True, lambda *_: None), raising=False)
        adapted = save_fused(mixtral, tmp_path / "old")
    for layer in adapted.base_model.model.model.layers:
        layer.mlp.experts.get_base_layer().is_transposed = False
    assert (
        load_file(tmp_path / "old" / WEIGHTS)["base_model.model.model.layers.0.mlp.experts.lora_A.weight"].shape[1]
        == 72
    )
    assert_like_peft(mixtral, {"old": adapted}, tmp_path)


@pytest.mark.parametrize(
    ("family", "block", "names", "place"),
    [
        ("mixtral", "block_sparse_moe", ["w1", "w3", "w2"], "threads"),
        ("qwen3_moe", "mlp", ["gate_proj", "up_proj", "down_proj"], "cuda"),
    ],
)
def test_a_module_for_each_expert(family, block, names, place, tmp_path):
    model = tiny_model(tmp_path / "model", family)
    configs = {"all": {}, "dora": {"use_dora": True}, "few": {"target_modules": [f"1.{names[1]}", f"3.{names[2]}"]}}
    adapted = {name: save_separate(model, tmp_path / name, names, **config) for name, config in configs.items()}
    for name in configs:
        rewrite(tmp_path / name, lambda tensors: {key.replace("mlp", block): value for key, value in tensors.items()})
    assert_like_peft(model, adapted, tmp_path)
    assert_like_peft(model, adapted, tmp_path, place=place)


def test_vllms_stacked_and_shared_factors(mixtral, tmp_path):
    adapted = save_separate(mixtral, tmp_path / "stacked", ["w1", "w3", "w2"])
    tensors = {}
    for index, layer in enumerate(adapted.base_model.model.model.layers):
        for name, shared in {"w1": "lora_A", "w3": "lora_A", "w2": "lora_B"}.items():
            for side in ("lora_A", "lora_B"):
                weights = [getattr(expert[name], side).default.weight for expert in layer.mlp.experts]
                if side == shared:
                    for weight in weights:
                        weight.data = weights[0].data
                    del weights[1:]
                tensors[f"base_model.model.model.layers.{index}.mlp.experts.{name}.{side}.weight"] = torch.stack(
                    weights
                )
    rewrite(tmp_path / "stacked", lambda _: tensors)
    assert_like_peft(mixtral, {"stacked": adapted}, tmp_path, "--enable-moe-shared-loras")


@pytest.mark.parametrize("flags", [["--dtype", "bfloat16"], ["--quantization", "int4", "-tp", 2]])
def test_one_answer_among_other_adapters(mixtral, tmp_path, flags):
    for seed, (name, config) in enumerate(FUSED.items()):
        save_fused(mixtral, tmp_path / name, seed=seed, **config)
    save_separate(mixtral, tmp_path / "separate", ["w1", "w3", "w2"], use_dora=True)
    names = [*FUSED, "separate"]
    requests = [each | {"model": [None, *names][index % 5]} for index, each in enumerate(varied_requests(15, 90, 15))]
    flags = [*module_flags({name: tmp_path / name for name in names}), *flags]
    with Server(mixtral, *flags, *NO_SPECULATION, "--no-enable-prefix-caching") as server:
        alone = one_by_one(server, requests)
    with Server(mixtral, *flags, "--long-prefill-token-threshold", 30) as server:
        assert all_at_once(server, requests) == alone


@pytest.mark.parametrize("place", PLACES)
def test_on_quantized_experts(place, tmp_path):
    """Inputs are rounded to 8 bits, which now and then sends a token to another expert. Hence the median."""
    source = tiny_model(tmp_path / "source", "qwen3_moe", **quantized.SHAPE, moe_intermediate_size=192)
    weights = quantized.save_quantized(source, tmp_path / "model", "gptq-desc-act")
    plain = quantized.save_dequantized(source, tmp_path / "plain", weights)
    adapted = save_fused(plain, tmp_path / "adapter", target_modules=[], lora_alpha=16)
    with serve(tmp_path / "model", {"adapter": tmp_path / "adapter"}, place=place) as server:
        assert errors(server, load_reference(plain)).median() < 0.06
        assert errors(server, adapted, "adapter").median() < 0.06 < errors(server, adapted).median() / 3


def test_lora_target_modules(mixtral, tmp_path):
    adapted = save_fused(mixtral, tmp_path / "adapter")
    for layer in adapted.base_model.model.model.layers:
        layer.self_attn.v_proj.lora_B.default.weight.data.zero_()
    assert_like_peft(mixtral, {"adapter": adapted}, tmp_path, "--lora-target-modules", "experts")


def test_refusals(mixtral, tmp_path):
    save_fused(mixtral, tmp_path / "good")
    experts = "base_model.model.model.layers.1.mlp.experts"
    separate = {f"{experts}.2.w1.lora_A.weight": torch.ones(4, 72), f"{experts}.2.w1.lora_B.weight": torch.ones(100, 4)}
    changes = {
        "has shape [16, 100] where [20, 100] is needed": {f"{experts}.lora_A.weight": torch.ones(16, 100)},
        "lacks lora_B of model.layers.1.mlp.experts.down_proj": {f"{experts}.lora_B.weight": None},
        "targets model.layers.1.mlp.experts.gate_up_proj": {
            f"{experts}.base_layer.lora_{side}.weight": None for side in "AB"
        },
        "both one by one and all at once": separate,
        "replaces the expert": {f"{experts}.2.w1.weight": torch.ones(100, 72)},
    }
    tensors = load_file(tmp_path / "good" / WEIGHTS)
    bad = shutil.copytree(tmp_path / "good", tmp_path / "bad")
    for message, change in changes.items():
        save_file({key: value for key, value in (tensors | change).items() if value is not None}, bad / WEIGHTS)
        assert message in refusal(mixtral, *module_flags({"bad": bad}))
    assert "--max-lora-rank" in refusal(mixtral, *module_flags({"good": tmp_path / "good"}), "--max-lora-rank", 2)
