"""Adam in the eigenbasis of a matrix's gradients: SOAP (Vyas et al., 2024) on one side.

Hidden states have a few directions that dwarf the rest, along which plain Adam spends its steps. This takes two matrix
products a step where Muon takes fifteen, which matters at the small batches of a short job.
"""

import torch
from torch import Tensor, nn

from outrider.train.precision import fast_products

_MOMENTUM, _VARIANCE_DECAY, _COVARIANCE_DECAY = 0.9, 0.98, 0.9
_STEPS_BETWEEN_COVARIANCES = 4
_EARLY_BASES, _STEPS_BETWEEN_BASES = (1, 4, 16), 40
_STEPS_TO_SETTLE = 480
_WIDEST_INPUT = 2048  # A wider matrix is rotated on its smaller side.
_VECTOR_RATE = 0.1


class _Moments(nn.Module):
    mean: Tensor
    variance: Tensor

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", like.new_zeros(like.shape))
        self.register_buffer("variance", like.new_zeros(like.shape))

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        self.variance.mul_(_VARIANCE_DECAY).addcmul_(gradient, gradient, value=1 - _VARIANCE_DECAY)
        correction: float = (1 - _VARIANCE_DECAY**step) ** 0.5 / (1 - _MOMENTUM**step)
        return self.variance.sqrt().add_(1e-9).reciprocal_().mul_(self.mean).mul_(correction)


class _RotatedMoments(_Moments):
    covariance: Tensor
    basis: Tensor

    def __init__(self, like: Tensor) -> None:
        outputs, inputs = like.shape
        is_transposed = inputs > max(outputs, _WIDEST_INPUT)
        super().__init__(like.T if is_transposed else like)
        self._is_transposed = is_transposed
        width = self.mean.shape[1]
        self.register_buffer("covariance", like.new_zeros(width, width))
        self.register_buffer("basis", torch.eye(width, device=like.device))

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        gradient = gradient.T if self._is_transposed else gradient
        if step < _STEPS_BETWEEN_COVARIANCES or step % _STEPS_BETWEEN_COVARIANCES == 0:
            self.covariance.addmm_(gradient.T, gradient, beta=_COVARIANCE_DECAY)
        if step in _EARLY_BASES or step % (_STEPS_BETWEEN_BASES * (1 + min(step // _STEPS_TO_SETTLE, 2))) == 0:
            self._renew_basis()
        with fast_products(gradient.device):
            direction = super().direction((gradient @ self.basis).float(), step) @ self.basis.T
        return direction.T if self._is_transposed else direction

    def _renew_basis(self) -> None:
        _, basis = torch.linalg.eigh(self.covariance / (self.covariance.trace() + 1e-30))
        turn = self.basis.T @ basis
        self.mean = self.mean @ turn
        self.variance = self.variance @ turn.square()
        self.basis = basis


class Optimizer(nn.Module):
    """A module only so that its state can be saved."""

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self._trained = parameters
        self._moments = [(_RotatedMoments if each.dim() == 2 else _Moments)(each.detach()) for each in parameters]
        self.moments = nn.ModuleList(self._moments)

    @torch.no_grad()
    def step(self, number: int, rate: float) -> None:
        """Steps count from 1. The rate is relative to the size of a matrix that keeps its input's size."""
        for parameter, moments in zip(self._trained, self._moments, strict=True):
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            scale = parameter.shape[1] ** -0.5 if parameter.dim() == 2 else _VECTOR_RATE
            parameter.sub_(moments.direction(gradient, number), alpha=rate * scale)
