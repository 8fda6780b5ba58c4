"""IBM's MLP speculator: each stage mixes the state before it with the latest token."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.train.batch import Batch
from outrider.train.checkpoint import Checkpoint
from outrider.train.head import CHAIN, Drafts, Head, ScaledLinear, rms_norm
from outrider.train.regression import OutputSpace, regress, rms, whitening
from outrider.train.target import Target

_EPSILON = 1e-6
_SHIFT = 1.0  # Puts a new head's features where GELU is nearly linear.
_SHARE_OF_TOKEN = 0.2  # Keeps the directions of the embedding that regression drops, so that they can be learned.


def _token_weight(stages: int, width: int) -> float:
    state_weight = 0.5 ** (0.5 / stages)
    return float(((1 - state_weight**2) * width / 2) ** 0.5 / state_weight)


class _Stage(nn.Module):
    """Its embedding and its output matrix are each trained as a fixed table times a square matrix."""

    def __init__(self, checkpoint: Checkpoint, index: int, target: Target, width: int, token_weight: float) -> None:
        super().__init__()
        self.tokens = checkpoint.take(f"emb.{index}.weight", target.vocab_size, width).to(target.device) * token_weight
        self.token_mixer = ScaledLinear(torch.eye(width))
        self.gain = nn.Parameter(checkpoint.take(f"ln.{index}.weight", width))
        self.shift = nn.Parameter(checkpoint.take(f"ln.{index}.bias", width))
        self.output_mixer = ScaledLinear(torch.eye(width))

    def forward(self, projected: Tensor, tokens: Tensor) -> Tensor:
        mixed = projected + self.token_mixer(self.tokens[tokens])
        return functional.gelu(rms_norm(mixed, self.gain, _EPSILON) + self.shift)


class MlpSpeculator(Head):
    has_reduced_vocabulary = False  # Its layout has no place for one.

    def __init__(self, checkpoint: Checkpoint, target: Target) -> None:
        super().__init__(checkpoint, target)
        checkpoint.rename(lambda name: name.removeprefix("speculator."))
        count, is_tied = self.config.get("n_predict", 3), self.config.get("tie_weights")
        width = self.config.get("inner_dim") or target.hidden
        self.longest_chain = min(count, CHAIN)
        self._token_weight = _token_weight(count, width)
        self._projections = [
            ScaledLinear(checkpoint.take(f"proj.{index}.weight", width, width if index else target.hidden))
            for index in range(min(count, 2) if is_tied else count)
        ]
        self._stages = []
        for index in range(1 if is_tied else count):
            self._stages.append(_Stage(checkpoint, index, target, width, self._token_weight))
            self.add_table(checkpoint, f"head.{index}.weight", width)
        self.layers = nn.ModuleList([*self._projections, *self._stages])
        for index in range(1, count if is_tied else 0):  # A file may repeat what is tied.
            for name in ("emb.{}.weight", "proj.{}.weight", "ln.{}.weight", "ln.{}.bias", "head.{}.weight"):
                checkpoint.tensors.pop(name.format(index), None)

    @staticmethod
    def initial(target: Target, vocabulary: Tensor, batch: Batch) -> Checkpoint:
        """Each stage is nearly a linear prediction of the next state."""
        space = OutputSpace.fit(target.head, batch.label_states)
        wanted = batch.label_states @ space.from_state.T
        white = target.embedding @ whitening(target.embedding).T
        read = white[target.known(batch.tokens[batch.anchors])]
        first, mixer = regress(wanted, batch.final[batch.anchors], read)
        mixer.diagonal().add_(_SHARE_OF_TOKEN * rms(read @ mixer.T))
        from_tokens = read @ mixer.T
        mixed = batch.final[batch.anchors] @ first.T + from_tokens
        states = functional.gelu(rms_norm(mixed, None, _EPSILON) + _SHIFT)
        (output,) = regress(wanted - states * rms(mixed), states)
        output.diagonal().add_(rms(mixed))
        chains = (batch.remaining > 1).nonzero()[:, 0]
        (later,) = regress((wanted - from_tokens)[chains + 1], states[chains])
        tensors = {
            "emb.0.weight": white @ mixer.T / _token_weight(CHAIN, target.hidden),
            "proj.0.weight": first,
            "proj.1.weight": later,
            "ln.0.weight": torch.ones(target.hidden),
            "ln.0.bias": torch.full([target.hidden], _SHIFT),
            "head.0.weight": space.table @ output,
        }
        config = {
            "architectures": ["MLPSpeculatorPreTrainedModel"],
            "model_type": "mlp_speculator",
            "vocab_size": target.vocab_size,
            "emb_dim": target.hidden,
            "inner_dim": target.hidden,
            "n_predict": CHAIN,
            "top_k_tokens_per_head": [1] * CHAIN,
            "n_candidates": 1,
            "tie_weights": True,
            "scale_input": False,
        }
        return Checkpoint(config, tensors)

    def drafts(self, batch: Batch) -> Drafts:
        rows = batch.anchors
        states = batch.final[rows]
        if self.config.get("scale_input"):
            states = rms_norm(states, None, _EPSILON) * 0.5**0.5
        for depth in range(self.longest_chain):
            stage = self._stages[min(depth, len(self._stages) - 1)]
            projection = self._projections[min(depth, len(self._projections) - 1)]
            states = stage(projection(states), self.target.known(batch.tokens[rows + depth]))
            chains = yield stage.output_mixer(states)
            rows, states = rows[chains], states[chains]

    def export(self) -> Checkpoint:
        tensors = {f"proj.{index}.weight": projection.matrix() for index, projection in enumerate(self._projections)}
        for index, stage in enumerate(self._stages):
            tensors |= {
                f"emb.{index}.weight": stage.tokens @ stage.token_mixer.matrix().T / self._token_weight,
                f"ln.{index}.weight": stage.gain,
                f"ln.{index}.bias": stage.shift,
                f"head.{index}.weight": self.table(index) @ stage.output_mixer.matrix(),
            }
        return Checkpoint(self.config, tensors)
