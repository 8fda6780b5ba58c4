"""Changes to a config.json, one setting at a time. The settings come from Transformers' classes and code."""

import dataclasses
import functools
import inspect
import os
import re
import sys
import typing
from pathlib import Path

import transformers
from support.server import ROOT
from transformers import masking_utils
from transformers.activations import ACT2CLS
from transformers.configuration_utils import ALLOWED_ATTN_LAYER_TYPES
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS, RopeParameters

ABSENT = "<absent>"
FULL, SLIDING = "full_attention", "sliding_attention"
SPARSE, HEAVY = "compressed_sparse_attention", "heavily_compressed_attention"
ORIGINAL, SHARE = "original_max_position_embeddings", "partial_rotary_factor"
OUR_SOURCES = "".join(path.read_text() for path in (ROOT / "src/models").rglob("*.cpp"))
# All families read RoPE's parameters, activations and the settings of Transformers' base class with the same code.
# Those are tried in full on these, which cover its branches, and only sampled in the others.
THOROUGH = {"llama", "gemma3_text", "phi3", "gpt2", "gpt_neox", "deepseek_v3"}
IS_EXHAUSTIVE = bool(os.environ.get("OUTRIDER_TEST_EVERY_SETTING"))

# For the settings whose types do not suggest values that would show.
VALUES = {
    "hidden_act": list(ACT2CLS),
    "hidden_activation": list(ACT2CLS),
    "activation_function": list(ACT2CLS),
    "dtype": ["float16"],
    "torch_dtype": ["float16"],
    "topk_method": ["greedy", "group_limited_greedy"],
    "layer_types": [
        [SLIDING, FULL],
        [FULL, SLIDING],
        [SLIDING, SLIDING],
        [FULL, FULL],
        ["attention", SLIDING],
        *[[FULL, kind] for kind in ALLOWED_ATTN_LAYER_TYPES if kind not in (FULL, SLIDING)],
    ],
    "indexer_types": [["full", "full"], ["shared", "full"]],
    "index_topk_pattern": ["FF", ["full", "shared"]],
    "index_topk_freq": [1],
    "index_skip_topk_offset": [2],
    "index_n_heads": [24],  # With few, scores tie at zero, for which Transformers has no rule.
    "indexer_n_heads": [24],
    "output_gate_type": ["sigmoid"],
    "mtp_layer_types": [[FULL]],
    "compress_ratios": [[4, 128]],
    "compress_rates": [{SPARSE: 3, HEAVY: 5}],
    "compress_rate_csa": [2],
    "num_hash_layers": [0],
    "scoring_func": ["sigmoid"],
    "sliding_window": [1, 12],
    "intermediate_size": [12],
    "head_dim": [8, 9, 24],
    "num_experts_per_tok": [0, 1, 2, 3, 6],
    "max_position_embeddings": [12, 512],
    "n_positions": [12, 512],
    "sliding_window_pattern": [1, 2, 3],
    "per_layer_config": [{"1": {"rms_norm_eps": 0.3}}, {"1": {"skip": ["mlp"]}}, {"1": {"head_dim": 8}}],
    "id2label": [{"0": "no", "1": "yes"}],
    "label2id": [{"no": 0, "yes": 1}],
    "mlp_layer_types": [["sparse", "dense"], ["sparse", "sparse"], ["dense", "dense"], ["dense", "sparse"]],
    "no_rope_layers": [[0, 1], [1, 1], [0, 0, 1]],
    "global_head_dim": [8, 12, 32],
    "num_global_key_value_heads": [1, 4],
    "num_kv_shared_layers": [0, 1, 2],
    "rotary_dim": [4, 12],
    # Transformers embeds another token in their place, even without an image. So none is one that a prompt has.
    **{f"{kind}_token_id": [99] for kind in ("image", "video", "audio")},
    "architectures": [],
    "audio_config": [],
    "layers_block_type": [["mamba", "attention"], [FULL, "moe", "linear_attention"], ["mlp"]],
    "mtp_layers_block_type": [[FULL]],
    "hybrid_override_pattern": ["*M-", "ME*M"],
    "mtp_hybrid_override_pattern": ["*"],
    "time_step_limit": [[0.6, 0.8], [0.0, float("inf")]],
    "mamba_dt_limit": [[0.6, 0.8]],
    "mamba_d_head": ["auto", 24],
    "mamba_hidden_act": ["relu"],
    "mlp_hidden_act": ["silu"],
    "position_embedding_type": ["rope", "nope"],
    "full_attention_interval": [1, 3],
    "block_ff_dim": [32],
    "vision_config": [],
}
ROPE_VALUES = {
    "rope_theta": [50.0],
    "factor": [1.0, 2.5],
    SHARE: [0.5, 1.0],
    ORIGINAL: [24],
    "beta_fast": [0, 2.0],
    "beta_slow": [0, 0.1],
    "low_freq_factor": [0.2, 6.0],
    "mscale": [0, 2.0],
    "mscale_all_dim": [0, 2.0],
    "mrope_section": [[1, 1, 2]],
}
ROPE_SPELLINGS = {"rope_parameters", "rope_scaling", "rope_theta", "rope_local_base_freq", "rotary_emb_base"}
ROPE_SPELLINGS |= {"rotary_pct", SHARE, ORIGINAL}


