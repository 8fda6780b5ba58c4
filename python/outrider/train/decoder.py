"""The Llama layer of a head, and an EAGLE head's chains through it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.train.batch import Batch
from outrider.train.checkpoint import Checkpoint
from outrider.train.head import rms_norm
from outrider.train.target import Target

# So large that most of a head's features hardly turn, and match a token however far back it lies.
_ROPE_THETA = 1e8
EPSILON = 1e-6


@dataclass(frozen=True)
class LayerShape:
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    head_dim: int
    theta: float = _ROPE_THETA
    epsilon: float = EPSILON

    @classmethod
    def new(cls, hidden: int) -> "LayerShape":
        head_dim = max(size for size in range(2, 65, 2) if hidden % size == 0 and 3 * size <= hidden)
        return cls(hidden, 2 * hidden, hidden // head_dim, hidden // head_dim, head_dim)

    @classmethod
    def read(cls, checkpoint: Checkpoint, hidden: int) -> "LayerShape":
        config = checkpoint.config.get("transformer_layer_config") or checkpoint.config
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if (
            rope.get("rope_type", rope.get("type", "default")) != "default"
            or config.get("hidden_act", "silu") != "silu"
        ):
            checkpoint.refuse("the trainer has only plain RoPE and SiLU")
        if "full_attention" in rope or (config | rope).get("partial_rotary_factor") not in (None, 1):
            checkpoint.refuse("the trainer has no partial_rotary_factor, and no RoPE by layer type")
        if config.get("sliding_window") and "sliding_attention" in (config.get("layer_types") or ()):
            checkpoint.refuse("the trainer has no sliding_attention")
        if not (heads := config.get("num_attention_heads")) or not (inner := config.get("intermediate_size")):
            checkpoint.refuse("its config.json describes no decoder layer")
        return cls(
            hidden,
            inner,
            heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_dim=config.get("head_dim") or hidden // heads,
            theta=rope.get("rope_theta") or config.get("rope_theta") or 1e4,
            epsilon=config.get("rms_norm_eps") or EPSILON,
        )

    def config(self, target: Target) -> dict[str, Any]:
        return {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "num_hidden_layers": 1,
            "hidden_size": self.hidden,
            "intermediate_size": self.inner,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_dim,
            "hidden_act": "silu",
            "rms_norm_eps": self.epsilon,
            "rope_theta": self.theta,
            "max_position_embeddings": target.context,
            "vocab_size": target.vocab_size,
            "tie_word_embeddings": False,
            "torch_dtype": "bfloat16",
        }

    def idle_mlp(self, prefix: str) -> dict[str, Tensor]:
        """One that adds nothing yet."""
        return {
            f"{prefix}post_attention_layernorm.weight": torch.ones(self.hidden),
            f"{prefix}mlp.gate_proj.weight": torch.randn(self.inner, self.hidden) / self.hidden**0.5,
            f"{prefix}mlp.up_proj.weight": torch.randn(self.inner, self.hidden) / self.hidden**0.5,
            f"{prefix}mlp.down_proj.weight": torch.zeros(self.hidden, self.inner),
        }


class DecoderLayer(nn.Module):
    def __init__(self, checkpoint: Checkpoint, shape: LayerShape, inputs: int, index: int = 0) -> None:
        super().__init__()
        self.shape = shape
        queries, keys = shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
        self._widths = {"q": queries, "k": keys, "v": keys}

        def take(name: str, *sizes: int) -> Tensor:
            return checkpoint.take(f"layers.{index}.{name}", *sizes)

        def take_vector(name: str, size: int) -> nn.Parameter | None:
            return nn.Parameter(take(name, size)) if f"layers.{index}.{name}" in checkpoint.tensors else None

        def take_qkv(kind: str, *sizes: int) -> nn.Parameter:
            parts = [take(f"self_attn.{part}_proj.{kind}", width, *sizes) for part, width in self._widths.items()]
            return nn.Parameter(torch.cat(parts))

        self.qkv = take_qkv("weight", inputs)
        self.qkv_bias = take_qkv("bias") if f"layers.{index}.self_attn.q_proj.bias" in checkpoint.tensors else None
        self.query_norm = take_vector("self_attn.q_norm.weight", shape.head_dim)
        self.key_norm = take_vector("self_attn.k_norm.weight", shape.head_dim)
        self.output_bias = take_vector("self_attn.o_proj.bias", shape.hidden)
        self.output = nn.Parameter(take("self_attn.o_proj.weight", shape.hidden, queries).contiguous())
        self.mlp_norm = nn.Parameter(take("post_attention_layernorm.weight", shape.hidden))
        halves = [take(f"mlp.{half}_proj.weight", shape.inner, shape.hidden) for half in ("gate", "up")]
        self.gate_up = nn.Parameter(torch.cat(halves))
        self.down = nn.Parameter(take("mlp.down_proj.weight", shape.hidden, shape.inner))

    def export(self, prefix: str) -> dict[str, Tensor]:
        gate, up = self.gate_up.chunk(2)
        tensors: dict[str, Tensor | None] = {
            "self_attn.q_norm.weight": self.query_norm,
            "self_attn.k_norm.weight": self.key_norm,
            "self_attn.o_proj.weight": self.output,
            "self_attn.o_proj.bias": self.output_bias,
            "post_attention_layernorm.weight": self.mlp_norm,
            "mlp.gate_proj.weight": gate,
            "mlp.up_proj.weight": up,
            "mlp.down_proj.weight": self.down,
        }
        for kind, joined in (("weight", self.qkv), ("bias", self.qkv_bias)):
            if joined is not None:
                parts = torch.split(joined, list(self._widths.values()))
                tensors |= {f"self_attn.{name}_proj.{kind}": part for name, part in zip("qkv", parts, strict=True)}
        return {prefix + name: tensor for name, tensor in tensors.items() if tensor is not None}

    def project(self, inputs: Tensor, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, as [key head, row, query of that head, feature]."""
        shape = self.shape
        parts = torch.split(functional.linear(inputs, self.qkv, self.qkv_bias), list(self._widths.values()), dim=1)
        queries, keys, values = (
            part.view(len(part), shape.kv_heads, -1, shape.head_dim).transpose(0, 1) for part in parts
        )
        if self.query_norm is not None:
            queries, keys = (
                rms_norm(queries, self.query_norm, shape.epsilon),
                rms_norm(keys, self.key_norm, shape.epsilon),
            )
        exponents = torch.arange(0, shape.head_dim, 2, device=inputs.device) / shape.head_dim
        angles = positions[:, None, None] * shape.theta**-exponents
        cos, sin = angles.cos().to(keys.dtype), angles.sin().to(keys.dtype)

        def rotate(rows: Tensor) -> Tensor:
            first, second = rows.chunk(2, dim=-1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)

        return rotate(queries) * shape.head_dim**-0.5, rotate(keys), values

    def finish(self, residual: Tensor, attended: Tensor) -> Tensor:
        residual = residual + functional.linear(attended.transpose(0, 1).flatten(1), self.output, self.output_bias)
        gate, up = functional.linear(rms_norm(residual, self.mlp_norm, self.shape.epsilon), self.gate_up).chunk(
            2, dim=1
        )
        return residual + functional.linear(functional.silu(gate) * up, self.down)


