"""DSpark: layers that guess a block of tokens at once, and a Markov head that ties each guess to the one before it."""

from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint as recompute

from outrider.train.batch import Batch
from outrider.train.checkpoint import Checkpoint
from outrider.train.decoder import EPSILON, DecoderLayer, LayerShape, normalize_names, take_embedding
from outrider.train.dspark_start import DSparkStart
from outrider.train.eagle3 import Eagle3
from outrider.train.head import Drafts, Head, ScaledLinear, rms_norm
from outrider.train.target import Target

# Layers and guesses. The larger size is its authors', and needs a GPU both to train and to pay.
_CPU_SIZE, _GPU_SIZE = (2, 4), (5, 7)
# The trainer knows only these values.
_FIXED_SETTINGS = {
    "sample_from_anchor": True,
    "is_causal": False,
    "causal": False,
    "use_swa": False,
    "is_neox_style": True,
    "input_embedding_scale": 1,
    "final_logit_softcapping": 0,
}
_MARKOV_RANK = 256
_MOST_KEPT_LAYERS = 2  # The activations of more would not fit a GPU, and are computed again.


class _Markov(nn.Module):
    """A row for each token, which is learned as a function of its embedding and so holds for tokens never seen."""

    def __init__(self, rows: Tensor, embedding: Tensor) -> None:
        super().__init__()
        hidden = embedding.shape[1]
        self._rows, self._embedding = rows, embedding
        self.up = nn.Parameter(torch.randn(2 * hidden, hidden) / hidden**0.5)
        self.down = nn.Parameter(torch.zeros(rows.shape[1], 2 * hidden))

    def forward(self, tokens: Tensor) -> Tensor:
        distinct, places = torch.unique(tokens, return_inverse=True)
        inner = functional.gelu(functional.linear(rms_norm(self._embedding[distinct], None, EPSILON), self.up))
        return (self._rows[distinct] + functional.linear(inner, self.down))[places]

    def table(self) -> Tensor:
        every = torch.arange(len(self._rows), device=self.up.device)
        return torch.cat([self(tokens) for tokens in torch.split(every, 4096)])