@dataclasses.dataclass
class Change:
    setting: str
    edits: dict
    names: tuple = ()  # Other settings that a refusal may name instead.
    options: dict = dataclasses.field(default_factory=dict)


def edited(settings, edits):
    return {key: value for key, value in (settings | edits).items() if value != ABSENT}


def is_thorough(family):
    return IS_EXHAUSTIVE or family in THOROUGH


@functools.cache
def fields_of(family):
    return {field.name: field for field in dataclasses.fields(transformers.CONFIG_MAPPING[family])}


def values_for(name, annotation, current=None):
    """Fails on a type that it does not know, so that no new setting is passed over."""
    kinds = str(annotation)
    if name in VALUES:
        return VALUES[name]
    if "Literal" in kinds:
        return re.findall(r"'(\w+)'", kinds)
    if re.search(r"\bbool\b", kinds):
        return [True, False]
    if re.search(r"\bfloat\b", kinds) and "list" not in kinds:
        return [0.3, 2.0]
    if re.search(r"(?<!\[)\bint\b", kinds):
        return [0, 1, 2, 12, 2 * current] if current else [2, 12]
    if "list[int]" in kinds:
        return [[], [0], [1]]
    assert re.search(r"(?<!\[)\bstr\b", kinds), f"add values for {name}: {kinds}"
    return ["tanh"]


def names_read_by_code(family):
    """The keys that are no fields, but that Transformers looks for all the same."""
    config = transformers.CONFIG_MAPPING[family]
    module = Path(sys.modules[config.__module__].__file__)
    reading = module.read_text() + inspect.getsource(transformers.PreTrainedConfig.__post_init__)
    running = module.with_name(module.name.replace("configuration", "modeling")).read_text()
    running += inspect.getsource(masking_utils)
    names = re.findall(r'kwargs\.(?:get|pop)\("([a-z]\w+)"', reading) + re.findall(r'"(\w+)" in kwargs', reading)
    return {*names, *re.findall(r'(?:get|has)attr\((?:self\.)?config, "([a-z]\w+)"', running)}