class Unrolling:
    """The chains from all of a batch's anchors at once. A chain sees the rows up to its anchor, which were made from
    the target's states, and then its own."""

    def __init__(self, layer: DecoderLayer, batch: Batch) -> None:
        self._layer = layer
        self._batch = batch
        self._anchors = batch.anchors
        self._cached: list[tuple[Tensor, Tensor]] = []  # Each sample's keys and values.
        self._own: list[tuple[Tensor, Tensor]] = []  # Those of each depth after the first.

    def start(self, inputs: Tensor, residual: Tensor) -> Tensor:
        """Takes every row, and gives the anchors' outputs."""
        queries, keys, values = self._layer.project(inputs, self._batch.positions)
        lengths = [end - first for first, end in pairwise(self._batch.row_bounds)]
        self._cached = list(zip(*(torch.split(rows[:, :, 0], lengths, dim=1) for rows in (keys, values)), strict=True))
        return self._layer.finish(residual[self._anchors], self._attend(queries.index_select(1, self._anchors)))

    def keep(self, chains: Tensor) -> Tensor:
        """Drops the other chains. Returns the token that each of these reads next."""
        self._anchors = self._anchors[chains]
        self._own = [(keys.index_select(1, chains), values.index_select(1, chains)) for keys, values in self._own]
        return self._batch.tokens[self._anchors + len(self._own) + 1]

    def extend(self, inputs: Tensor, residual: Tensor) -> Tensor:
        positions = self._batch.positions[self._anchors] + len(self._own) + 1
        queries, keys, values = self._layer.project(inputs, positions)
        self._own.append((keys, values))
        return self._layer.finish(residual, self._attend(queries))

    def _attend(self, queries: Tensor) -> Tensor:
        bounds = self._batch.row_bounds
        counts = torch.searchsorted(self._anchors, self._anchors.new_tensor(bounds)).diff().tolist()
        own_scores = [(queries * keys).sum(-1, keepdim=True) for keys, _ in self._own]
        by_sample = [torch.split(rows, counts, dim=1) for rows in (queries, *own_scores)]
        outputs, own_weights = [], []
        for index, anchors in enumerate(torch.split(self._anchors, counts)):
            keys, values = self._cached[index]
            sample_queries, *sample_own = (parts[index] for parts in by_sample)
            is_ahead = torch.arange(bounds[index], bounds[index + 1], device=anchors.device) > anchors[:, None, None]
            scores = torch.einsum("hrqf,hkf->hrqk", sample_queries, keys).masked_fill(is_ahead, -torch.inf)
            weights = (torch.cat([scores, *sample_own], dim=-1) if sample_own else scores).softmax(-1)
            cached_weights, rest = torch.split(weights, [keys.shape[1], len(sample_own)], dim=-1)
            outputs.append(torch.einsum("hrqk,hkf->hrqf", cached_weights, values))
            own_weights.append(rest)
        attended, weights = torch.cat(outputs, dim=1), torch.cat(own_weights, dim=1)
        for depth, (_, values) in enumerate(self._own):
            attended = attended + weights[..., depth : depth + 1] * values
        return attended


def normalize_names(checkpoint: Checkpoint) -> None:
    checkpoint.rename(lambda name: name.removeprefix("model.").replace("midlayer.", "layers.0."))
    checkpoint.tensors.pop("layers.0.self_attn.rotary_emb.inv_freq", None)


def take_embedding(checkpoint: Checkpoint, target: Target) -> Tensor:
    """Published heads often carry a copy of the target's."""
    own = checkpoint.take_optional("embed_tokens.weight", target.vocab_size, target.hidden)
    return target.embedding if own is None else own.to(target.device)
