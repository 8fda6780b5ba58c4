"""Which tokens a head can guess, and which of them one step of training scores."""

import torch
from torch import Tensor

from outrider.train.samples import SampleStore

_SMALLEST, _LARGEST = 8192, 32000
_ALWAYS_SCORED = 1280
_SCORED_AT_RANDOM = 384


def count_tokens(store: SampleStore, vocab_size: int) -> Tensor:
    counts = torch.zeros(vocab_size, dtype=torch.long)
    for sample in store.select(held_out=False):
        tokens = store.tokens(sample)
        counts += tokens[tokens < vocab_size].bincount(minlength=vocab_size)
    return counts


def choose_vocabulary(counts: Tensor, size: int | None) -> Tensor:
    """Ascending ids. Output rows come from the target, so even tokens that the replies lack can be guessed: those with
    the lowest ids, which in a BPE vocabulary are the commonest."""
    if size is None:
        size = min(max(2 * int(counts.count_nonzero()) // 256 * 256, _SMALLEST), _LARGEST)
    return counts.argsort(descending=True, stable=True)[:size].sort().values


class ColumnSampler:
    """A step compares the head with the target on the common tokens, the batch's own and a few at random. Both sides
    are normalized over that same set, so no correction is due, and the cost does not grow with the vocabulary."""

    def __init__(self, vocabulary: Tensor, counts: Tensor) -> None:
        self._vocabulary = vocabulary
        self._common = counts.to(vocabulary.device)[vocabulary].argsort(descending=True, stable=True)[:_ALWAYS_SCORED]

    def sample(self, tokens: Tensor) -> Tensor:
        chosen = torch.isin(self._vocabulary, tokens)
        chosen[self._common] = True
        chosen[torch.randint(len(chosen), (_SCORED_AT_RANDOM,), device=chosen.device)] = True
        return chosen.nonzero()[:, 0]
