"""Runs a head's chains along the target's replies, for the loss and for the held-out figure.

A chain goes deeper only while its guesses are right, so the tokens that it reads are both the reply's and its own, as
when serving. Training thereby spends nothing on a depth until the head gets there.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from outrider.train.batch import Batch, in_groups, make_batch
from outrider.train.head import Head
from outrider.train.precision import fast_products
from outrider.train.samples import Sample, SampleStore

_HARD_SHARE = 0.3  # Of the target's best token, in the distribution that is learned.
_LOGIT_WEIGHT = 0.2  # Of the squared error in all logits, which says far more about a state than its likely tokens do.
_ANCHORS_AT_ONCE = 512


class _Guesses(NamedTuple):
    anchors: Tensor
    labels: Tensor  # By their places in the batch's.
    features: Tensor
    logits: Tensor
    is_right: Tensor


def _follow(head: Head, batch: Batch, columns: Tensor | slice) -> Iterator[_Guesses]:
    """For each depth."""
    labels, tokens = batch.labels, head.vocabulary[columns]
    anchors = torch.arange(len(labels), device=labels.device)
    drafts = head.drafts(batch)
    features = next(drafts)
    for depth in range(head.longest_chain):
        rows = head.table(depth)[columns]
        logits = (features @ (rows - rows.mean(0)).T).float()  # Nothing here minds a shift, and bfloat16 needs it gone.
        is_right = tokens[logits.argmax(1)] == labels[anchors + depth]
        yield _Guesses(anchors, anchors + depth, features, logits, is_right)
        deeper = (is_right & (batch.remaining[anchors] > depth + 1)).nonzero()[:, 0]
        if len(deeper) == 0 or depth + 1 == head.longest_chain:
            return
        anchors, features = anchors[deeper], drafts.send(deeper)


def chain_loss(head: Head, batch: Batch, columns: Tensor) -> tuple[Tensor, float]:
    """What to minimize, and the first guess's cross-entropy."""
    with fast_products(head.target.device):
        wanted = head.target.logits(batch.label_states, head.vocabulary[columns])
        depths = list(_follow(head, batch, columns))
    chances = wanted.softmax(1).mul_(1 - _HARD_SHARE)
    chances[torch.arange(len(wanted), device=wanted.device), wanted.argmax(1)] += _HARD_SHARE
    entropies, others = [], []
    for _, reached, features, logits, is_right in depths:
        entropies.append(functional.cross_entropy(logits, chances[reached], reduction="sum"))
        error = logits - wanted[reached]
        others.append(_LOGIT_WEIGHT * (error.square().mean(1) - error.mean(1).square()).sum())
        if (confidences := head.confidences(features.detach().float())) is not None:
            others.append(functional.binary_cross_entropy_with_logits(confidences, is_right.float(), reduction="sum"))
    total = torch.stack(entropies + others).sum()
    return total / len(wanted), entropies[0].item() / len(wanted)


@torch.no_grad()
def tokens_per_step(head: Head, store: SampleStore, replies: list[Sample]) -> float:
    """Counted as the engine counts: 1 + accepted tokens / drafts."""
    drafts = accepted = 0
    for samples in in_groups(replies, _ANCHORS_AT_ONCE):
        batch = make_batch(store, samples, head.target.hidden, head.target.device)
        right = torch.zeros_like(batch.anchors)
        for guesses in _follow(head, batch, slice(None)):
            right[guesses.anchors[guesses.is_right]] += 1
        for sample, runs in zip(samples, torch.split(right, [s.reply_length - 1 for s in samples]), strict=True):
            steps = list(_walk(runs.tolist(), sample.is_cut))
            drafts += len(steps)
            accepted += sum(steps)
    return 1 + accepted / max(drafts, 1)


def _walk(runs: list[int], is_cut: bool) -> Iterator[int]:
    """The tokens accepted in each step. No draft is credited with a reply's last token, and none is made for it if
    the limit on length says that it is the last."""
    anchor = 0
    while anchor < len(runs) - is_cut:
        accepted = min(runs[anchor], len(runs) - anchor - 1)
        yield accepted
        anchor += accepted + 1
