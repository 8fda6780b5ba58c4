"""DFlash, DFlash 2, DSpark and P-EAGLE, against the speculators library. test_heads.py has them in batches."""

import pytest
import torch
from speculation.draft_probe import (
    acceptance_when_overfitted,
    check_logits,
    lucky,
    prompt,
    refusal,
    replies,
    rounds,
    run,
)
from support.block_heads import DFlash, DFlash2, DSpark, ParallelEagle
from support.heads import Eagle3, Target
from support.models import edit_config, tiny_model

SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 9, "use_sliding_window": True}


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return Target(tiny_model(tmp_path_factory.mktemp("target"), num_hidden_layers=6))


def layout(name, kind, saved_as="save", **design):
    return pytest.param(kind, design, saved_as, id=f"{kind.__name__}-{name}")


LAYOUTS = [
    layout("speculators", DFlash, reduced=90),
    layout("authors", DFlash, "authors", decoder={"attention_bias": True, "rope_theta": 500.0}),
    layout("from-anchor", DFlash, block_size=3, sample_from_anchor=True, taps=[0, 4]),
    layout("speculators", DFlash2, decoder=SLIDING),
    layout("authors", DFlash2, "authors", conv_kernel_size=3),
    layout("speculators", DSpark, reduced=90),
    layout("after-anchor", DSpark, block_size=4, sample_from_anchor=False, confidence_head_with_markov=False),
    layout("authors", DSpark, "authors"),
    layout("gated", DSpark, "authors", markov_head_type="gated"),
    layout("rnn", DSpark, "authors", markov_head_type="rnn"),
    layout("no-markov", DSpark, "authors", markov_rank=0, confidence_head_with_markov=False),
    layout("speculators", ParallelEagle, reduced=90, norm_before_fc=True),
    layout("authors", ParallelEagle, "authors", norm_before_residual=False),
]


@pytest.mark.parametrize("kind, design, saved_as", LAYOUTS)
def test_published_layout(target, tmp_path, kind, design, saved_as):
    head = kind(target, **design)
    wave = [{"prompt": prompt(7), "max_tokens": 6}, lucky(head, prompt(21), max_tokens=12)]
    report = run(target.folder, getattr(head, saved_as)(tmp_path), [wave])
    assert report["method"] == head.method
    for reply in report["replies"]:
        check_logits(head, reply)
        if kind is DSpark:
            expected = torch.cat([head.confidence_logits(tokens, chain) for tokens, chain, _ in rounds(reply)])
            actual = torch.tensor([guess["confidence_logit"] for guess in reply["guesses"]])
            torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)
    for _, chain, logits in rounds(report["replies"][0]):
        assert chain == head.columns[logits.argmax(-1)].tolist()


@pytest.mark.parametrize("kind", [DFlash, DFlash2, DSpark, ParallelEagle])
def test_a_head_that_its_library_overfits_is_accepted(target, tmp_path, kind):
    assert acceptance_when_overfitted(kind(target), tmp_path, chain=3) >= 0.95


@pytest.mark.parametrize("kind", [DFlash2, DSpark])
def test_more_blocks_than_rows_of_logits_without_waiting(target, tmp_path, kind, monkeypatch):
    monkeypatch.setenv("OUTRIDER_FORCE_ASYNC", "1")
    head = kind(target, block_size=50 + (kind is DFlash2))
    wave = [lucky(head, prompt(5, seed), max_tokens=8) for seed in range(3)]
    for reply in replies(target.folder, head.save(tmp_path), [wave], chain=50):
        check_logits(head, reply)


def test_a_shorter_draft_has_a_shorter_block(target, tmp_path):
    head = DFlash(target)
    edit_config(head.save(tmp_path), block_size=16)
    check_logits(head, replies(target.folder, tmp_path, [[lucky(head, prompt(9))]], chain=3)[0])


@pytest.mark.parametrize("family", ["qwen3_5_text", "gemma3_text"])
def test_recurrent_and_sliding_targets(tmp_path, family):
    target = Target(tiny_model(tmp_path / "target", family))
    head = DSpark(target, taps=[0, 1])
    (reply,) = replies(target.folder, head.save(tmp_path / "head"), [[lucky(head, prompt(30))]])
    check_logits(head, reply)
    assert reply["accepted"] > 0


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"aux_hidden_state_layer_ids": [1, 2, 7]}, "reads layer 7 of a model that has 6"),
        ({"aux_hidden_state_layer_ids": [1, 2]}, "fc.weight"),
        ({"mask_token_id": None}, "no mask_token_id"),
        ({"mask_token_id": 260}, "is 260, which the model lacks"),
        ({"markov_head_type": "lstm"}, "markov_head_type lstm"),
        ({"markov_rank": 0}, "confidence_head"),
        ({"block_size": 1, "sample_from_anchor": False}, "nothing to guess"),
    ],
)
def test_a_config_that_does_not_fit_is_named(target, tmp_path, changes, cause):
    edit_config(DSpark(target).save(tmp_path), **changes)
    assert cause in refusal(target.folder, tmp_path)


def test_parallel_drafting_needs_a_head_that_can(target, tmp_path):
    def options(folder):
        return {"speculative_config": {"method": "eagle3", "model": str(folder), "parallel_drafting": True}}

    assert run(target.folder, None, **options(ParallelEagle(target).authors(tmp_path / "p")))["method"] == "eagle3"
    assert "no P-EAGLE head" in refusal(target.folder, None, **options(Eagle3(target).authors().save(tmp_path / "e")))
