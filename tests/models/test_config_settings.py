"""Whatever one setting of a config.json says, the model answers as in Transformers, or is refused by that name."""

import json
import warnings

import pytest
import torch
import transformers
from models.config_changes import (
    ABSENT,
    FAMILIES,
    FULL,
    ORIGINAL,
    SLIDING,
    Change,
    edited,
    fields_of,
    plain_changes,
    rope_changes,
    scalings,
)
from support.models import load_reference, randomize, reference_scores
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
INDEXER = {"index_topk": 9, "index_n_heads": 20, "index_head_dim": 14}
DEEPSEEK_V4 = edited(WINDOWED, {"intermediate_size": ABSENT, "num_key_value_heads": ABSENT}) | INDEXER
DEEPSEEK_V4 |= {"head_dim": 16, "qk_rope_head_dim": 12, "q_lora_rank": 10, "o_groups": 2, "o_lora_rank": 6}
DEEPSEEK_V4 |= {"compress_ratios": [0, 4], "index_topk": 4, "num_hash_layers": 1, "moe_intermediate_size": 10}
DEEPSEEK_V4 |= {"n_routed_experts": 6, "num_experts_per_tok": 3}
# These leave out all that they can, so that the classes' defaults are tried.
BASES = {
    "llama": DECODER,
    "mistral": WINDOWED | {"head_dim": 12},
    "ministral": WINDOWED | {"head_dim": 12},
    "mixtral": WINDOWED | {"head_dim": 12, "num_local_experts": 3},
    "qwen2": QWEN | {"max_window_layers": 1},
    "qwen3": QWEN | {"max_window_layers": 1, "head_dim": 12},
    "qwen3_moe": QWEN | {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 10},
    "gemma2": GEMMA,
    "gemma3_text": GEMMA | {"sliding_window_pattern": 2},
    "gemma3": GEMMA | {"sliding_window_pattern": 2},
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
VISION = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 0, "num_attention_heads": 1, "image_size": 16}
WRAPPER = {"vision_config": VISION, "mm_tokens_per_image": 1}
# No prompt here is long enough to show these defaults, so they are also compared as numbers.
LENGTHS = {"sliding_window", "max_position_embeddings", "n_positions", "max_window_layers", "first_k_dense_replace"}
# For some of their values. Refusing any other setting would pass the comparison, but is a fault.
MAY_BE_REFUSED = {
    *("hidden_act", "hidden_activation", "activation_function", "swiglu_alpha", "swiglu_limit"),  # No kernel has them.
    *("is_causal", "use_bidirectional_attention", "per_layer_config"),
    # Sizes that are zero, or do not fit the others.
    *("num_hidden_layers", "n_layer", "hidden_size", "num_attention_heads", "head_dim", "qk_nope_head_dim"),
    *("num_experts", "num_experts_per_tok", "n_group", "topk_group"),
    # Transformers passes over a value that vLLM obeys.
    *("layer_types", "norm_topk_prob", "topk_method", "final_logit_softcapping", "partial_rotary_factor"),
    *("rope_parameters", "rope_scaling", "type", "truncate"),
}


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
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
        ).eval()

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
        ours, theirs = read["config"].get(change.setting), getattr(config.get_text_config(), change.setting)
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


def file_of(family, base):
    name = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[transformers.CONFIG_MAPPING[family]].__name__
    return {"architectures": [name], "model_type": family} | base


def changed_files(family):
    base = BASES[family]
    inner = "gemma3_text" if family == "gemma3" else family
    changes = [Change("model_type", {}), *plain_changes(inner, base)]
    if "rope_parameters" in fields_of(inner):
        changes += rope_changes(inner, 2 if family == "gpt_neox" else 6)
    if family != "gemma3":
        return [(change, edited(file_of(family, base), change.edits)) for change in changes]
    whole = file_of(family, WRAPPER | {"text_config": base})
    files = [(change, whole | {"text_config": edited(base, change.edits)}) for change in changes]
    outer = [*plain_changes(family, WRAPPER), Change("rope_theta", {"rope_theta": 20.0})]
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
    for change, settings in others:
        invalid = tally.invalid
        try_change(change, settings, oracle, probe, tally)
        if tally.invalid == invalid:
            tally.settings.add(change.setting)
    assert set(fields_of(family)) - tally.settings <= {"architectures", "text_config"}
    tally.check(MAY_BE_REFUSED)


def test_no_family_is_left_out(probe, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "unknown"}')
    served = probe.ask(tmp_path)["error"].split("one of these: ")[1].split(", ")
    assert served == [file_of(family, {})["architectures"][0] for family in FAMILIES]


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
        base = BASES[family] | edits
        return file_of(family, WRAPPER | {"text_config": base} if family == "gemma3" else base)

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
