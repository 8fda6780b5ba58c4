"""Whatever one setting of a config.json says, the model answers as in Transformers, or is refused by that name."""

import json
import warnings

import pytest
import torch
import transformers
from models.config_changes import (
    ABSENT,
    FULL,
    IS_EXHAUSTIVE,
    ORIGINAL,
    SLIDING,
    Change,
    edited,
    fields_of,
    plain_changes,
    rope_changes,
    scalings,
)
from support.models import MULTIMODAL, auto_class, load_reference, randomize, reference_scores
from support.replies import random_tokens
from transformers.initialization import no_init_weights

TOLERANCE = 5e-4
PROMPT = 40
LARGEST_MODEL = 500_000
DECODER = {
    "vocab_size": 64,
    "hidden_size": 48,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
WINDOWED = DECODER | {"sliding_window": 7}
QWEN = WINDOWED | {"use_sliding_window": True}
GEMMA = WINDOWED | {"head_dim": 12, "query_pre_attn_scalar": 9}
DEEPSEEK = DECODER | {"num_key_value_heads": 4, "q_lora_rank": 10, "kv_lora_rank": 14, "qk_nope_head_dim": 6}
DEEPSEEK |= {"qk_rope_head_dim": 12, "v_head_dim": 10, "first_k_dense_replace": 1, "moe_intermediate_size": 10}
DEEPSEEK |= {"n_routed_experts": 6, "n_group": 3, "topk_group": 2, "num_experts_per_tok": 3, "n_shared_experts": 1}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 10}
GEMMA4 = WINDOWED | {"head_dim": 12, "global_head_dim": 24}
DELTA_NET = DECODER | {"head_dim": 48, "full_attention_interval": 2, "linear_num_key_heads": 2}
DELTA_NET |= {"linear_num_value_heads": 4, "linear_key_head_dim": 6, "linear_value_head_dim": 4}
QWEN_EXPERTS = EXPERTS | {"shared_expert_intermediate_size": 8}
NEMOTRON = edited(DECODER, {"num_hidden_layers": ABSENT}) | {"head_dim": 12, "mamba_num_heads": 4, "mamba_head_dim": 6}
NEMOTRON |= {"n_groups": 2, "ssm_state_size": 6, "chunk_size": 8, "n_routed_experts": 4, "moe_intermediate_size": 10}
NEMOTRON |= {"moe_shared_expert_intermediate_size": 8}
GRANITE = DECODER | {"layer_types": ["mamba", "attention"], "num_local_experts": 3, "shared_intermediate_size": 8}
GRANITE |= {"mamba_n_heads": 4, "mamba_d_state": 6, "mamba_chunk_size": 8, "position_embedding_type": "rope"}
INDEXER = {"index_topk": 9, "index_n_heads": 20, "index_head_dim": 14}
DEEPSEEK_V4 = edited(WINDOWED, {"intermediate_size": ABSENT, "num_key_value_heads": ABSENT}) | INDEXER
DEEPSEEK_V4 |= {"head_dim": 16, "qk_rope_head_dim": 12, "q_lora_rank": 10, "o_groups": 2, "o_lora_rank": 6}
DEEPSEEK_V4 |= {"compress_ratios": [0, 4], "index_topk": 4, "num_hash_layers": 1, "moe_intermediate_size": 10}
DEEPSEEK_V4 |= {"n_routed_experts": 6, "num_experts_per_tok": 3}
QWEN4 = DELTA_NET | {
    "head_dim": 12,
    "hc_lowrank": 6,
    "indexer_n_heads": 20,
    "indexer_head_dim": 14,
    "indexer_budget": 12,
}
QWEN4_MIXTURE = edited(QWEN4, {"intermediate_size": ABSENT}) | QWEN_EXPERTS
NGRAMS = {"ple_layer_ids": [1], "ngram_vocab_size_base": 30, "split_ngram_parts": 2, "eos_token_id": 3}
# These leave out all that they can, so that the classes' defaults are tried.
BASES = {
    "llama": DECODER,
    "mistral": WINDOWED | {"head_dim": 12},
    "ministral": WINDOWED | {"head_dim": 12},
    "mixtral": WINDOWED | {"head_dim": 12, "num_local_experts": 3},
    "qwen2": QWEN | {"max_window_layers": 1},
    "qwen3": QWEN | {"max_window_layers": 1, "head_dim": 12},
    "qwen3_moe": QWEN | EXPERTS,
    "gemma2": GEMMA,
    "gemma3_text": GEMMA | {"sliding_window_pattern": 2},
    "gemma4_text": GEMMA4
    | {"num_hidden_layers": 3, "layer_types": [FULL, SLIDING, FULL]}
    | {"vocab_size_per_layer_input": 64, "hidden_size_per_layer_input": 4}
    | {"enable_moe_block": True, "num_experts": 3, "top_k_experts": 2, "moe_intermediate_size": 10},
    "gemma4_unified_text": GEMMA4 | {"num_hidden_layers": 8, "attention_k_eq_v": True, "num_kv_shared_layers": 1},
    "glm4": DECODER | {"head_dim": 24, "pad_token_id": 0},
    "glm4_moe": DECODER
    | {"head_dim": 24, "n_group": 3, "topk_group": 2}
    | {"n_routed_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 10},
    "glm4_moe_lite": edited(DEEPSEEK, {"first_k_dense_replace": ABSENT}),
    "granitemoehybrid": GRANITE,
    "lfm2": DECODER | {"full_attn_idxs": [1], "block_multiple_of": 4},
    "lfm2_moe": DECODER | EXPERTS | {"layer_types": ["conv", FULL], "num_dense_layers": 1},
    "lfm3": WINDOWED | {"num_hidden_layers": 5, "head_dim": 12, "pad_token_id": 0},
    "nemotron_h": NEMOTRON,
    "qwen3_next": DELTA_NET | QWEN_EXPERTS,
    "qwen3_5_text": DELTA_NET,
    "qwen4_text": QWEN4,
    "qwen4_exp_text": QWEN4_MIXTURE | NGRAMS | {"indexer_kv_heads": 1, "indexer_compress_ratio": 4},
    "qwen4_moe_text": QWEN4_MIXTURE,
    "qwen3_5_moe_text": edited(DELTA_NET, {"intermediate_size": ABSENT}) | QWEN_EXPERTS,
    "minimax_m2": DECODER | {"head_dim": 12, "num_local_experts": 3, "num_experts_per_tok": 2},
    "ministral3": DECODER | {"head_dim": 12},
    "olmo2": DECODER,
    "olmo3": WINDOWED | {"num_hidden_layers": 4},
    "qwen3_vl_text": DECODER | {"head_dim": 12},
    "qwen3_vl_moe_text": DECODER | EXPERTS,
    "smollm3": QWEN | {"no_rope_layer_interval": 2, "pad_token_id": 0},
    "phi3": WINDOWED | {"pad_token_id": 0},
    "gpt2": {"vocab_size": 64, "n_embd": 48, "n_layer": 2, "n_head": 4, "n_positions": 256},
    "gpt_neox": edited(DECODER, {"num_key_value_heads": ABSENT, "num_attention_heads": 3}),
    "gpt_oss": WINDOWED | {"head_dim": 12, "num_local_experts": 5},
    "deepseek_v2": DEEPSEEK | {"topk_method": "group_limited_greedy"},
    "deepseek_v3": DEEPSEEK,
    "deepseek_v32": DEEPSEEK | INDEXER,
    "glm_moe_dsa": DEEPSEEK | INDEXER | {"index_topk_freq": 2, "index_skip_topk_offset": 1},
    "deepseek_v4": DEEPSEEK_V4,
}
ONLY_INSIDE = {"qwen3_vl_text", "qwen3_vl_moe_text"}  # They have no class with a head.
FAMILIES = sorted({*BASES, *MULTIMODAL} - ONLY_INSIDE)
# No prompt here is long enough to show these defaults, so they are also compared as numbers.
LENGTHS = {"sliding_window", "max_position_embeddings", "n_positions", "max_window_layers", "first_k_dense_replace"}
# For some of their values. Refusing any other setting would pass the comparison, but is a fault.
MAY_BE_REFUSED = {
    *("hidden_act", "hidden_activation", "activation_function", "swiglu_alpha", "swiglu_limit"),  # No kernel has them.
    *("is_causal", "use_bidirectional_attention", "per_layer_config"),
    # Sizes that are zero, or do not fit the others.
    *("num_hidden_layers", "n_layer", "hidden_size", "num_attention_heads", "head_dim", "qk_nope_head_dim"),
    *("num_experts", "num_experts_per_tok", "n_group", "topk_group", "moe_shared_expert_intermediate_size"),
    *("index_topk", "hc_mult", "hc_count", "o_groups", "ngram_vocab_size_base", "mlp_layer_types"),
    *("full_attention_interval", "full_attn_idxs", "layers_block_type"),  # They may leave no layer with attention.
    *("top_k_experts", "num_kv_shared_layers", "vocab_size_per_layer_input", "mlp_layer_types"),
    # Transformers passes over a value that vLLM obeys.
    *("attn_output_gate", "scoring_func"),
    *("layer_types", "norm_topk_prob", "topk_method", "final_logit_softcapping", "partial_rotary_factor"),
    *("rope_parameters", "rope_scaling", "type", "truncate"),
}
NOT_TRIED = {"architectures", "text_config", *([] if IS_EXHAUSTIVE else ["vision_config", "audio_config"])}


class Oracle:
    """Transformers' model for the config.json in a folder, to which it gives random weights of the right shapes."""

    def __init__(self, root):
        self.root = root
        self.folder = root / "model"
        self.folder.mkdir()
        self.weights = {}

    def read(self, settings):
        (self.folder / "config.json").write_text(json.dumps(settings))
        return transformers.AutoConfig.from_pretrained(self.folder)

    @staticmethod
    def build(config):
        return (
            auto_class(config)
            .from_config(config, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager")
            .eval()
        )

    def is_small(self, config):
        if config.get_text_config().num_hidden_layers > 12:
            return False
        with torch.device("meta"), no_init_weights():
            return self.build(config).num_parameters() < LARGEST_MODEL

    @torch.no_grad()
    def load(self, config):
        with no_init_weights():
            model = self.build(config)
        shapes = (config.tie_word_embeddings, *((name, value.shape) for name, value in model.state_dict().items()))
        if shapes not in self.weights:
            torch.manual_seed(0)
            model.tie_weights()
            randomize(model)
            model.get_input_embeddings().weight[:8] *= 0.005  # So that the norms' epsilon shows.
            folder = self.root / str(len(self.weights))
            model.generation_config = transformers.GenerationConfig()
            model.save_pretrained(folder)
            self.weights[shapes] = model.state_dict(), folder / "model.safetensors"
        state, file = self.weights[shapes]
        model.load_state_dict(state, assign=True)
        (self.folder / file.name).unlink(missing_ok=True)
        (self.folder / file.name).symlink_to(file)
        return model


@torch.no_grad()
def expected_scores(model, tokens):
    ids = torch.tensor(tokens)
    logprobs = model(ids[None], use_cache=False, return_dict=True).logits[0, :-1].log_softmax(-1)
    scores = logprobs.gather(1, ids[1:, None])[:-1, 0]
    assert scores.isfinite().all()
    return scores


def default_of(config, setting):
    """Where layers differ, that of the first."""
    return getattr(config.per_layer_config[0] if config.is_heterogeneous else config, setting)


def try_change(change, settings, oracle, probe, tally):
    label = f"{change.setting}: {change.edits} {change.options or ''}"
    names = (change.setting, *change.names)
    try:
        config = oracle.read(settings)
        is_left_out = change.edits.get(change.setting) == ABSENT
        model = oracle.load(config) if not is_left_out or oracle.is_small(config) else None
    except Exception:
        tally.invalid += 1
        return
    read = probe.ask(oracle.folder, **change.options)
    if model is None or (is_left_out and change.setting in LENGTHS):
        ours, theirs = read["config"].get(change.setting), default_of(config.get_text_config(), change.setting)
        if (ours or 0) != (theirs or 0) and change.setting != "num_key_value_heads":
            tally.differing.append(f"{label}: {ours} is not {theirs}")
            return
        if model is None:
            tally.matched += 1
            return
    # Where --max-model-len stretches RoPE, Transformers agrees only on a sequence of that length.
    context = read.get("context", PROMPT)
    length = context if change.options else min(context, PROMPT)
    # Rounding can tip a near tie between experts, but not in two prompts.
    for seed in range(2):
        tokens = random_tokens(length, seed, max(config.get_text_config().vocab_size, 1))
        answer = probe.ask(oracle.folder, tokens[:-1], **change.options)
        try:
            expected = expected_scores(model, tokens)
        except Exception:
            tally.invalid += 1
            return
        if "error" in answer:
            tally.add_refusal(label, names, answer["error"])
            return
        error = (torch.tensor(answer["scores"]) - expected).abs().max()
        if error < TOLERANCE:
            tally.matched += 1
            return
    tally.differing.append(f"{label}: off by {error:.4f}")


def text_family(family):
    return MULTIMODAL[family][0] if family in MULTIMODAL else family


def base_of(family):
    return BASES[text_family(family)]


def file_of(family, text):
    classes = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if family in MULTIMODAL:
        classes = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        inner, towers = MULTIMODAL[family]
        text = towers | {"text_config": {"model_type": inner} | text}
    return {"architectures": [classes[transformers.CONFIG_MAPPING[family]].__name__], "model_type": family} | text


def changed_files(family):
    inner, base, known = text_family(family), base_of(family), [*BASES, *MULTIMODAL]
    changes = [Change("model_type", {}), *plain_changes(inner, base, known)]
    if "rope_parameters" in fields_of(inner):
        changes += rope_changes(inner, 2 if family == "gpt_neox" else 12 if inner.startswith("gemma4") else 6)
    if family not in MULTIMODAL:
        return [(change, edited(file_of(family, base), change.edits)) for change in changes]
    if inner not in ONLY_INSIDE and not IS_EXHAUSTIVE:
        changes = [
            one for one in changes if one.setting in ("model_type", "tie_word_embeddings", "final_logit_softcapping")
        ]
    files = [(change, file_of(family, edited(base, change.edits))) for change in changes]
    outer = [
        *plain_changes(family, MULTIMODAL[family][1], known if IS_EXHAUSTIVE else []),
        Change("rope_theta", {"rope_theta": 20.0}),
    ]
    whole = file_of(family, base)
    return files + [(change, edited(whole, change.edits)) for change in outer if ABSENT not in change.edits.values()]


@pytest.fixture(autouse=True)
def quiet_transformers():
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"):
        yield
    transformers.logging.set_verbosity(verbosity)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_setting(family, probe, tally, tmp_path):
    oracle = Oracle(tmp_path)
    distinct = {}
    for change, settings in changed_files(family):
        distinct.setdefault(json.dumps([settings, change.options], sort_keys=True), (change, settings))
    first, *others = distinct.values()
    try_change(*first, oracle, probe, tally)
    assert tally.matched == 1, tally
    tried = set()
    for change, settings in others:
        invalid = tally.invalid
        try_change(change, settings, oracle, probe, tally)
        tried.add(change.setting)
        if tally.invalid == invalid:
            tally.settings.add(change.setting)
    tally.check(MAY_BE_REFUSED)
    assert set(fields_of(family)) - (tally.settings if IS_EXHAUSTIVE else tried) <= NOT_TRIED


def test_no_family_is_left_out(probe, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "unknown"}')
    served = probe.ask(tmp_path)["error"].split("one of these: ")[1].split(", ")
    tried = {file_of(family, {})["architectures"][0] for family in FAMILIES}
    tried.add("KimiK25ForConditionalGeneration")  # As its authors spell it.
    encoders = {"BertModel", "RobertaModel", "XLMRobertaModel", "ModernBertModel"}  # In tests/pooling.
    llamas = {"Idefics3ForConditionalGeneration", "SmolVLMForConditionalGeneration"}  # In tests/images.
    assert set(served) == tried | encoders | llamas


def assert_scores_like(probe, folder, reference, length=PROMPT, **options):
    tokens = random_tokens(length, vocab=64)
    answer = probe.ask(folder, tokens, **options)
    assert (torch.tensor(answer["scores"]) - reference_scores(reference, tokens)).abs().max() < TOLERANCE
    return answer["context"]


def test_longrope_keeps_its_original_context_unless_asked(probe, tmp_path):
    oracle = Oracle(tmp_path)
    rope = {"rope_scaling": {"type": "longrope"} | scalings(6)["longrope"], ORIGINAL: 48}
    oracle.load(oracle.read(file_of("phi3", BASES["phi3"] | rope)))
    reference = load_reference(oracle.folder)
    assert assert_scores_like(probe, oracle.folder, reference) == 48
    assert assert_scores_like(probe, oracle.folder, reference, max_model_len="auto") == 48
    assert assert_scores_like(probe, oracle.folder, reference, 100, max_model_len=256) == 256


LINEAR = {"rope_type": "linear", "factor": 3.0}
PLAIN = {"rope_type": "default"}
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 48}


@pytest.mark.parametrize("family", ["llama", "gpt_neox", "gemma3_text", "gemma3"])
@pytest.mark.parametrize("spelling", ["older", "newer"])
def test_overrides_win_in_either_spelling(family, spelling, probe, tmp_path):
    def settings(theta, scaling, form="newer"):
        rope = scaling | {"rope_theta": theta}
        edits = {"rope_parameters": {FULL: rope, SLIDING: PLAIN} if family.startswith("gemma3") else rope}
        if form == "older":
            edits = {"rope_scaling": scaling, "rotary_emb_base" if family == "gpt_neox" else "rope_theta": theta}
        return file_of(family, base_of(family) | edits)

    oracle = Oracle(tmp_path)
    for options, theta, scaling in [
        ({"rope_theta": 50}, 50.0, YARN),
        ({"rope_scaling": LINEAR}, 300.0, LINEAR),
        ({"rope_scaling": LINEAR | {"rope_theta": 9}, "rope_theta": 50}, 50.0, LINEAR),
        ({"hf_overrides": {"rope_theta": 50}}, 50.0, YARN),
        ({"hf_overrides": {"rope_scaling": None}}, 300.0, PLAIN),
        ({"hf_overrides": {"rope_parameters": LINEAR}}, 300.0, LINEAR),
        ({"hf_overrides": {"rope_parameters": LINEAR | {"rope_theta": 50}, "rope_theta": 9}}, 50.0, LINEAR),
        ({"hf_overrides": {"text_config": {"rope_scaling": LINEAR}}}, 300.0, LINEAR),
    ]:
        reference = oracle.load(oracle.read(settings(theta, scaling)))
        oracle.read(settings(300.0, YARN, spelling))
        assert_scores_like(probe, oracle.folder, reference, **options)
