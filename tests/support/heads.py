"""Random draft heads: what each one computes, in PyTorch, and its files in each published layout.

A head's `logits(tokens, chain)` has a row for each guess in `chain`, given the committed `tokens` and the guesses
before it. `columns` is the token of each logit.
"""

import copy
import json
import math
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from support.models import load_reference
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaRotaryEmbedding, rotate_half


class Target:
    """The model that a head drafts for, as Transformers runs it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.model = load_reference(folder).requires_grad_(False)
        self.hidden = self.model.config.hidden_size
        self.vocab = self.model.config.vocab_size
        self.layers = self.model.config.num_hidden_layers
        self.embedding = self.model.get_input_embeddings().weight.data
        self.head = self.model.get_output_embeddings().weight.data

    def states(self, tokens):
        """The input of each layer, and then the final normalized state."""
        return [state[0] for state in self.model(torch.tensor([tokens]), output_hidden_states=True).hidden_states]


@dataclass
class Checkpoint:
    config: dict
    tensors: dict
    file: str = "model.safetensors"

    def save(self, folder):
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        if self.file.endswith(".safetensors"):
            copies = {name: tensor.clone() for name, tensor in self.tensors.items()}
            safetensors.torch.save_file(copies, folder / self.file)
        else:
            torch.save(self.tensors, folder / self.file)
        return folder


class Weights(dict):
    """Random tensors by name, each large enough that leaving it out shows."""

    def __init__(self, seed):
        self.generator = torch.Generator().manual_seed(seed)

    def random(self, *shape):
        return torch.randn(shape, generator=self.generator)

    def some_tokens(self, count, vocab):
        return torch.randperm(vocab, generator=self.generator)[:count]

    def add_linear(self, module, outputs, inputs, bias=False):
        self[f"{module}.weight"] = self.random(outputs, inputs) / math.sqrt(inputs)
        if bias:
            self[f"{module}.bias"] = 0.3 * self.random(outputs)

    def add_norm(self, module, width):
        self[f"{module}.weight"] = 1 + 0.3 * self.random(width)

    def linear(self, module, x):
        return F.linear(x, self[f"{module}.weight"], self.get(f"{module}.bias"))

    def norm(self, module, x, epsilon):
        """A norm that the head lacks is skipped."""
        weight = self.get(f"{module}.weight")
        return x if weight is None else weight * rms(x, epsilon)


def rms(x, epsilon):
    return x / (x.square().mean(-1, keepdim=True) + epsilon).sqrt()


def renamed(tensors, renamings):
    """Replaces the first of the prefixes that each name has."""

    def rename(name):
        return next((new + name[len(old) :] for old, new in renamings.items() if name.startswith(old)), name)

    return {rename(name): tensor for name, tensor in tensors.items()}


class Medusa:
    """`output` is "own" for a matrix in each head, "shared" for one among them, or "target" for the target's."""

    method = "medusa"

    def __init__(self, target, seed=0, heads=3, blocks=1, bias=True, output="own", reduced=None):
        self.target, self.heads, self.blocks, self.bias, self.output = target, heads, blocks, bias, output
        self.weights = Weights(seed)
        self.columns = self.weights.some_tokens(reduced, target.vocab) if reduced else torch.arange(target.vocab)
        for head in range(heads):
            for block in range(blocks):
                self.weights.add_linear(f"{head}.{block}.linear", target.hidden, target.hidden, bias)
            if output == "own" or (output == "shared" and head == 0):
                self.weights.add_linear(f"{head}.{blocks}", target.vocab, target.hidden)

    def logits(self, tokens, chain):
        state = self.target.states(tokens[:-1])[-1][-1]
        rows = []
        for head in range(len(chain)):
            z = state
            for block in range(self.blocks):
                z = z + F.silu(self.weights.linear(f"{head}.{block}.linear", z))
            owner = head if self.output == "own" else 0
            rows.append(self.weights.get(f"{owner}.{self.blocks}.weight", self.target.head)[self.columns] @ z)
        return torch.stack(rows)

    def authors(self):
        """The config understates the number of heads, as the published ones do."""
        config = {"base_model_name_or_path": "target", "medusa_num_heads": 2, "medusa_num_layers": self.blocks}
        if self.output == "target":
            return Checkpoint(config | {"version": "2"}, dict(self.weights), "medusa_lm_head.safetensors")
        return Checkpoint(config, dict(self.weights), "medusa_lm_head.pt")

    def whole_model(self):
        config = json.loads((self.target.folder / "config.json").read_text())
        config |= {"medusa_num_heads": self.heads, "medusa_num_layers": self.blocks}
        tensors = dict(self.target.model.state_dict()) | renamed(self.weights, {"": "medusa_head."})
        return Checkpoint(config, tensors, "pytorch_model.bin")

    def vllm(self, prefix="", whole_outputs=False):
        """With `whole_outputs`, a reduced vocabulary still stores a row for every token."""
        config = {
            "model_type": "medusa",
            "hidden_size": self.target.hidden,
            "vocab_size": self.target.vocab,
            "truncated_vocab_size": len(self.columns),
            "num_heads": self.heads,
            "num_hidden_layers": self.blocks,
            "medusa_fc_bias": self.bias,
            "original_lm_head": self.output == "shared",
        }
        tensors = {"token_map": self.columns} if len(self.columns) < self.target.vocab else {}
        for name, tensor in self.weights.items():
            head, block, *_, kind = name.split(".")
            if int(block) < self.blocks:
                tensors[f"blocks.{head}.layers.{block}.{kind}"] = tensor
            else:
                tensors[f"lm_heads.{head}.weight"] = tensor if whole_outputs else tensor[self.columns]
        return Checkpoint(config, renamed(tensors, {"": prefix}))


