"""The training loop, whose schedule follows the clock."""

import random
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from outrider.train.batch import Batch, make_batch, take_samples
from outrider.train.budget import Budget, say
from outrider.train.chains import chain_loss, tokens_per_step
from outrider.train.head import Head
from outrider.train.optimizer import Optimizer
from outrider.train.samples import Sample, SampleStore
from outrider.train.vocabulary import ColumnSampler
from outrider.train.work_folder import save_tensors

_WARM_UP_STEPS = 10
# In anchors. Small batches learn fastest at first, and larger ones later.
_FIRST_BATCH, _LARGEST_BATCH = 512, 1536
_REPLIES_AT_A_GLANCE = 8  # For the bar, which all the held-out replies would let change only every few minutes.
_MOST_EPOCHS = 40  # More would only learn the replies by heart.


@dataclass
class Progress:
    began: float  # On the budget's clock.
    initial_tokens_per_step: float = 0
    steps: int = 0
    anchors: int = 0
    loss: float = 0


class _Chore:
    """Work that is done now and then, as often as keeps it to a fortieth of the time."""

    def __init__(self, budget: Budget, work: Callable[[], None], least_interval: float) -> None:
        self._budget = budget
        self._work = work
        self._least_interval = least_interval
        self._ended = budget.spent()
        self.seconds = 0.0

    def run(self) -> None:
        began = self._budget.spent()
        self._work()
        self._ended = self._budget.spent()
        self.seconds = self._ended - began

    def run_if_due(self) -> None:
        if self._budget.spent() - self._ended > max(self._least_interval, 40 * self.seconds):
            self.run()


class Trainer:
    def __init__(self, head: Head, store: SampleStore, counts: Tensor, budget: Budget, state_file: Path) -> None:
        self._head = head
        self._store = store
        self._samples = store.select(held_out=False)
        self._held_out = store.select(held_out=True)
        self._columns = ColumnSampler(head.vocabulary, counts)
        self._budget = budget
        self._state_file = state_file
        self._optimizer = Optimizer(list(head.parameters()))
        self.progress = Progress(budget.spent())
        self.tokens_per_step = 0.0
        if state_file.exists():
            state = torch.load(state_file, map_location=head.target.device, weights_only=True)
            head.load_state_dict(state["head"])
            self._optimizer.load_state_dict(state["optimizer"])
            self.progress = Progress(**state["progress"])
        self._random = random.Random(self.progress.steps)
        torch.manual_seed(self.progress.steps)

    def run(self, peak_rate: float, seconds_to_leave: float, save_spent: Callable[[], None]) -> None:
        def save() -> None:
            self._save()
            save_spent()

        budget, progress = self._budget, self.progress
        measuring = _Chore(budget, lambda: self._measure(self._held_out), 0)
        glancing = _Chore(budget, lambda: self._measure(self._held_out[:_REPLIES_AT_A_GLANCE]), 10)
        saving = _Chore(budget, save, 10)
        batches = self._batches()
        if progress.steps == 0:
            self._head.calibrate(next(batches))
        measuring.run()
        if progress.steps == 0:
            progress.initial_tokens_per_step, progress.began = self.tokens_per_step, budget.spent()
        most_anchors = _MOST_EPOCHS * sum(sample.reply_length for sample in self._samples)
        steps_before = progress.steps
        while not budget.is_interrupted:
            seconds = budget.seconds - seconds_to_leave - 2 * measuring.seconds - progress.began
            done = max(
                (budget.spent() - progress.began) / seconds if seconds > 0 else 1, progress.anchors / most_anchors
            )
            if done >= 1:
                break
            self._step(next(batches), peak_rate * min((progress.steps + 1) / _WARM_UP_STEPS, _decay(done)))
            budget.show(f"training: loss {progress.loss:.2f}, {self.tokens_per_step:.2f} tokens per step held out")
            glancing.run_if_due()
            saving.run_if_due()
        if budget.is_interrupted:
            save()
            budget.raise_if_interrupted()
        if progress.anchors < most_anchors and progress.steps < max(steps_before + 1, _WARM_UP_STEPS):
            say(
                f"warning: --minutes ran out after {progress.steps} training steps, so the head is published "
                "unfinished. For a better one, train again with more, and name this one as --init"
            )
        measuring.run()

    def _batches(self) -> Iterator[Batch]:
        def shuffled() -> Iterator[Sample]:
            while True:
                yield from self._random.sample(self._samples, len(self._samples))

        samples, target = shuffled(), self._head.target
        factor = 1 if target.device.type == "cpu" else self._head.gpu_batch_factor
        while True:
            group = take_samples(samples, factor * min(_FIRST_BATCH + self.progress.steps // 2, _LARGEST_BATCH))
            yield make_batch(self._store, group, target.hidden, target.device, self._random)

    def _step(self, batch: Batch, rate: float) -> None:
        progress = self.progress
        loss, entropy = chain_loss(self._head, batch, self._columns.sample(batch.tokens))
        self._head.zero_grad()
        torch.autograd.backward(loss)
        if not torch.nn.utils.clip_grad_norm_(self._head.parameters(), 1).isfinite():
            raise ValueError("the gradient is not finite; check the weights of the model and of --init")
        progress.steps += 1
        progress.anchors += len(batch.anchors)
        progress.loss += (entropy - progress.loss) / min(progress.steps, 30)
        self._optimizer.step(progress.steps, rate)

    def _measure(self, replies: list[Sample]) -> None:
        self.tokens_per_step = tokens_per_step(self._head, self._store, replies)

    def _save(self) -> None:
        state = {
            "head": self._head.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "progress": asdict(self.progress),
        }
        save_tensors(self._state_file, state)


def _decay(done: float) -> float:
    """Level at first, and then straight down to nothing."""
    return max(0, min(1, (1 - done) / 0.8))