class DSpark(Head):
    """In its authors' layout. Its features are a row's final state and then the Markov row of the token before it."""

    gpu_batch_factor = 1  # An anchor is a whole block of rows.

    def __init__(self, checkpoint: Checkpoint, target: Target) -> None:
        super().__init__(checkpoint, target)
        normalize_names(checkpoint)
        hidden, config = target.hidden, checkpoint.config
        if not {"target_layer_ids", "block_size", "mask_token_id"} <= config.keys():
            checkpoint.refuse("it is no DSpark head in its authors' layout")
        for key, value in _FIXED_SETTINGS.items():
            if config.get(key) not in (None, value):
                checkpoint.refuse(f"its {key} is {config[key]}")
        self.taps = [layer + 1 for layer in config["target_layer_ids"]]
        self.longest_chain = config["block_size"]
        self.check_taps(checkpoint)
        self.shape = LayerShape.read(checkpoint, hidden)
        layers = range(config.get("num_hidden_layers", 1))
        self.reduce = ScaledLinear(checkpoint.take("fc.weight", hidden, len(self.taps) * hidden))
        self.context_norm = nn.Parameter(checkpoint.take("hidden_norm.weight", hidden))
        self.input_norms = nn.ParameterList(
            checkpoint.take(f"layers.{i}.input_layernorm.weight", hidden) for i in layers
        )
        self._layers = [DecoderLayer(checkpoint, self.shape, hidden, index) for index in layers]
        self.layers = nn.ModuleList(self._layers)
        self.final_norm = nn.Parameter(checkpoint.take("norm.weight", hidden))
        self.embedding = take_embedding(checkpoint, target)
        self.take_offsets(checkpoint)
        rows = checkpoint.take("markov_head.markov_w1.weight", target.vocab_size, -1).to(target.device)
        self.markov = _Markov(rows, self.embedding)
        self.add_table(checkpoint, "lm_head.weight", hidden)
        self.add_table(checkpoint, "markov_head.markov_w2.weight", rows.shape[1])
        self.tables = [torch.cat(self.tables, dim=1)]
        width = hidden + rows.shape[1]
        self.confidence = nn.Parameter(checkpoint.take("confidence_head.proj.weight", 1, width)[0] * width**0.5)
        self.confidence_bias = nn.Parameter(checkpoint.take("confidence_head.proj.bias", 1))

    choose_taps = staticmethod(Eagle3.choose_taps)

    @staticmethod
    def initial(target: Target, vocabulary: Tensor, batch: Batch) -> Checkpoint:
        shape = LayerShape.new(target.hidden)
        layers, block = _GPU_SIZE if target.is_served_on_gpu and target.device.type == "cuda" else _CPU_SIZE
        rank = min(_MARKOV_RANK, target.hidden // 2)
        tensors = DSparkStart(shape, target, vocabulary, batch).tensors(layers)
        tensors |= {
            "d2t": vocabulary.cpu() - torch.arange(len(vocabulary)),
            "markov_head.markov_w1.weight": torch.zeros(target.vocab_size, rank),
            "markov_head.markov_w2.weight": tensors["lm_head.weight"][:, :rank].clone(),
            "confidence_head.proj.weight": torch.zeros(1, target.hidden + rank),
            "confidence_head.proj.bias": torch.zeros(1),
        }
        config = {
            "architectures": ["Qwen3DSparkModel"],
            "model_type": "qwen3",
            "num_hidden_layers": layers,
            "layer_types": ["full_attention"] * layers,
            "attention_bias": True,
            "draft_vocab_size": len(vocabulary),
            "num_target_layers": target.layers,
            "target_layer_ids": [tap - 1 for tap in DSpark.choose_taps(target.layers)],
            "block_size": block,
            "mask_token_id": target.vocab_size - 1,
            "markov_rank": rank,
            "markov_head_type": "vanilla",
            "enable_confidence_head": True,
            "confidence_head_with_markov": True,
        }
        return Checkpoint(shape.config(target) | config, tensors)

    def drafts(self, batch: Batch) -> Drafts:
        states, anchors = self._blocks(batch), batch.anchors
        chains = torch.arange(len(anchors), device=anchors.device)
        for depth, rows in enumerate(states.unbind(1)):
            previous = self.target.known(batch.tokens[anchors[chains] + depth])
            chains = chains[(yield torch.cat([rows[chains], self.markov(previous)], dim=1))]

    def confidences(self, features: Tensor) -> Tensor:
        return torch.div(features @ self.confidence, len(self.confidence) ** 0.5) + self.confidence_bias

    def export(self) -> Checkpoint:
        head, markov = self.table(0).tensor_split([self.target.hidden], dim=1)
        tensors = {
            "hidden_norm.weight": self.context_norm,
            "norm.weight": self.final_norm,
            "lm_head.weight": head,
            "markov_head.markov_w1.weight": self.markov.table(),
            "markov_head.markov_w2.weight": markov,
            "confidence_head.proj.weight": self.confidence[None] / len(self.confidence) ** 0.5,
            "confidence_head.proj.bias": self.confidence_bias,
            **self.reduce.export("fc"),
            **self.export_offsets(),
        }
        for index, layer in enumerate(self._layers):
            tensors |= layer.export(f"layers.{index}.")
            tensors[f"layers.{index}.input_layernorm.weight"] = self.input_norms[index]
        if self.embedding is not self.target.embedding:
            tensors["embed_tokens.weight"] = self.embedding
        return Checkpoint(self.config, tensors)

    def _blocks(self, batch: Batch) -> Tensor:
        """The final states of every anchor's block, as [anchor, row, feature]."""
        size, epsilon = self.longest_chain, self.shape.epsilon
        context = rms_norm(self.reduce(batch.taps), self.context_norm, epsilon)
        tokens = batch.tokens.new_full((len(batch.anchors), size), self.config["mask_token_id"])
        tokens[:, 0] = self.target.known(batch.tokens[batch.anchors])
        positions = (batch.positions[batch.anchors, None] + 1 + torch.arange(size, device=tokens.device)).flatten()
        residual = self.embedding[tokens.flatten()]

        def run(index: int, residual: Tensor, context: Tensor) -> Tensor:
            layer = self._layers[index]
            _, *cached = layer.project(context, batch.positions)
            rows = layer.project(rms_norm(residual, self.input_norms[index], epsilon), positions)
            return layer.finish(residual, _attend(batch, rows, cached))

        recomputes = len(self._layers) > _MOST_KEPT_LAYERS and torch.is_grad_enabled()
        step = partial(recompute, run, use_reentrant=False) if recomputes else run
        for index in range(len(self._layers)):
            residual = step(index, residual, context)
        return torch.unflatten(rms_norm(residual, self.final_norm, epsilon), 0, (-1, size))


def _attend(batch: Batch, rows: tuple[Tensor, Tensor, Tensor], cached: list[Tensor]) -> Tensor:
    """A block sees all of itself, and its sample's context up to the anchor."""
    count, bounds = len(batch.anchors), batch.row_bounds
    queries, keys, values = (torch.unflatten(part, 1, (count, -1)).flatten(2, 3) for part in rows)
    counts = torch.searchsorted(batch.anchors, batch.anchors.new_tensor(bounds)).diff().tolist()
    lengths = [end - first for first, end in pairwise(bounds)]
    outputs, own_weights = [], []
    for first, anchors, sample_queries, own_scores, cached_keys, cached_values in zip(
        bounds[:-1],
        torch.split(batch.anchors, counts),
        *(torch.split(part, counts, dim=1) for part in (queries, queries @ keys.mT)),
        *(torch.split(part[:, :, 0], lengths, dim=1) for part in cached),
        strict=True,
    ):
        length = cached_keys.shape[1]
        is_ahead = torch.arange(first, first + length, device=anchors.device) > anchors[:, None, None]
        scores = torch.einsum("haqf,hkf->haqk", sample_queries, cached_keys).masked_fill(is_ahead, -torch.inf)
        weights, rest = torch.cat([scores, own_scores], dim=-1).softmax(-1).tensor_split([length], dim=-1)
        outputs.append(torch.einsum("haqk,hkf->haqf", weights, cached_values))
        own_weights.append(rest)
    return torch.add(torch.cat(outputs, dim=1), torch.cat(own_weights, dim=1) @ values).view(rows[0].shape)