class MlpSpeculator:
    method = "mlp_speculator"

    def __init__(self, target, seed=0, stages=3, inner=0, tied=False, scale_input=False):
        self.target, self.stages, self.tied, self.scale_input = target, stages, tied, scale_input
        self.inner, self.width = inner, inner or target.hidden
        self.columns = torch.arange(target.vocab)
        self.weights = Weights(seed)
        for stage in range(stages):
            self.weights.add_linear(f"emb.{stage}", target.vocab, self.width)
            self.weights.add_linear(f"proj.{stage}", self.width, self.width if stage else target.hidden)
            self.weights.add_norm(f"ln.{stage}", self.width)
            self.weights[f"ln.{stage}.bias"] = 0.3 * self.weights.random(self.width)
            self.weights.add_linear(f"head.{stage}", target.vocab, self.width)
        for name in self.weights:
            self.weights[name] = self.weights[self.original_of(name)]

    def original_of(self, name):
        module, stage, kind = name.split(".")
        return f"{module}.{min(int(stage), 1 if module == 'proj' else 0)}.{kind}" if self.tied else name

    def logits(self, tokens, chain):
        alpha = 0.5 ** (0.5 / self.stages)
        beta = math.sqrt((1 - alpha**2) * self.width / 2)
        state = self.target.states(tokens[:-1])[-1][-1]
        if self.scale_input:
            state = rms(state, 1e-6) / math.sqrt(2)
        rows = []
        for stage, token in enumerate([tokens[-1], *chain[:-1]]):
            embedded = self.weights[f"emb.{stage}.weight"][token]
            state = self.weights.linear(f"proj.{stage}", state) + beta / alpha * embedded
            state = F.gelu(self.weights.norm(f"ln.{stage}", state, 1e-6) + self.weights[f"ln.{stage}.bias"])
            rows.append(self.weights.linear(f"head.{stage}", state))
        return torch.stack(rows)

    def authors(self, prefix="speculator.", duplicates=True, file="model.safetensors"):
        config = {
            "model_type": "mlp_speculator",
            "vocab_size": self.target.vocab,
            "emb_dim": self.target.hidden,
            "inner_dim": self.inner,
            "n_predict": self.stages,
            "tie_weights": self.tied,
            "scale_input": self.scale_input,
        }
        tensors = {name: t for name, t in self.weights.items() if duplicates or name == self.original_of(name)}
        return Checkpoint(config, renamed(tensors, {"": prefix}), file)