def plain_changes(family, base, families):
    own = fields_of(family)
    common = {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
    for name, field in own.items():
        if name in ("rope_parameters", "text_config"):
            continue
        values = [*values_for(name, field.type, base.get(name)), None, *([ABSENT] if name in base else [])]
        if name == "layer_types":  # Its values are for two layers.
            layers = base.get("num_hidden_layers", 2)
            values = [(value * layers)[:layers] if isinstance(value, list) else value for value in values]
        if not is_thorough(family) and name in ("hidden_act", "hidden_activation"):
            values = ["relu", "mish"]
        elif not is_thorough(family) and (name in common or f'"{name}"' not in OUR_SOURCES):
            values = [value for value in values if value not in (base.get(name, field.default), None, ABSENT)][-1:]
        for value in values:
            if value != base.get(name, field.default):
                yield Change(name, {name: value})
    aliases = transformers.CONFIG_MAPPING[family].attribute_map
    for pair in aliases.items():
        name, alias = pair if pair[0] in own else reversed(pair)
        for value in values_for(name, own[name].type if name in own else int, base.get(name))[-2:]:
            yield Change(alias, {alias: value}, (name,))
            yield Change(alias, {alias: value, name: ABSENT}, (name,))
    # Files keep the settings of the model that they were made from, and we may read those for another family.
    foreign = {name: field for other in families for name, field in fields_of(other).items()}
    stray = {name for name in [*foreign, *VALUES] if families and f'"{name}"' in OUR_SOURCES} | names_read_by_code(
        family
    )
    for name in sorted(stray - {*own, *aliases, *aliases.values(), *ROPE_SPELLINGS, "text_config"}):
        values = values_for(name, foreign[name].type if name in foreign else bool)
        for value in values[:4] if name == "layer_types" else values if len(values) < 4 else values[-1:]:
            yield Change(name, {name: value})
    yield Change("layer_types", {"layer_types": [SLIDING, FULL], "sliding_window": 12, "use_sliding_window": True})
    if "layer_types" in base:  # It must be as long as the model.
        for layers in (2, ABSENT):
            yield Change("num_hidden_layers", {"num_hidden_layers": layers, "layer_types": ABSENT})
    if "kv_lora_rank" in own:  # Transformers wants a key head for each.
        yield Change("num_attention_heads", {"num_attention_heads": 2, "num_key_value_heads": 2})
        yield Change("num_key_value_heads", {"num_attention_heads": 1, "num_key_value_heads": 1})
    if family == "deepseek_v4":
        yield Change("layer_types", {"layer_types": [SPARSE, HEAVY], "compress_rate_hca": 6})
        yield Change("mlp_layer_types", {"mlp_layer_types": ["moe", "hash_moe"]})
    if family in ("llama", "mistral", "ministral"):
        for other in ("LlamaForCausalLM", "MistralForCausalLM"):
            yield Change("architectures", {"architectures": [other], "sliding_window": 12})


def scalings(pairs):
    """Parameters for each type, of which every one shows within a short prompt."""
    factors = {
        "short_factor": [1 + pair / 2 for pair in range(pairs)],
        "long_factor": [2.0 + pair for pair in range(pairs)],
    }
    known = {
        "linear": {"factor": 4.0},
        "dynamic": {"factor": 4.0},
        "yarn": {"factor": 4.0, ORIGINAL: 48, "mscale": 1.3, "mscale_all_dim": 0.6},
        "longrope": factors | {ORIGINAL: 48},
        "llama3": {"factor": 4.0, "low_freq_factor": 0.5, "high_freq_factor": 4.0, ORIGINAL: 48},
        "proportional": {"factor": 2.0, SHARE: 0.75},
    }
    return {"default": {}} | {kind: known.get(kind, {"factor": 4.0}) for kind in ROPE_INIT_FUNCTIONS}


def parameter_changes(kind, parameters):
    """Of each parameter that the type's code mentions."""
    code = inspect.getsource(ROPE_INIT_FUNCTIONS[kind]) if kind in ROPE_INIT_FUNCTIONS else ""
    yield "rope_type", parameters
    for name, annotation in typing.get_type_hints(RopeParameters).items():
        if name == "rope_type" or (code and f'"{name}"' not in code):
            continue
        if name.endswith(("short_factor", "long_factor")):
            values = [[3.0] * len(parameters.get(name, "."))]
        else:
            values = ROPE_VALUES.get(name) or values_for(name, annotation)
        for value in [*values, None, *([ABSENT] if name in parameters else [])] if code else values[-2:-1] or values:
            yield name, edited(parameters, {name: value})


def rope_changes(family, pairs):
    """`pairs` is how many frequencies the family's heads have."""
    is_divided = family.startswith(("gemma3", "gemma4", "olmo3", "lfm3"))
    plain = {"rope_type": "default", "rope_theta": 700.0}

    def placed(parameters, layers=FULL):
        if family == "ministral3":  # Transformers cannot run it without these.
            parameters = {"llama_4_scaling_beta": 0.3, ORIGINAL: 16} | parameters
        return {"rope_parameters": {FULL: plain, SLIDING: plain} | {layers: parameters} if is_divided else parameters}

    for kind, scaling in scalings(pairs).items():
        if not is_thorough(family) and kind != "yarn":
            yield Change(f"{kind}.rope_type", placed({"rope_type": kind, "rope_theta": 300.0} | scaling))
            continue
        # Dynamic scaling begins beyond the config's length, and Phi-3 has a default for its original one.
        outer = {"max_position_embeddings": 16} if kind == "dynamic" else {}
        outer |= {ORIGINAL: 48} if ORIGINAL in fields_of(family) else {}
        whole = {"rope_type": kind, "rope_theta": 300.0} | scaling
        lengths = [{}, {"max_model_len": 64}] if kind in ("longrope", "dynamic") else [{}]
        if family == "deepseek_v4" and kind == "dynamic":
            lengths = [{}]  # Transformers stretches its pooled keys by the last one's position, not by the length.
        for options in lengths:
            for name, parameters in parameter_changes(kind, whole) if is_thorough(family) else []:
                yield Change(
                    f"{kind}.{name}", outer | placed(parameters), (name, "long_factor", "short_factor"), options
                )
            older = {"type": kind} | scaling
            spellings = {
                "rope_scaling": {"rope_scaling": edited(whole, {"rope_theta": ABSENT}), "rope_theta": 300.0},
                "type": {"rope_scaling": older, "rope_theta": 300.0},
                "rope_theta": placed(whole) | {"rope_theta": 20.0},
                "rope_parameters": placed(plain) | {"rope_scaling": older | {"rope_type": kind}},
                ORIGINAL: placed(whole) | {ORIGINAL: 32},
                SHARE: placed(whole) | {SHARE: 0.5},
            }
            if is_divided:
                spellings[SLIDING] = placed(whole, SLIDING)
            if ORIGINAL in outer:
                spellings[f"default {ORIGINAL}"] = placed(whole) | {ORIGINAL: ABSENT}
            for name, edits in spellings.items():
                yield Change(f"{kind}.{name}", outer | edits, (name,), options)

    linear = {"rope_type": "linear", "factor": 3.0}
    longrope = scalings(pairs)["longrope"]
    for name, value in {
        "rope_theta": 20.0,
        "rope_local_base_freq": 20.0,
        "rotary_emb_base": 20.0,
        "rotary_pct": 0.5,
        SHARE: 0.5,
    }.items():
        others = [
            placed({"rope_type": "default"}),
            placed(plain | {SHARE: 1.0}),
            {"rope_scaling": linear | {"rope_theta": 90.0}},
        ]
        for edits in [{}, *others] if is_thorough(family) else [{}]:
            yield Change(name, edits | {name: value})
        yield Change(name, {name: None})
    for name in ("rope_parameters", "rope_scaling"):
        for value in (
            None,
            {},
            linear,
            {"factor": 3.0},
            {FULL: linear | {"rope_theta": 20.0}},
            {FULL: None, SLIDING: linear},
        ):
            yield Change(name, {name: value})
    for value in (None, {}):
        yield Change("rope_scaling", placed(linear) | {"rope_scaling": value})
    yield Change("rope_scaling", placed(linear) | {"rope_scaling": {"rope_type": "default"}})
    for parameters in (
        linear | {"type": "dynamic"},
        plain | {"type": "linear", "factor": 3.0},
        plain | {"type": "mrope"},
    ):
        yield Change("type", placed(parameters))
    for kind in ("su", "yarn"):
        yield Change("type", {"rope_scaling": longrope | {"type": kind, "factor": 4.0}, ORIGINAL: 48})
