"""The hidden states and matrices that the engine gives a trainer, against Transformers and PEFT."""

import select

import pytest
import torch
from outrider import SamplingParams, _core
from outrider.engine.arg_utils import open_model
from outrider.train.sources import read_logit_cap
from outrider.train.target import Target as TrainingTarget
from support.adapters import save_adapter
from support.heads import Eagle3, Target
from support.models import load_reference, reference_logits, tiny_model

LAYERS = [0, 3, 1]
PROMPTS = [[5, 6, 7, 8] * 10 + [index] for index in range(6)]


def generate(model, prompts, layers=LAYERS, first_position=0):
    """Each prompt's reply, and its states if there are `layers`."""
    inbox, letters = _core.Inbox(), {}
    params = SamplingParams(temperature=0, max_tokens=60, ignore_eos=True)._sampling()
    for key, prompt in enumerate(prompts):
        prepared = model.prepare(prompt, params, 0, "")
        if layers is not None:
            prepared.ask_for_states(layers, first_position)
        prepared.submit(inbox, key, True)
    while len(letters) < len(prompts):
        assert select.select([inbox], [], [], 120)[0]
        letters |= {letter.key: letter for letter in inbox.take()}
    return [(letters[key].tokens, letters[key].hidden_states) for key in range(len(prompts))]


def as_rows(values, width):
    return torch.frombuffer(values, dtype=torch.float32).view(-1, width)


@torch.no_grad()
def assert_states_match(model, reference, layers):
    ((reply, states),) = generate(model, PROMPTS[:1], layers)
    hidden = reference(torch.tensor([PROMPTS[0] + reply[:-1]]), output_hidden_states=True).hidden_states
    expected = torch.cat([hidden[layer][0] for layer in [*layers, -1]], dim=1)
    torch.testing.assert_close(as_rows(states, expected.shape[1]), expected, atol=1e-3, rtol=1e-3)


@pytest.fixture(scope="module")
def model(tiny):
    return open_model(
        {"model": tiny, "dtype": "float32", "enable_lora": True, "speculative_config": {"method": "none"}}
    )


@pytest.mark.parametrize("layers", [LAYERS, []])
def test_states_are_those_of_transformers(tiny, model, layers):
    assert_states_match(model, load_reference(tiny), layers)


def test_asking_changes_no_reply_and_a_cached_prompt_loses_no_state(model):
    plain = generate(model, PROMPTS, layers=None)
    assert not any(states for _, states in plain)
    whole = generate(model, PROMPTS)
    assert [reply for reply, _ in whole] == [reply for reply, _ in plain]
    hits = model.stats().prefix_cache_hits
    row_bytes = 4 * model.hidden_size * (len(LAYERS) + 1)
    assert generate(model, PROMPTS, first_position=35) == [(reply, states[35 * row_bytes :]) for reply, states in whole]
    assert model.stats().prefix_cache_hits > hits


@pytest.mark.parametrize("method", ["ngram", "eagle3"])
def test_states_keep_their_bits_under_speculation_chunking_and_preemption(tiny, model, tmp_path, method):
    draft = {"method": method, "adaptive": False, "num_speculative_tokens": 3}
    draft |= (
        {"prompt_lookup_min": 1} if method == "ngram" else {"model": str(Eagle3(Target(tiny)).authors().save(tmp_path))}
    )
    limits = {"max_model_len": 128, "block_size": 16, "num_gpu_blocks_override": 12, "max_num_batched_tokens": 24}
    crowded = open_model({"model": tiny, "dtype": "float32", "speculative_config": draft, **limits})
    assert generate(crowded, PROMPTS) == generate(model, PROMPTS)
    assert crowded.stats().preemptions > 0 and crowded.stats().draft_tokens > 0


def test_a_layer_that_the_model_lacks_is_refused(model):
    with pytest.raises(ValueError, match="no layer 4"):
        generate(model, PROMPTS, [4])


@torch.no_grad()
def test_an_adapter_shows_in_states_and_matrices(tiny, model, tmp_path):
    modules = ["q_proj", "down_proj", "lm_head", "embed_tokens"]
    reference = save_adapter(tiny, tmp_path, added_tokens=3, target_modules=modules)
    adapted, width = model.open_adapter("a", str(tmp_path), "", ""), model.hidden_size
    head = reference.get_output_embeddings()(torch.eye(width)).T
    torch.testing.assert_close(as_rows(adapted.read_head(), width), head)
    embedding = reference.get_input_embeddings()(torch.arange(len(head)))
    torch.testing.assert_close(as_rows(adapted.read_embedding(), width), embedding)
    assert_states_match(adapted, reference, LAYERS)
    assert torch.equal(as_rows(model.read_head(), width), load_reference(tiny).lm_head.weight)


def test_a_trainer_sees_capped_logits(tmp_path):
    keywords = {"model": tiny_model(tmp_path, "gemma2"), "dtype": "float32"}
    gemma = open_model(keywords)
    target = TrainingTarget.read(gemma, gemma, read_logit_cap(keywords))
    ((reply, states),) = generate(gemma, PROMPTS[:1], [])
    logits = target.logits(as_rows(states, target.hidden), torch.arange(target.vocab_size))
    expected = reference_logits(load_reference(tmp_path), PROMPTS[0] + reply[:-1])
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)
    assert read_logit_cap(keywords | {"hf_overrides": {"final_logit_softcapping": None}}) == 0


def test_a_quantized_head_is_read_as_it_is_served(tiny):
    quantized = open_model({"model": tiny, "quantization": "int8"})
    error = as_rows(quantized.read_head(), quantized.hidden_size) - load_reference(tiny).lm_head.weight
    assert 0 < error.abs().max() < 0.01