class EagleBase:
    """The decoder layers and the drafting loop of all EAGLE versions. `decoder` overrides the layers' config."""

    def __init__(self, target, seed, decoder):
        self.target = target
        self.weights = Weights(seed)
        self.decoder = {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_act": "silu",
            "hidden_size": target.hidden,
            "intermediate_size": 88,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "num_hidden_layers": 1,
            "max_position_embeddings": 2048,
            "rms_norm_eps": 1e-5,
            "vocab_size": target.vocab,
        } | decoder
        self.hidden = self.decoder["hidden_size"]
        self.heads = self.decoder["num_attention_heads"]
        self.kv_heads = self.decoder.get("num_key_value_heads", self.heads)
        self.head_dim = self.decoder.get("head_dim", self.hidden // self.heads)
        rope = {key: copy.deepcopy(value) for key, value in self.decoder.items() if key.startswith("rope_")}
        self.rope = LlamaRotaryEmbedding(LlamaConfig(head_dim=self.head_dim, **rope))

    def add_layers(self, first_inputs, qkv_bias):
        """The first layer's input norm is left to the caller."""
        inner = self.decoder["intermediate_size"]
        for index in range(self.decoder["num_hidden_layers"]):
            layer, inputs = f"layers.{index}", self.hidden if index else first_inputs
            for part, heads in (("q", self.heads), ("k", self.kv_heads), ("v", self.kv_heads)):
                self.weights.add_linear(f"{layer}.self_attn.{part}_proj", heads * self.head_dim, inputs, qkv_bias)
                if self.decoder["model_type"] == "qwen3" and part != "v":
                    self.weights.add_norm(f"{layer}.self_attn.{part}_norm", self.head_dim)
            self.weights.add_linear(f"{layer}.self_attn.o_proj", self.hidden, self.heads * self.head_dim)
            self.weights.add_linear(f"{layer}.mlp.gate_proj", inner, self.hidden)
            self.weights.add_linear(f"{layer}.mlp.up_proj", inner, self.hidden)
            self.weights.add_linear(f"{layer}.mlp.down_proj", self.hidden, inner)
            self.weights.add_norm(f"{layer}.post_attention_layernorm", self.hidden)
            if index:
                self.weights.add_norm(f"{layer}.input_layernorm", self.hidden)

    def add_embedding(self, kind):
        """The kind is "own", "copy" for the target's, or None for no tensor."""
        if kind == "own":
            self.weights.add_linear("embed_tokens", self.target.vocab, self.hidden)
        elif kind == "copy":
            self.weights["embed_tokens.weight"] = self.target.embedding

    def norm(self, module, x):
        return self.weights.norm(module, x, self.decoder["rms_norm_eps"])

    def rotate(self, x):
        cosines, sines = self.rope(x, torch.arange(x.shape[1])[None])
        return x * cosines + rotate_half(x) * sines

    def attend(self, module, x, window):
        def project(part):
            heads = self.weights.linear(f"{module}.{part}_proj", x).unflatten(-1, (-1, self.head_dim))
            return self.norm(f"{module}.{part}_norm", heads.transpose(0, 1))

        queries, keys = self.rotate(project("q")), self.rotate(project("k"))
        seen = torch.ones(len(x), len(x), dtype=torch.bool).tril().triu(1 - (window or len(x)))
        attended = F.scaled_dot_product_attention(queries, keys, project("v"), seen, enable_gqa=True)
        return self.weights.linear(f"{module}.o_proj", attended.transpose(0, 1).flatten(1))

    def decode(self, residual, first_input):
        for index in range(self.decoder["num_hidden_layers"]):
            layer = f"layers.{index}"
            x = self.norm(f"{layer}.input_layernorm", residual) if index else first_input
            slides = "layer_types" in self.decoder and self.decoder["layer_types"][index] == "sliding_attention"
            residual = residual + self.attend(f"{layer}.self_attn", x, slides and self.decoder["sliding_window"])
            x = self.norm(f"{layer}.post_attention_layernorm", residual)
            x = F.silu(self.weights.linear(f"{layer}.mlp.gate_proj", x)) * self.weights.linear(
                f"{layer}.mlp.up_proj", x
            )
            residual = residual + self.weights.linear(f"{layer}.mlp.down_proj", x)
        return residual

    def logits(self, tokens, chain, skipped=0):
        """Row t pairs token t + 1 with feature t. The head never sees its first `skipped` rows."""
        table = self.weights.get("embed_tokens.weight", self.target.embedding)
        features = self.features(self.target.states(tokens[:-1]))[skipped:]
        rows = []
        for depth in range(len(chain)):
            logits, feature = self.last_row(table[(tokens + chain[:depth])[skipped + 1 :]], features)
            features = torch.cat([features, feature[None]])
            rows.append(logits)
        return torch.stack(rows)


class Eagle(EagleBase):
    """EAGLE-1 and 2. `layernorms` adds the three norms that the speculators layout may have."""

    method = "eagle"

    def __init__(
        self, target, seed=0, fc_bias=False, qkv_bias=False, embedding=None, layernorms=False, reduced=None, **decoder
    ):
        super().__init__(target, seed, decoder)
        self.fc_bias, self.qkv_bias, self.layernorms = fc_bias, qkv_bias, layernorms
        self.columns = self.weights.some_tokens(reduced, target.vocab) if reduced else torch.arange(target.vocab)
        self.weights.add_linear("fc", self.hidden, 2 * self.hidden, fc_bias)
        self.add_layers(self.hidden, qkv_bias)
        self.add_embedding(embedding)
        for module in ("embedding_layernorm", "layers.0.input_layernorm", "pre_lm_head_layernorm") * layernorms:
            self.weights.add_norm(module, self.hidden)

    def features(self, states):
        return states[-1]

    def last_row(self, embedded, features):
        fused = self.weights.linear("fc", torch.cat([self.norm("embedding_layernorm", embedded), features], -1))
        output = self.decode(fused, self.norm("layers.0.input_layernorm", fused))[-1]
        output = self.norm("pre_lm_head_layernorm", output)
        return self.target.head[self.columns] @ output, output

    def authors(self, file="pytorch_model.bin"):
        config = (
            self.decoder | ({} if self.fc_bias else {"bias": False}) | ({"qkv_bias": True} if self.qkv_bias else {})
        )
        return Checkpoint(config, dict(self.weights), file)

    def vllm(self, prefix="", whole_output=True, placeholder_norms=False):
        config = {"model_type": "eagle", "model": self.decoder, "eagle_fc_bias": self.fc_bias}
        tensors = dict(self.weights)
        if placeholder_norms:
            tensors |= dict.fromkeys(["layers.0.input_layernorm.weight", "norm.weight"], torch.ones(self.hidden))
        tensors = renamed(tensors, {"fc.": "fc.", "": prefix})
        tensors["lm_head.weight"] = self.target.head if whole_output else self.target.head[self.columns]
        if len(self.columns) < self.target.vocab:
            config["truncated_vocab_size"] = len(self.columns)
            tensors["token_map"] = self.columns
        return Checkpoint(config, tensors)

    def speculators(self):
        config = {
            "speculators_model_type": "eagle",
            "architectures": ["EagleSpeculator"],
            "transformer_layer_config": self.decoder,
            "layernorms": self.layernorms,
            "fusion_bias": self.fc_bias,
        }
        return Checkpoint(config, renamed(self.weights, {"fc.": "fusion_fc.", "layers.0.": "transformer."}))


class Eagle3(EagleBase):
    """`flags` names the config's switches that are on. With no `taps` at all, the head reads the final state."""

    method = "eagle3"

    def __init__(self, target, seed=0, reduced=None, taps=None, flags=(), embedding=None, **decoder):
        super().__init__(target, seed, decoder)
        self.flags = flags
        self.taps = [2, target.layers // 2, target.layers - 3] if taps is None else taps
        self.columns = self.weights.some_tokens(reduced or target.vocab, target.vocab).sort().values
        self.settings = {"draft_vocab_size": len(self.columns)} | dict.fromkeys(flags, True)
        if taps:
            self.settings["eagle_aux_hidden_state_layer_ids"] = taps
        if self.hidden != target.hidden:
            self.settings["target_hidden_size"] = target.hidden
        if self.taps:
            self.weights.add_linear("fc", self.hidden, len(self.taps) * target.hidden)
        else:
            self.settings["eagle_config"] = {"use_aux_hidden_state": False}
        if "norm_before_fc" in flags:
            self.weights.add_norm("input_norm", len(self.taps) * target.hidden)
        for index in range(len(self.taps) if "fc_norm" in flags else 0):
            self.weights.add_norm(f"fc_norm.{index}", target.hidden)
        self.add_layers(2 * self.hidden, qkv_bias=False)
        self.add_embedding(embedding)
        for module in ("layers.0.input_layernorm", "layers.0.hidden_norm", "norm"):
            self.weights.add_norm(module, self.hidden)
        self.weights.add_linear("lm_head", len(self.columns), self.hidden)
        if reduced:
            self.weights["d2t"] = self.columns - torch.arange(reduced)
            self.weights["t2d"] = torch.isin(torch.arange(target.vocab), self.columns)

    def features(self, states):
        if not self.taps:
            return states[-1]
        sources = [self.norm(f"fc_norm.{index}", states[tap]) for index, tap in enumerate(self.taps)]
        return self.weights.linear("fc", self.norm("input_norm", torch.cat(sources, -1)))

    def last_row(self, embedded, features):
        normalized = self.norm("layers.0.hidden_norm", features)
        pair = torch.cat([self.norm("layers.0.input_layernorm", embedded), normalized], -1)
        output = self.decode(normalized if "norm_before_residual" in self.flags else features, pair)[-1]
        final = self.norm("norm", output)
        return self.weights.linear("lm_head", final), final if "norm_output" in self.flags else output

    def authors(self, file="pytorch_model.bin"):
        return Checkpoint(self.decoder | self.settings, renamed(self.weights, {"layers.0.": "midlayer."}), file)

    def speculators(self):
        config = {
            "speculators_model_type": "eagle3",
            "architectures": ["Eagle3Speculator"],
            "transformer_layer_config": self.decoder,
            "target_hidden_size": None,
        }
        return Checkpoint(config | self.settings, dict(self.weights))


def random_head(method, target_folder, folder, seed=0):
    """Saves a head for any target in its authors' layout, and returns `folder`. Medusa and MLP heads guess 3 tokens."""
    target = Target(target_folder)
    if method == "eagle3":
        taps = [0, target.layers // 2, target.layers - 1]
        return Eagle3(target, seed, reduced=target.vocab * 3 // 4, taps=taps).authors().save(folder)
    kind = {"medusa": Medusa, "mlp_speculator": MlpSpeculator, "eagle": Eagle}[method]
    return kind(target, seed).authors().save(folder)
