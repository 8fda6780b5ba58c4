"""Each of GGUF's keys for a model means what its counterpart in Transformers does, or is refused by name."""

import json
import struct

import gguf
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from support.gguf_files import save_gguf
from support.models import edit_config, load_reference, reference_scores, tiny_model
from support.replies import random_tokens

TOKENS = random_tokens(40)
KEYS = {
    key.removeprefix("{arch}.")
    for group in (gguf.Keys.LLM, gguf.Keys.Attention, gguf.Keys.Rope)
    for name, key in vars(group).items()
    if name.isupper() and "{dense}" not in key
}
# The tensors' shapes depend on these, so test_gguf_architectures tries them.
SHAPES = {"embedding_length", "block_count", "feed_forward_length", "expert_feed_forward_length", "expert_count"}
SHAPES |= {"attention.head_count", "attention.head_count_kv", "attention.key_length"}
FULL, SLIDING = "full_attention", "sliding_attention"
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 48}
THEIR_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 48}
LONGROPE = {"rope_type": "longrope", "short_factor": [1, 1.1, 1.3, 1.6, 2, 3], "long_factor": [1.2, 2, 4, 7, 11, 16]}
GEMMA = {"query_pre_attn_scalar": 20, "num_hidden_layers": 2}
SOURCES = {
    "llama": {},
    "qwen3_moe": {},
    "gemma2": GEMMA,
    "gemma3_text": GEMMA | {"sliding_window_pattern": 6},
    "phi3": {"rope_parameters": LONGROPE, "original_max_position_embeddings": 48},
    "gpt_neox": {},
}
# A change of the metadata, and that of the config, with "rope" for the parameters of all layers or the full ones.
ROTARY = [
    ({"context_length": 77}, {"max_position_embeddings": 77}),
    ({"rope.freq_base": 50.0}, {"rope": {"rope_theta": 50.0}}),
]
SCALED = [
    ({"rope.scaling.factor": 3.0}, {"rope": {"rope_type": "linear", "factor": 3.0}}),
    ({"rope.scaling.type": "none", "rope.scaling.factor": 3.0}, {}),
    (YARN, {"rope": THEIR_YARN}),
    (
        {"rope.scaling.original_context_length": 24} | {key: YARN[key] for key in list(YARN)[:2]},
        {"rope": THEIR_YARN | {"original_max_position_embeddings": 24}},
    ),
    ({"rope.scaling.yarn_beta_fast": 2.0} | YARN, {"rope": THEIR_YARN | {"beta_fast": 2.0}}),
    ({"rope.scaling.yarn_beta_slow": 0.1} | YARN, {"rope": THEIR_YARN | {"beta_slow": 0.1}}),
    ({"rope.scaling.yarn_attn_factor": 1.5} | YARN, {"rope": THEIR_YARN | {"attention_factor": 1.5}}),
    ({"attention.layer_norm_rms_epsilon": 0.25}, {"rms_norm_eps": 0.25}),
]
SLIDES = [
    ({"attention.sliding_window": 5}, {"sliding_window": 5}),
    ({"attention.sliding_window_pattern": 0}, {"layer_types": [SLIDING, SLIDING]}),
    ({"attention.sliding_window_pattern": 1}, {"layer_types": [FULL, FULL]}),
    ({"attention.sliding_window_pattern": 2}, {"layer_types": [SLIDING, FULL]}),
    ({"attention.sliding_window_pattern": [False, True]}, {"layer_types": [FULL, SLIDING]}),
    ({"final_logit_softcapping": 2.0}, {"final_logit_softcapping": 2.0}),
]
SWA_BASE = {"rope_parameters": {FULL: {"rope_theta": 1e6}, SLIDING: {"rope_theta": 50.0}}}
CHANGES = {
    "llama": ROTARY + SCALED,
    "qwen3_moe": [*ROTARY, *SCALED, ({"expert_used_count": 3}, {"num_experts_per_tok": 3})],
    "gemma2": [
        *ROTARY,
        *SCALED,
        *SLIDES,
        ({"attn_logit_softcapping": 1.0}, {"attn_logit_softcapping": 1.0}),
        ({"rope.freq_base_swa": 50.0}, {}),
    ],
    "gemma3_text": [*ROTARY, *SCALED, *SLIDES, ({"rope.freq_base_swa": 50.0}, SWA_BASE)],
    "phi3": [*ROTARY, SLIDES[0], ({"rope.scaling.attn_factor": 1.5}, {"rope": {"attention_factor": 1.5}})],
    "gpt_neox": [
        *ROTARY,
        ({"rope.dimension_count": 12}, {"rope": {"partial_rotary_factor": 0.5}}),
        ({"use_parallel_residual": False}, {"use_parallel_residual": False}),
        ({"attention.layer_norm_epsilon": 0.25}, {"layer_norm_eps": 0.25}),
    ],
}
# With no counterpart, these would still change a Llama in llama.cpp. It does not read the other keys for one.
MUST_BE_REFUSED = {"attention.causal", "attention.value_length", "rope.dimension_count", "rope.scaling.attn_factor"}


