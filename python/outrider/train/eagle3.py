"""EAGLE-3: a decoder layer that reads three of the target's layers, and then its own outputs."""

import torch
from torch import Tensor, nn

from outrider.train.batch import Batch
from outrider.train.checkpoint import Checkpoint
from outrider.train.decoder import EPSILON, DecoderLayer, LayerShape, Unrolling, normalize_names, take_embedding
from outrider.train.head import Drafts, Head, ScaledLinear, rms_norm
from outrider.train.regression import OutputSpace, principal_axes, regress, rms, whitening
from outrider.train.target import Target

_TAPS = "eagle_aux_hidden_state_layer_ids"
# In nats: the attention that a row starts with for itself and for a match, and what a copied token gains.
_SELF_SCORE, _MATCH_SCORE, _COPY_GAIN = 12.0, 8.0, 3.0
_CODE_SIZE = 0.7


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
        if not all(0 <= tap < target.layers for tap in self.taps):
            checkpoint.refuse(f"it reads the layers {self.taps} of a model that has {target.layers}")
        offsets = checkpoint.take_optional("d2t", -1)
        self.set_vocabulary(None if offsets is None else offsets + torch.arange(len(offsets)), checkpoint)
        checkpoint.take_optional("t2d", target.vocab_size)
        self.add_table(checkpoint, "lm_head.weight", hidden)

    @staticmethod
    def choose_taps(layers: int) -> list[int]:
        """The first is the embedding itself, by which attention finds earlier uses of a token."""
        return [0, layers // 2, max(layers - 2, min(layers // 2 + 1, layers - 1))]

    @staticmethod
    def initial(target: Target, vocabulary: Tensor, batch: Batch) -> Checkpoint:
        """A linear prediction of the next state, plus copying from the context, which a short job would not find.

        The token reaches the residual only through attention, so most heads start by attending to their own row. The
        others attend to rows that follow an earlier use of the token, and raise the logit of what came next.
        """
        shape = LayerShape.new(target.hidden)
        hidden, head_dim = shape.hidden, shape.head_dim
        copied = shape.heads // 3 * head_dim
        space = OutputSpace.fit(target.head[vocabulary], batch.label_states)
        tokens = rms_norm(target.embedding[vocabulary], None, EPSILON)
        white = _random_rotation(hidden, target.device) @ whitening(tokens)
        read = rms_norm(target.embed(batch.tokens[batch.anchors]), None, EPSILON)
        queries, keys, values = torch.zeros(3, hidden, 2 * hidden, device=target.device)
        output = torch.zeros(hidden, hidden, device=target.device)

        queries[copied:, :hidden] = keys[copied:, :hidden] = white[copied:] * (_SELF_SCORE / head_dim**0.5) ** 0.5
        passed = principal_axes(read @ white.T)[1][: hidden - copied] @ white
        values[copied:, :hidden] = passed
        wanted = batch.label_states @ space.from_state.T
        reduce, output[:, copied:] = regress(wanted, batch.taps[batch.anchors], read @ passed.T)
        feature_size = rms(batch.taps[batch.anchors] @ reduce.T)

        # The least useful features carry a code for the row's previous token instead, which the logits ignore.
        slow = torch.arange(head_dim).view(2, -1)[:, head_dim * 3 // 16 :].flatten()
        code = white[: len(slow)]
        reduce[-len(slow) :] = 0
        reduce[-len(slow) :, :hidden] = code * _CODE_SIZE * feature_size / rms(target.embedding[vocabulary])
        gain = (_MATCH_SCORE * head_dim**0.5 / len(slow)) ** 0.5
        for first in range(0, copied, head_dim):
            queries[first + slow, :hidden] = gain * code
            keys[first + slow, -len(slow) :] = gain / _CODE_SIZE * torch.eye(len(slow), device=target.device)
        table_size = rms(space.table)
        middle = slice(hidden - len(slow) - copied, hidden - len(slow))
        values[:copied, :hidden] = regress(space.table[:, middle] / table_size, tokens)[0]
        output[middle, :copied] = torch.eye(copied, device=target.device) * _COPY_GAIN / (copied * table_size)
        final_norm = torch.ones(hidden, device=target.device) * feature_size
        final_norm[-len(slow) :] = 0

        tensors = {
            "fc.weight": reduce,
            "layers.0.hidden_norm.weight": torch.ones(hidden),
            "layers.0.input_layernorm.weight": torch.ones(hidden),
            "layers.0.self_attn.q_proj.weight": queries,
            "layers.0.self_attn.k_proj.weight": keys,
            "layers.0.self_attn.v_proj.weight": values,
            "layers.0.self_attn.o_proj.weight": output,
            "norm.weight": final_norm,
            "lm_head.weight": space.table,
            "d2t": vocabulary.cpu() - torch.arange(len(vocabulary)),
        }
        taps = Eagle3.choose_taps(target.layers)
        config = {
            "architectures": ["LlamaForCausalLMEagle3"],
            "draft_vocab_size": len(vocabulary),
            _TAPS: taps,
            "eagle_config": {_TAPS: taps},
        }
        return Checkpoint(shape.config(target) | config, tensors | shape.idle_mlp("layers.0."))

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
        }
        if self.embedding is not self.target.embedding:
            tensors["embed_tokens.weight"] = self.embedding
        if len(self.vocabulary) < self.target.vocab_size:
            ids = torch.arange(self.target.vocab_size, device=self.target.device)
            tensors |= {"d2t": self.vocabulary - ids[: len(self.vocabulary)], "t2d": torch.isin(ids, self.vocabulary)}
        return Checkpoint(self.config, tensors)

    def _pair(self, tokens: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """What attention reads, and the residual."""
        epsilon = self.layer.shape.epsilon
        embedded = rms_norm(self.embedding[self.target.known(tokens)], self.token_norm, epsilon)
        normalized = rms_norm(features, self.feature_norm, epsilon)
        residual = normalized if self.config.get("norm_before_residual") else features
        return torch.cat([embedded, normalized], dim=1), residual


def _random_rotation(size: int, device: torch.device) -> Tensor:
    rotation: Tensor = torch.linalg.qr(torch.randn(size, size, device=device)).Q
    return rotation
