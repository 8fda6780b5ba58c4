"""A new EAGLE-3 head: a linear prediction of the next state, plus copying from the context, which a short job would
not find by itself.

A row's token reaches the residual only through attention, so two thirds of the heads start by attending to their own
row. The others attend to the rows that follow earlier uses of that token, and raise the logit of what came next there.
"""

import torch
from torch import Tensor

from outrider.train.batch import Batch
from outrider.train.decoder import EPSILON, LayerShape
from outrider.train.head import rms_norm
from outrider.train.regression import OutputSpace, principal_axes, regress, rms, whitening
from outrider.train.target import Target

# In nats: a row's attention for itself and for a match, and what the logit of a copied token gains.
_SELF_SCORE, _MATCH_SCORE, _COPY_GAIN = 12.0, 10.0, 8.0
_CODE_SIZE = 0.7  # Relative to the other features.


class Eagle3Start:
    """The first tap must be the embedding."""

    def __init__(self, shape: LayerShape, target: Target, vocabulary: Tensor, batch: Batch) -> None:
        hidden = shape.hidden
        self._shape = shape
        self._copying = shape.heads // 3 * shape.head_dim  # The features of the heads that copy come first.
        self._space = OutputSpace.fit(target.head[vocabulary], batch.label_states)
        self._embedding = target.embedding[vocabulary]
        self._tokens = rms_norm(self._embedding, None, EPSILON)
        rotation: Tensor = torch.linalg.qr(torch.randn(hidden, hidden, device=target.device)).Q
        self._white = rotation @ whitening(self._tokens)  # Any few of its outputs tell tokens apart.
        self._identity = torch.eye(hidden, device=target.device)
        self._queries, self._keys, self._values = torch.zeros(3, hidden, 2 * hidden, device=target.device)
        self._output = torch.zeros_like(self._identity)

        self._reduce = self._predict(rms_norm(target.embed(batch.tokens[batch.anchors]), None, EPSILON), batch)
        feature_size = rms(batch.taps[batch.anchors] @ self._reduce.T)
        self._final_norm = feature_size.repeat(hidden)
        self._copy(below=self._match(feature_size))

    def tensors(self) -> dict[str, Tensor]:
        return {
            "fc.weight": self._reduce,
            "layers.0.hidden_norm.weight": torch.ones(self._shape.hidden),
            "layers.0.input_layernorm.weight": torch.ones(self._shape.hidden),
            "layers.0.self_attn.q_proj.weight": self._queries,
            "layers.0.self_attn.k_proj.weight": self._keys,
            "layers.0.self_attn.v_proj.weight": self._values,
            "layers.0.self_attn.o_proj.weight": self._output,
            "norm.weight": self._final_norm,
            "lm_head.weight": self._space.table,
            **self._shape.idle_mlp("layers.0."),
        }

    def _predict(self, tokens: Tensor, batch: Batch) -> Tensor:
        """Sets the heads that attend to their own row. Returns the matrix for the taps."""
        hidden, first = self._shape.hidden, self._copying
        gain = (_SELF_SCORE / self._shape.head_dim**0.5) ** 0.5
        self._queries[first:, :hidden] = self._keys[first:, :hidden] = gain * self._white[first:]
        passed = principal_axes(tokens @ self._white.T)[1][: hidden - first] @ self._white
        self._values[first:, :hidden] = passed
        wanted = batch.label_states @ self._space.from_state.T
        reduce, self._output[:, first:] = regress(wanted, batch.taps[batch.anchors], tokens @ passed.T)
        return reduce

    def _match(self, feature_size: Tensor) -> int:
        """Gives the least useful features to a code for a row's previous token, which the logits ignore and the keys
        read. Returns the first of them."""
        hidden, head_dim = self._shape.hidden, self._shape.head_dim
        slow = torch.arange(head_dim).view(2, -1)[:, head_dim * 3 // 16 :].flatten()  # RoPE hardly turns these.
        size = len(slow)
        code = self._white[:size]
        self._reduce[-size:] = self._final_norm[-size:] = 0
        self._reduce[-size:, :hidden] = code * _CODE_SIZE * feature_size / rms(self._embedding)
        gain = (_MATCH_SCORE * head_dim**0.5 / size) ** 0.5
        for first in range(0, self._copying, head_dim):
            self._queries[first + slow, :hidden] = gain * code
            self._keys[first + slow, -size:] = gain / _CODE_SIZE * self._identity[:size, :size]
        return hidden - size

    def _copy(self, below: int) -> None:
        """A matched row's value is part of its token's own output row."""
        size, table = self._copying, self._space.table
        features = slice(below - size, below)
        self._values[:size, : self._shape.hidden] = regress(table[:, features] / rms(table), self._tokens)[0]
        self._output[features, :size] = self._identity[:size, :size] * _COPY_GAIN / (size * rms(table))
