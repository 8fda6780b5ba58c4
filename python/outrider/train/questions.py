"""In what order the model is asked, and which prompts are held out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from outrider.train.samples import Sample

_MOST_ROUNDS = 64  # Further replies to the same prompts teach little.
_HOLD_OUT_ONE_IN = 16
_MOST_HELD_OUT = 64
_TEMPERATURE = 0.8


@dataclass(frozen=True)
class Question:
    number: int  # Also its seed. Its prompt's index is this, modulo the number of prompts.
    is_held_out: bool
    temperature: float


class Questions:
    """Those not yet answered. Half of the first round is greedy; sampling varies the rest, and makes later rounds
    new."""

    def __init__(self, prompts: int, answered: list[Sample]) -> None:
        self._prompts = prompts
        self._answered = {sample.number for sample in answered}
        self._held_out = {sample.number for sample in answered if sample.is_held_out}
        self._trained = {sample.number % prompts for sample in answered if not sample.is_held_out}
        self._unusable: set[int] = set()

    def strike(self, question: Question) -> None:
        """Its prompt is not asked again, and the next one takes its place among those held out."""
        self._unusable.add(question.number % self._prompts)

    def __iter__(self) -> Iterator[Question]:
        for number in range(_MOST_ROUNDS * self._prompts):
            if self._prompts - len(self._unusable) < 2:
                return
            index = number % self._prompts
            if number == index and index not in self._trained and _is_due(index - len(self._unusable)):
                self._held_out.add(index)
            if number in self._answered or index in self._unusable:
                continue
            if index not in self._held_out:
                yield Question(number, False, 0 if _is_greedy(number, self._prompts) else _TEMPERATURE)
            elif number == index:
                yield Question(number, True, 0)


def with_some_held_out(samples: list[Sample], prompts: int) -> list[Sample]:
    """If no held-out prompt got a reply worth keeping, another prompt takes their place and is not trained on."""
    if any(sample.is_held_out for sample in samples):
        return samples
    chosen = min(samples, key=lambda sample: (not _is_greedy(sample.number, prompts), sample.number))
    others = [sample for sample in samples if sample.number % prompts != chosen.number % prompts]
    return [replace(chosen, is_held_out=True), *others]


def _is_due(place: int) -> bool:
    return place % _HOLD_OUT_ONE_IN == 0 and place < _HOLD_OUT_ONE_IN * _MOST_HELD_OUT


def _is_greedy(number: int, prompts: int) -> bool:
    return number < prompts and number % 2 == 1