def set_keys(metadata):
    def amend(writer):
        for name, value in metadata.items():
            key, kind = f"{writer.arch}.{name}", gguf.GGUFValueType.get_type(value)
            writer.kv_data[0].pop(key, None)
            writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind)

    return amend


@pytest.mark.parametrize("family", SOURCES)
def test_every_key(family, probe, tally, tmp_path):
    source = tiny_model(tmp_path / "source", family, **json.loads(json.dumps(SOURCES[family])))
    original = (source / "config.json").read_text()
    unchanged = reference_scores(load_reference(source), TOKENS)
    changes = CHANGES[family]
    if family == "llama":
        others = KEYS - SHAPES - {next(iter(metadata)) for metadata, _ in changes}
        changes = changes + [({key: False if key == "attention.causal" else 2}, {}) for key in sorted(others)]
    for metadata, edits in changes:
        name = next(iter(metadata))
        tally.settings.add(name)
        (source / "config.json").write_text(original)
        save_gguf(source, tmp_path / "model.gguf", {"": Type.F32}, set_keys(metadata))
        answer = probe.ask(tmp_path / "model.gguf", TOKENS)
        if "error" in answer:
            tally.add_refusal(name, [name], answer["error"])
            continue
        rope = json.loads(original)["rope_parameters"]
        rope.get(FULL, rope).update(edits.get("rope", {}))
        edit_config(source, remove=["rope"], **{"rope_parameters": rope} | edits)
        expected = reference_scores(load_reference(source), TOKENS) if edits else unchanged
        if (error := (torch.tensor(answer["scores"]) - expected).abs().max()) < 0.002:
            tally.matched += 1
        else:
            tally.differing.append(f"{metadata}: off by {error:.4f}")
    assert family != "llama" or set(tally.refused) >= MUST_BE_REFUSED
    tally.check(next(iter(metadata)) for metadata, edits in changes if not edits)


def test_longrope_shows_in_a_header_alone(probe, tmp_path):
    """The context is chosen before the factors, which are tensors, have been downloaded."""
    source = tiny_model(tmp_path / "source", "phi3", **json.loads(json.dumps(SOURCES["phi3"])))
    file = tmp_path / "model.gguf"
    save_gguf(source, file, {"": Type.F32})
    file.write_bytes(file.read_bytes()[: gguf.GGUFReader(file).data_offset])
    assert probe.ask(file)["context"] == 48


@pytest.mark.parametrize(("rows", "is_possible"), [(320_001_536, True), (2**30 + 1, False)])
def test_a_header_may_have_the_published_number_of_ngrams(probe, tmp_path, rows, is_possible):
    name, file = "per_layer_token_embd.weight", tmp_path / "model.gguf"
    table = torch.zeros(1, 160).numpy()
    save_gguf(tiny_model(tmp_path / "source"), file, {"": Type.F32}, lambda writer: writer.add_tensor(name, table))
    header = file.read_bytes()[: gguf.GGUFReader(file).data_offset]
    entry = name.encode() + struct.pack("<IQ", 2, 160)
    file.write_bytes(header.replace(entry + struct.pack("<Q", 1), entry + struct.pack("<Q", rows)))
    assert ("impossible shape" not in probe.ask(file).get("error", "")) == is_possible
