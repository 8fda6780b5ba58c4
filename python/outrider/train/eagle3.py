"""EAGLE-3: a decoder layer that reads three of the target's layers, and then its own outputs."""

import torch
from torch import Tensor, nn

from outrider.train.batch import Batch
from outrider.train.checkpoint import Checkpoint
from outrider.train.decoder import DecoderLayer, LayerShape, Unrolling, normalize_names, take_embedding
from outrider.train.eagle3_start import Eagle3Start
from outrider.train.head import Drafts, Head, ScaledLinear, rms_norm
from outrider.train.target import Target

_TAPS = "eagle_aux_hidden_state_layer_ids"


class Eagle3(Head):
    def __init__(self, checkpoint: Checkpoint, target: Target) -> None:
        super().__init__(checkpoint, target)
        normalize_names(checkpoint)
        hidden, config = target.hidden, checkpoint.config
        usual = [2, target.layers // 2, target.layers - 3]
        self.taps = config.get(_TAPS) or (config.get("eagle_config") or {}).get(_TAPS) or usual
        self.feature_norm = nn.Parameter(checkpoint.take("layers.0.hidden_norm.weight", hidden))
        self.token_norm = nn.Parameter(checkpoint.take("layers.0.input_layernorm.weight", hidden))
        self.final_norm = nn.Parameter(checkpoint.take("norm.weight", hidden))
        self.reduce = ScaledLinear(checkpoint.take("fc.weight", hidden, len(self.taps) * hidden))
        self.layer = DecoderLayer(checkpoint, LayerShape.read(checkpoint, hidden), 2 * hidden)
        self.embedding = take_embedding(checkpoint, target)
        self.check_taps(checkpoint)
        self.take_offsets(checkpoint)
        self.add_table(checkpoint, "lm_head.weight", hidden)

    @staticmethod
    def choose_taps(layers: int) -> list[int]:
        """The first is the embedding itself, by which attention finds earlier uses of a token."""
        return [0, layers // 2, max(layers - 2, min(layers // 2 + 1, layers - 1))]

    @staticmethod
    def initial(target: Target, vocabulary: Tensor, batch: Batch) -> Checkpoint:
        shape = LayerShape.new(target.hidden)
        tensors = Eagle3Start(shape, target, vocabulary, batch).tensors()
        tensors["d2t"] = vocabulary.cpu() - torch.arange(len(vocabulary))
        taps = Eagle3.choose_taps(target.layers)
        config = {
            "architectures": ["LlamaForCausalLMEagle3"],
            "draft_vocab_size": len(vocabulary),
            _TAPS: taps,
            "eagle_config": {_TAPS: taps},
        }
        return Checkpoint(shape.config(target) | config, tensors)

    def drafts(self, batch: Batch) -> Drafts:
        unrolling = Unrolling(self.layer, batch)
        outputs = unrolling.start(*self._pair(batch.tokens, self.reduce(batch.taps)))
        while True:
            normalized = rms_norm(outputs, self.final_norm, self.layer.shape.epsilon)
            chains = yield normalized
            features = normalized if self.config.get("norm_output") else outputs
            outputs = unrolling.extend(*self._pair(unrolling.keep(chains), features[chains]))

    def export(self) -> Checkpoint:
        tensors = {
            "midlayer.hidden_norm.weight": self.feature_norm,
            "midlayer.input_layernorm.weight": self.token_norm,
            "norm.weight": self.final_norm,
            "lm_head.weight": self.table(0),
            **self.reduce.export("fc"),
            **self.layer.export("midlayer."),
            **self.export_offsets(),
        }
        if self.embedding is not self.target.embedding:
            tensors["embed_tokens.weight"] = self.embedding
        return Checkpoint(self.config, tensors)

    def _pair(self, tokens: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """What attention reads, and the residual."""
        epsilon = self.layer.shape.epsilon
        embedded = rms_norm(self.embedding[self.target.known(tokens)], self.token_norm, epsilon)
        normalized = rms_norm(features, self.feature_norm, epsilon)
        residual = normalized if self.config.get("norm_before_residual") else features
        return torch.cat([embedded, normalized], dim=1), residual
