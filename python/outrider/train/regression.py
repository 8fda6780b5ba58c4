"""Linear algebra that gives a new head a useful start, for the price of a few steps of training."""

from dataclasses import dataclass

import torch
from torch import Tensor

_RIDGE = 3.0  # For each input.
_SMALLEST_VARIANCE = 0.02  # Of the mean. Magnifying fainter directions would magnify rounding too.


def rms(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()


def channel_rms(rows: Tensor) -> Tensor:
    sizes = rows.square().mean(0).sqrt()
    return sizes + 1e-3 * sizes.median() + 1e-8


def regress(outputs: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    """A matrix for each input, such that the sum of `input @ matrix.T` is close to the outputs."""
    joined = torch.cat(inputs, dim=1)
    sizes = channel_rms(joined)
    joined /= sizes
    gram = joined.T @ joined
    gram.diagonal().add_(_RIDGE * len(gram))
    solution: Tensor = torch.linalg.solve(gram, joined.T @ outputs)
    return torch.split(solution.T / sizes, [part.shape[1] for part in inputs], dim=1)


def principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The rows' size along each axis, from the largest down, and the axes as rows."""
    variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    return (variances + _SMALLEST_VARIANCE * variances.mean()).sqrt().flip(0), axes.T.flip(0)


def whitening(rows: Tensor) -> Tensor:
    """The matrix under which the rows are of size 1 in every direction."""
    sizes, axes = principal_axes(rows)
    return axes / sizes[:, None]


@dataclass(frozen=True)
class OutputSpace:
    """Coordinates for final states in which an error in any direction costs the logits the same. States are of size
    1 there, and their largest coordinates come first."""

    from_state: Tensor
    table: Tensor  # Gives the target's logits, but for a constant.

    @classmethod
    def fit(cls, head_rows: Tensor, states: Tensor) -> "OutputSpace":
        centered = head_rows - head_rows.mean(0)
        sizes, axes = principal_axes(centered)
        stretched = states @ (axes.T * sizes)
        _, order = principal_axes(stretched)
        size = rms(stretched)
        return cls(order @ (axes * sizes[:, None]) / size, centered @ (order @ (axes / sizes[:, None])).T * size)
