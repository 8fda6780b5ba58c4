"""Samples laid end to end, without padding."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from outrider.train.samples import Sample, SampleStore

_LONGEST_GAP = 2048


@dataclass(frozen=True)
class Batch:
    """A row pairs the target's states at one position with the token that follows it. An anchor is a row where the
    engine could start a draft, which leaves out the prompt. At depth d, anchor i is judged by entry i + d of `labels`.
    """

    # For each row.
    taps: Tensor
    final: Tensor
    tokens: Tensor
    positions: Tensor
    # For each anchor.
    anchors: Tensor  # Its row.
    remaining: Tensor  # The labels from its own to the end of its reply.
    # Where each sample begins, and then the end.
    row_bounds: list[int]

    @property
    def labels(self) -> Tensor:
        return self.tokens[self.anchors + 1]

    @property
    def label_states(self) -> Tensor:
        """The target's final states that chose the labels."""
        return self.final[self.anchors + 1]


def make_batch(
    store: SampleStore, samples: list[Sample], hidden: int, device: torch.device, gaps: random.Random | None = None
) -> Batch:
    """With `gaps`, some prompts skip positions, which shows a head the distances of longer prompts than it is given."""
    positions, anchors, remaining, bounds = [], [], [], [0]
    for sample in samples:
        rows = torch.arange(sample.length - 1)
        anchors.append(bounds[-1] + rows[sample.prompt_length - 1 : -1])
        remaining.append(torch.arange(sample.reply_length - 1, 0, -1))
        if gaps is not None and gaps.random() < 0.5:
            rows = rows + gaps.randrange(_LONGEST_GAP) * (rows >= gaps.randrange(sample.prompt_length))
        positions.append(rows)
        bounds.append(bounds[-1] + len(rows))
    states = torch.cat([store.states(sample) for sample in samples]).to(device)
    return Batch(
        taps=states[:, :-hidden].float(),
        final=states[:, -hidden:].float(),
        tokens=torch.cat([store.tokens(sample)[1:] for sample in samples]).to(device),
        positions=torch.cat(positions).to(device),
        anchors=torch.cat(anchors).to(device),
        remaining=torch.cat(remaining).to(device),
        row_bounds=bounds,
    )


def take_samples(samples: Iterator[Sample], anchors: int) -> list[Sample]:
    """The next few, up to about so many anchors. Long prompts count too, which bounds a batch's memory."""
    taken, size = [], 0
    for sample in samples:
        taken.append(sample)
        size += max(sample.reply_length, sample.length // 4)
        if size >= anchors:
            break
    return taken


def in_groups(samples: Iterable[Sample], anchors: int) -> Iterator[list[Sample]]:
    rest = iter(samples)
    while group := take_samples(rest, anchors):
        yield group
