"""EAGLE-1 and 2: a decoder layer that predicts the target's next final state."""

import torch
from torch import Tensor

from outrider.train.batch import Batch
from outrider.train.checkpoint import Checkpoint
from outrider.train.decoder import DecoderLayer, LayerShape, Unrolling, normalize_names, take_embedding
from outrider.train.head import Drafts, Head, ScaledLinear
from outrider.train.regression import regress, rms
from outrider.train.target import Target


class Eagle(Head):
    def __init__(self, checkpoint: Checkpoint, target: Target) -> None:
        super().__init__(checkpoint, target)
        normalize_names(checkpoint)
        hidden = target.hidden
        bias = checkpoint.take_optional("fc.bias", hidden)
        self.fuse = ScaledLinear(checkpoint.take("fc.weight", hidden, 2 * hidden), bias)
        self.layer = DecoderLayer(checkpoint, LayerShape.read(checkpoint, hidden), hidden)
        self.embedding = take_embedding(checkpoint, target)
        self.set_vocabulary(checkpoint.take_optional("token_map", -1), checkpoint)
        checkpoint.tensors.setdefault("lm_head.weight", target.head[self.vocabulary])
        self.add_table(checkpoint, "lm_head.weight", hidden)

    @staticmethod
    def initial(target: Target, vocabulary: Tensor, batch: Batch) -> Checkpoint:
        """A linear prediction of the next state, to which the layer adds nothing yet."""
        shape = LayerShape.new(target.hidden)
        inputs = target.embed(batch.tokens[batch.anchors]), batch.final[batch.anchors]
        size = float(rms(batch.label_states)) * shape.hidden**0.5
        tensors = {
            "fc.weight": torch.cat(regress(batch.label_states, *inputs), dim=1),
            **{f"layers.0.self_attn.{part}_proj.weight": torch.randn(2 * [shape.hidden]) / size for part in "qkv"},
            "layers.0.self_attn.o_proj.weight": torch.zeros(shape.hidden, shape.hidden),
            **shape.idle_mlp("layers.0."),
            "token_map": vocabulary,
        }
        return Checkpoint(shape.config(target) | {"bias": False, "truncated_vocab_size": len(vocabulary)}, tensors)

    def drafts(self, batch: Batch) -> Drafts:
        unrolling = Unrolling(self.layer, batch)
        fused = self._fuse(batch.tokens, batch.final)
        outputs = unrolling.start(fused, fused)
        while True:
            chains = yield outputs
            fused = self._fuse(unrolling.keep(chains), outputs[chains])
            outputs = unrolling.extend(fused, fused)

    def export(self) -> Checkpoint:
        tensors = self.fuse.export("fc") | self.layer.export("layers.0.") | {"lm_head.weight": self.table(0)}
        if self.embedding is not self.target.embedding:
            tensors["embed_tokens.weight"] = self.embedding
        if len(self.vocabulary) < self.target.vocab_size:
            tensors["token_map"] = self.vocabulary
        return Checkpoint(self.config, tensors)

    def _fuse(self, tokens: Tensor, states: Tensor) -> Tensor:
        return self.fuse.forward(torch.cat([self.embedding[self.target.known(tokens)], states], dim=1))
