"""A new DSpark head. Its rows start from embeddings alone, and learning to attend to the target's latest state would
take much of a short job, so that is built in.

In the first layer most heads look one position back, which gives a block's first row that state, and a mark. In the
second they look for the mark, which gives it to the other rows.
"""

import torch
from torch import Tensor

from outrider.train.batch import Batch
from outrider.train.decoder import LayerShape
from outrider.train.regression import OutputSpace, regress, rms
from outrider.train.target import Target

_BACK_SCORE, _MARK_SCORE = 48.0, 12.0
_CONSTANT, _MARK = -1, -2  # A feature of the context, and one of the residual.
_MARK_SIZE = 3.0
_FAINT = 0.05


class DSparkStart:
    def __init__(self, shape: LayerShape, target: Target, vocabulary: Tensor, batch: Batch) -> None:
        self._shape = shape
        self._space = OutputSpace.fit(target.head[vocabulary], batch.label_states)
        taps = batch.taps[batch.anchors]
        wanted = batch.label_states @ self._space.from_state.T
        # Half is the target's own final state, from which the rest must be learned together with the next token.
        wanted = wanted + batch.final[batch.anchors] @ self._space.from_state.T / 2
        wanted[:, _MARK], wanted[:, _CONSTANT] = 0, _MARK_SIZE * rms(wanted)
        self._reduce = regress(wanted, taps)[0].cpu()
        self._guided = max(2 * shape.heads // 3, 1) * shape.head_dim  # The features of the heads that are set.
        self._fast = max(min(8, shape.head_dim // 4), 1)  # The pairs that RoPE turns most.

    def tensors(self, layers: int) -> dict[str, Tensor]:
        tensors = {
            "fc.weight": self._reduce,
            "hidden_norm.weight": torch.ones(self._shape.hidden),
            "norm.weight": torch.ones(self._shape.hidden),
            "lm_head.weight": self._space.table.cpu(),
        }
        tensors["norm.weight"][_MARK] = 0
        for index in range(layers):
            layer = self._idle_layer()
            if index < 2:
                (self._look_back, self._look_for_mark)[index](layer)
            tensors |= {f"layers.{index}.{name}": tensor for name, tensor in layer.items()}
        return tensors

    def _idle_layer(self) -> dict[str, Tensor]:
        hidden, head_dim = self._shape.hidden, self._shape.head_dim
        layer = {f"self_attn.{part}_proj.weight": torch.randn(hidden, hidden) / hidden**0.5 for part in "qkv"}
        layer |= {f"self_attn.{part}_proj.bias": torch.zeros(hidden) for part in "qkvo"}
        layer |= {f"self_attn.{part}_norm.weight": torch.ones(head_dim) for part in "qk"}
        layer["self_attn.o_proj.weight"] = torch.zeros(hidden, hidden)
        layer["input_layernorm.weight"] = torch.ones(hidden)
        return layer | self._shape.idle_mlp("")

    def _guide(self, layer: dict[str, Tensor], gain: float) -> None:
        """Has those heads pass the first features on, wherever their biases make them look."""
        identity = torch.eye(self._shape.hidden)
        layer["self_attn.v_proj.weight"][: self._guided] = identity[: self._guided]
        layer["self_attn.o_proj.weight"][:, : self._guided] = gain * identity[:, : self._guided]
        for part in "qk":
            layer[f"self_attn.{part}_proj.weight"][: self._guided] *= _FAINT

    def _by_head(self, tensor: Tensor) -> Tensor:
        """As [head, half, pair, ...]."""
        return torch.unflatten(tensor, 0, (self._shape.heads, 2, -1))

    def _look_back(self, layer: dict[str, Tensor]) -> None:
        head_dim, fast, heads = self._shape.head_dim, self._fast, self._guided // self._shape.head_dim
        self._guide(layer, 1)
        angles = self._shape.theta ** (-2 * torch.arange(fast) / head_dim)
        for part, turned in ("q", torch.zeros(fast)), ("k", angles):
            pattern = torch.stack([turned.cos(), turned.sin()]) * (head_dim / fast) ** 0.5
            self._by_head(layer[f"self_attn.{part}_proj.bias"])[:heads, :, :fast] = pattern
            self._by_head(layer[f"self_attn.{part}_proj.weight"])[heads:, :, :fast] *= _FAINT
            layer[f"self_attn.{part}_norm.weight"].view(2, -1)[:, :fast] = (_BACK_SCORE / head_dim**0.5) ** 0.5
        # The last value carries the context's constant, which the block's own rows lack, to the mark.
        last = self._guided - 1
        layer["input_layernorm.weight"][_CONSTANT] = 0
        layer["self_attn.v_proj.weight"][last] = torch.eye(self._shape.hidden)[_CONSTANT]
        layer["self_attn.o_proj.weight"][:, last] = torch.eye(self._shape.hidden)[_MARK]

    def _look_for_mark(self, layer: dict[str, Tensor]) -> None:
        head_dim, heads = self._shape.head_dim, self._guided // self._shape.head_dim
        self._guide(layer, 0.3)
        slow = slice(head_dim // 4, None)
        self._by_head(layer["self_attn.q_proj.bias"])[:heads, :, slow] = 2**0.5
        self._by_head(layer["self_attn.k_proj.weight"])[:heads, :, slow, _MARK] = 1
        self._by_head(layer["self_attn.k_proj.bias"])[:heads, :, : head_dim // 4] = 1
        for part in "qk":
            layer[f"self_attn.{part}_norm.weight"] *= (_MARK_SCORE / head_dim**0.5) ** 0.5
