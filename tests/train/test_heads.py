"""The trainer's heads against the reference maths, from the layouts that --init reads and back again."""

import pytest
import torch
from outrider.train.batch import make_batch
from outrider.train.checkpoint import Checkpoint
from outrider.train.methods import METHODS
from outrider.train.samples import SampleStore
from outrider.train.target import Target
from support import block_heads, heads

CASES = {
    "eagle3": (heads.Eagle3, {"reduced": 100}, "authors"),
    "eagle3 of speculators": (
        heads.Eagle3,
        {"taps": [3, 0], "flags": ["norm_before_residual", "norm_output"], "rope_theta": 500},
        "speculators",
    ),
    "dspark": (block_heads.DSpark, {"reduced": 100}, "authors"),
    "eagle": (heads.Eagle, {"fc_bias": True, "qkv_bias": True}, "authors"),
    "medusa": (heads.Medusa, {"reduced": 100}, "vllm"),
    "mlp": (heads.MlpSpeculator, {"inner": 40, "stages": 4}, "authors"),
    "tied mlp": (heads.MlpSpeculator, {"tied": True, "scale_input": True}, "authors"),
}
SAMPLES = [([9, 8, 7], [1, 2, 3, 4, 5, 6]), ([4] * 20, [30, 31, 32, 33, 34])]


@pytest.fixture(scope="module")
def model(tiny):
    return heads.Target(tiny)


def load(method, folder, model):
    checkpoint = Checkpoint.read(folder, "the head")
    head = METHODS[method](checkpoint, Target(model.embedding, model.head, model.layers, 1024))
    checkpoint.check_all_taken()
    return head


def batch_for(head, model, folder):
    store = SampleStore(folder, (len(head.taps) + 1) * model.hidden)
    exact = []
    for number, (prompt, reply) in enumerate(SAMPLES):
        states = model.states(prompt + reply[:-1])
        exact.append(torch.cat([states[layer] for layer in [*head.taps, -1]], dim=1))
        store.add(number, False, prompt, reply, False, exact[-1].bfloat16())
    batch = make_batch(store, store.samples, model.hidden, torch.device("cpu"))
    store.close()
    batch.taps.copy_(torch.cat(exact)[:, : -model.hidden])
    batch.final.copy_(torch.cat(exact)[:, -model.hidden :])
    return batch


@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
def test_a_chain_has_the_reference_logits_after_calibrating_and_saving(model, tmp_path, case):
    kind, settings, layout = CASES[case]
    reference = kind(model, **settings)
    save = reference.authors if case == "dspark" else getattr(reference, layout)().save
    head = load(kind.method, save(tmp_path / "given"), model)
    batch = batch_for(head, model, tmp_path)
    head.calibrate(batch)
    head.export().write(tmp_path, torch.float32)
    for candidate in (head, load(kind.method, tmp_path, model)):
        # The second anchor of the second sample, while other chains are dropped around it.
        drafts = candidate.drafts(batch)
        rows = [next(drafts)[6], drafts.send(torch.tensor([0, 2, 5, 6]))[3], drafts.send(torch.tensor([3]))[0]]
        logits = torch.stack([candidate.table(depth) @ row for depth, row in enumerate(rows)])
        prompt, reply = SAMPLES[1]
        torch.testing.assert_close(logits, reference.logits(prompt + reply[:2], reply[2:]), atol=1e-3, rtol=1e-3)
        assert torch.equal(candidate.vocabulary, reference.columns)


def test_a_variant_that_cannot_be_trained_is_named(model, tmp_path):
    with pytest.raises(ValueError, match="no place for its fc_norm.0.weight"):
        load("eagle3", heads.Eagle3(model, flags=["fc_norm"]).authors().save(tmp_path), model)
