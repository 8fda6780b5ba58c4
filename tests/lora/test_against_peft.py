import pytest
import torch
from support.adapters import save_adapter, save_vllm_adapter
from support.models import TOKENS, load_reference, reference_logits, reference_scores, tiny_model
from support.replies import complete, prompt_scores, random_tokens
from support.server import Server

pytestmark = pytest.mark.filterwarnings("ignore")

BASES = {
    "llama": ("llama", {}),
    "tied": ("qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", {}),
    "gpt2": ("gpt2", {}),
}
TABLES = ["embed_tokens", "lm_head"]
VARIANTS = {
    "all-linear": (BASES, {}),
    "query-and-value": (["llama"], {"target_modules": ["q_proj", "v_proj"], "r": 1}),
    "up-in-one-layer": (["llama"], {"target_modules": ["up_proj"], "layers_to_transform": [1], "r": 70}),
    "pickled": (["llama"], {"save": {"safe_serialization": False}}),
    "rslora": (["llama"], {"use_rslora": True}),
    "patterns": (
        ["llama"],
        {"rank_pattern": {r"0\.self_attn.k_proj": 2, "k_proj": 9}, "alpha_pattern": {"^model.layers.1.mlp.*": 20}},
    ),
    "dora": (BASES, {"use_dora": True}),
    "dora-tables": (["llama"], {"use_dora": True, "target_modules": TABLES}),
    "lora-bias": (["tied", "gpt2"], {"lora_bias": True}),
    "bias-all": (["tied", "gpt2"], {"bias": "all"}),
    "bias-lora-only": (["tied"], {"bias": "lora_only", "target_modules": ["q_proj"]}),
    "embedding": (["llama", "tied"], {"target_modules": ["embed_tokens"]}),
    "head": (["llama", "tied"], {"target_modules": ["lm_head"]}),
    "gpt2-tables": (["gpt2"], {"target_modules": ["wte", "wpe", "c_attn"]}),
    "saved-tables": (["llama", "tied"], {"modules_to_save": TABLES}),
    "saved-head": (["tied"], {"modules_to_save": ["lm_head"]}),
    "saved-embedding": (["tied"], {"modules_to_save": ["embed_tokens"]}),
    "saved-norms": (["qwen3"], {"modules_to_save": ["norm"]}),
    "saved-linear": (["tied"], {"target_modules": ["q_proj"], "modules_to_save": ["k_proj", "gate_proj"]}),
    "gpt2-saved": (["gpt2"], {"target_modules": ["c_attn"], "modules_to_save": ["c_fc", "ln_f"]}),
    "trainable-tokens": (["llama", "tied"], {"trainable_token_indices": [9, 3, 4, 200]}),
    "trainable-by-module": (["llama"], {"trainable_token_indices": {"embed_tokens": [5], "lm_head": [7, 8]}}),
    "resized": (["llama", "tied", "gpt2"], {"added_tokens": 13}),
    "resized-and-targeted": (["llama", "tied"], {"added_tokens": 13, "target_modules": [*TABLES, "o_proj"]}),
    "resized-and-saved": (["llama"], {"added_tokens": 13, "modules_to_save": TABLES}),
    "only-deltas-for-added-tokens": (
        ["tied"],
        {"added_tokens": 2, "trainable_token_indices": [260, 261], "save": {"save_embedding_layers": False}},
    ),
    "resized-and-trained": (["llama", "tied"], {"added_tokens": 13, "trainable_token_indices": [1, 260, 272]}),
}


@pytest.fixture(scope="module", params=[1, 3], ids="tp{}".format)
def servers(request, tmp_path_factory):
    started = {}

    def server_of(base):
        if base not in started:
            family, config = BASES[base]
            folder = tiny_model(tmp_path_factory.mktemp(base), family, **config)
            env = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}
            flags = ["--dtype", "float32", "--enable-lora", "--tensor-parallel-size", request.param]
            started[base] = Server(folder, *flags, env=env).__enter__()
        return started[base]

    yield server_of
    for server in started.values():
        server.__exit__()


def assert_matches(server, folder, adapted, record_property):
    name = folder.name
    response = server.post("/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(folder)})
    assert response.status_code == 200, response.text
    vocab = adapted.config.vocab_size
    tokens = [*random_tokens(80, vocab=vocab), 3, 5, 7, 9, vocab - 1, 1, 200, 0]
    expected = reference_scores(adapted, tokens)
    error = (torch.tensor(prompt_scores(server, tokens, model=name)) - expected).abs().max()
    record_property("largest_error", float(error))
    assert error < 0.002
    reply = complete(server, tokens, model=name, max_tokens=12, ignore_eos=True)["token_ids"]
    assert reply == reference_logits(adapted, tokens + reply)[len(tokens) - 1 : -1].argmax(-1).tolist()

    plain = [token % TOKENS for token in tokens]
    unadapted = reference_scores(load_reference(server.model), plain)
    assert (torch.tensor(prompt_scores(server, plain)) - unadapted).abs().max() < 0.002
    assert (expected - unadapted).abs().max() > 0.02


@pytest.mark.parametrize(("variant", "base"), [(name, base) for name, (bases, _) in VARIANTS.items() for base in bases])
def test_variant(servers, variant, base, tmp_path, record_property):
    server = servers(base)
    assert_matches(server, tmp_path, save_adapter(server.model, tmp_path, **VARIANTS[variant][1]), record_property)


@pytest.mark.parametrize("base", ["llama", "tied"])
def test_added_tokens_in_vllms_form(servers, base, tmp_path, record_property):
    server = servers(base)
    assert_matches(server, tmp_path, save_vllm_adapter(server.model, tmp_path, 13), record_property)
