"""Medusa: a residual block for each depth, all of which read only the target's final state."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.train.batch import Batch
from outrider.train.checkpoint import Checkpoint
from outrider.train.head import CHAIN, Drafts, Head, ScaledLinear
from outrider.train.regression import regress
from outrider.train.target import Target

# Of the state itself, in a new head's prediction. It keeps the directions that regression drops learnable.
_SHARE_OF_STATE = 0.15


class Medusa(Head):
    """In vLLM's layout. Each output matrix is trained as a fixed table times a square matrix."""

    def __init__(self, checkpoint: Checkpoint, target: Target) -> None:
        super().__init__(checkpoint, target)
        checkpoint.rename(lambda name: name.removeprefix("medusa_heads."))
        hidden = target.hidden
        self.set_vocabulary(checkpoint.take_optional("token_map", -1), checkpoint)
        self._blocks: list[ScaledLinear] = []
        while not self._blocks or f"lm_heads.{len(self._blocks)}.weight" in checkpoint.tensors:
            name = f"blocks.{len(self._blocks)}.layers.0"
            weight = checkpoint.take(f"{name}.weight", hidden, hidden)
            self.add_table(checkpoint, f"lm_heads.{len(self._blocks)}.weight", hidden)
            self._blocks.append(ScaledLinear(weight, checkpoint.take_optional(f"{name}.bias", hidden)))
        self._mixers = [ScaledLinear(torch.eye(hidden)) for _ in self._blocks]
        self.layers = nn.ModuleList(self._blocks + self._mixers)
        self.longest_chain = min(len(self._blocks), CHAIN)

    @staticmethod
    def initial(target: Target, vocabulary: Tensor, batch: Batch) -> Checkpoint:
        """Each depth is a linear prediction of the state that far ahead."""
        tensors = {"token_map": vocabulary}
        for depth in range(CHAIN):
            rows = batch.anchors[batch.remaining > depth]
            own = _SHARE_OF_STATE * batch.final[rows]
            (ahead,) = regress(batch.final[rows + depth + 1] - own, batch.final[rows])
            ahead.diagonal().add_(_SHARE_OF_STATE)
            tensors[f"blocks.{depth}.layers.0.weight"] = torch.zeros(target.hidden, target.hidden)
            tensors[f"lm_heads.{depth}.weight"] = target.head[vocabulary] @ ahead.nan_to_num()
        config = {
            "architectures": ["MedusaModel"],
            "model_type": "medusa",
            "hidden_size": target.hidden,
            "vocab_size": target.vocab_size,
            "truncated_vocab_size": len(vocabulary),
            "num_heads": CHAIN,
            "num_hidden_layers": 1,
        }
        return Checkpoint(config, tensors)

    def drafts(self, batch: Batch) -> Drafts:
        states = batch.final[batch.anchors]
        for block, mixer in zip(self._blocks, self._mixers, strict=True):
            states = states[(yield mixer(states + functional.silu(block(states))))]

    def export(self) -> Checkpoint:
        tensors = {"token_map": self.vocabulary} if len(self.vocabulary) < self.target.vocab_size else {}
        for depth, (block, mixer) in enumerate(zip(self._blocks, self._mixers, strict=True)):
            tensors |= block.export(f"blocks.{depth}.layers.0")
            tensors[f"lm_heads.{depth}.weight"] = self.table(depth) @ mixer.matrix()
        return Checkpoint(self.config, tensors)
