"""What the methods have in common."""

from abc import ABC, abstractmethod
from collections.abc import Generator

import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.train.batch import Batch
from outrider.train.checkpoint import Checkpoint
from outrider.train.regression import channel_rms
from outrider.train.target import Target

CHAIN = 3

# Yields features for each depth in turn, first for every anchor. It is then sent which of those rows go deeper.
Drafts = Generator[Tensor, Tensor, None]


class Head(nn.Module, ABC):
    """Built from a checkpoint in the published layout. Its tables, which have a row for each token, are not trained:
    that saves their gradient, and what is learned on some tokens holds for the others."""

    has_reduced_vocabulary = True
    gpu_batch_factor = 4  # A GPU needs more anchors than a CPU to be busy.

    def __init__(self, checkpoint: Checkpoint, target: Target) -> None:
        super().__init__()
        self.target = target
        self.config = checkpoint.config
        self.taps: list[int] = []
        self.longest_chain = CHAIN
        self.vocabulary = torch.arange(target.vocab_size, device=target.device)  # The token of each output.
        self.tables: list[Tensor] = []  # From features to logits, for each depth. The last serves the rest.

    @staticmethod
    def choose_taps(layers: int) -> list[int]:
        """The layers whose inputs a new head reads."""
        return []

    @staticmethod
    @abstractmethod
    def initial(target: Target, vocabulary: Tensor, batch: Batch) -> Checkpoint:
        """A new head, fitted to the batch as far as that can be done in closed form."""

    @abstractmethod
    def drafts(self, batch: Batch) -> Drafts: ...

    @abstractmethod
    def export(self) -> Checkpoint: ...

    def confidences(self, features: Tensor) -> Tensor | None:
        """The logits of their guesses being right, if the head predicts that."""
        return None

    def table(self, depth: int) -> Tensor:
        return self.tables[min(depth, len(self.tables) - 1)]

    def set_vocabulary(self, tokens: Tensor | None, checkpoint: Checkpoint) -> None:
        if tokens is None:
            return
        if len(tokens) == 0 or tokens.min() < 0 or tokens.max() >= self.target.vocab_size:
            checkpoint.refuse("its vocabulary is not part of the model's")
        self.vocabulary = tokens.to(self.target.device)

    def take_offsets(self, checkpoint: Checkpoint) -> None:
        """A vocabulary as EAGLE-3 has it."""
        offsets = checkpoint.take_optional("d2t", -1)
        self.set_vocabulary(None if offsets is None else offsets + torch.arange(len(offsets)), checkpoint)
        checkpoint.take_optional("t2d", self.target.vocab_size)

    def export_offsets(self) -> dict[str, Tensor]:
        if len(self.vocabulary) == self.target.vocab_size:
            return {}
        ids = torch.arange(self.target.vocab_size, device=self.target.device)
        return {"d2t": self.vocabulary - ids[: len(self.vocabulary)], "t2d": torch.isin(ids, self.vocabulary)}

    def check_taps(self, checkpoint: Checkpoint) -> None:
        if not all(0 <= tap < self.target.layers for tap in self.taps):
            checkpoint.refuse(f"it reads the layers {self.taps} of a model that has {self.target.layers}")

    def add_table(self, checkpoint: Checkpoint, name: str, width: int) -> None:
        self.tables.append(checkpoint.take(name, len(self.vocabulary), width).to(self.target.device))

    @torch.no_grad()
    def calibrate(self, batch: Batch) -> None:
        """Shows each ScaledLinear its inputs, which changes no output."""
        layers = [module for module in self.modules() if isinstance(module, ScaledLinear)]
        for layer in layers:
            layer.is_calibrating = True
        drafts = self.drafts(batch)
        next(drafts)
        remaining = batch.remaining
        for depth in range(1, self.longest_chain):
            deeper = (remaining > depth).nonzero()[:, 0]
            remaining = remaining[deeper]
            if len(deeper):
                drafts.send(deeper)
        for layer in layers:
            layer.is_calibrating = False


class ScaledLinear(nn.Module):
    """For inputs whose channels differ in size a thousandfold, as a model's states do. It learns as if each were of
    size 1, and is published as a plain matrix."""

    scale: Tensor

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.contiguous())
        self.bias = None if bias is None else nn.Parameter(bias)
        self.register_buffer("scale", weight.new_ones(weight.shape[1]))
        self.is_calibrating = False

    def forward(self, inputs: Tensor) -> Tensor:
        if self.is_calibrating:
            self.is_calibrating = False
            sizes = channel_rms(inputs)
            self.weight.copy_(self.matrix() * sizes)
            self.scale = 1 / sizes
        return functional.linear(inputs * self.scale, self.weight, self.bias)

    def matrix(self) -> Tensor:
        return self.weight * self.scale

    def export(self, name: str) -> dict[str, Tensor]:
        return {f"{name}.weight": self.matrix()} | ({} if self.bias is None else {f"{name}.bias": self.bias})


def rms_norm(rows: Tensor, weight: Tensor | None, epsilon: float) -> Tensor:
    return functional.rms_norm(rows.float(), rows.shape[-1:], weight, epsilon)
