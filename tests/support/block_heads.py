"""Random block drafts, which the speculators library computes, trains and saves. Their interface is heads.py's."""

import importlib
import json
import sys
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load_file
from support.heads import Checkpoint
from transformers import Qwen3Config

# Its models take only the name of a type from this module, whose requirements are not installed.
sys.modules["speculators.train.data"] = mock.Mock(BatchType=dict)
models = importlib.import_module("speculators.models")

DROPPED = -1e30
resolve_loss = importlib.import_module("speculators.losses").resolve_loss_config
LOSSES = {"loss_config": resolve_loss("ce", "eager"), "tv_loss_fn": resolve_loss("tv", "eager")["tv"][0]}


class Speculator:
    """`design` has the speculator's settings, and `decoder` those of its layers."""

    def __init__(self, target, seed=0, reduced=None, taps=None, decoder=None, **design):
        self.target = target
        self.taps = taps or [1, target.layers // 2, target.layers - 1]
        sizes = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 20}
        sizes |= {"vocab_size": target.vocab, "hidden_size": target.hidden, "intermediate_size": 88}
        layers = Qwen3Config(**sizes | (decoder or {}), attn_implementation="eager")
        torch.manual_seed(seed)
        self.columns = torch.randperm(target.vocab)[:reduced].sort().values
        settings = {"draft_vocab_size": len(self.columns), "mask_token_id": 258, self.taps_key: self.taps}
        self.model = self.kind(
            self.kind.config_class(transformer_layer_config=layers, **self.usual | settings | design)
        )
        self.config = self.model.config
        with torch.no_grad():
            for name, weight in self.model.named_parameters():
                is_gain = name.endswith("norm.weight")
                weight.normal_(is_gain, 0.3 if weight.dim() != 2 else weight.shape[1] ** -0.5)
            self.model.embed_tokens.weight.copy_(target.embedding)
            self.model.lm_head.weight.copy_(target.head[self.columns])
            self.model.verifier_lm_head.weight.copy_(target.head[self.columns])
        self.model.verifier_norm = torch.nn.Identity()  # The target's final states have been through its own.
        if reduced:
            self.model.load_vocab_mappings(
                torch.isin(torch.arange(target.vocab), self.columns), self.columns - torch.arange(reduced)
            )

    def batch(self, tokens, first, end):
        """As the library's trainer gives it, with a loss on the positions from `first` to `end`."""
        states = self.target.states(tokens)
        positions = torch.arange(len(tokens))
        return {
            "hidden_states": torch.cat([states[tap] for tap in self.taps], dim=-1)[None],
            "input_ids": torch.tensor([tokens]),
            "loss_mask": ((positions >= first) & (positions < end)).float()[None],
            "verifier_last_hidden_states": states[-1][None],
            "document_ids": torch.zeros(1, len(tokens), dtype=torch.long),
        }

    def judged(self, batch, **options):
        """What the library's forward pass gives its loss."""
        with mock.patch(f"{self.kind.__module__}.compute_metrics", return_value=(None, None)) as loss, torch.no_grad():
            self.model(**batch, **options)
        return loss.call_args

    def trained(self):
        return [weight for weight in self.model.parameters() if weight.requires_grad]

    def save(self, folder):
        self.model.save_pretrained(folder)
        return Path(folder)

    def tensors(self, folder):
        return load_file(self.save(folder) / "model.safetensors")

    def decoder(self):
        return json.loads(self.config.transformer_layer_config.to_json_string())


class DFlash(Speculator):
    method = "dflash"
    kind = models.DFlashDraftModel
    taps_key = "aux_hidden_state_layer_ids"
    usual = {"block_size": 4}

    @property
    def first_guess(self):
        return 0 if self.config.sample_from_anchor else 1

    def block(self, tokens, chain):
        padded = (tokens + chain + [0] * self.config.block_size)[: len(tokens) + self.config.block_size]
        return self.batch(padded, len(tokens) - 1, len(tokens))

    def logits(self, tokens, chain):
        return self.judged(self.block(tokens, chain), max_anchors=1).args[0][0, self.first_guess :][: len(chain)]

    def loss(self, tokens, prompt_size):
        return self.model(
            **self.batch(tokens, prompt_size, len(tokens)), max_anchors=len(tokens) - prompt_size, **LOSSES
        )[1]

    def authors(self, folder):
        own = {"target_layer_ids": [tap - 1 for tap in self.taps], "mask_token_id": self.config.mask_token_id}
        own |= {key: value for key, value in self.config.to_dict().items() if key.startswith(("conv_", "selector_"))}
        config = {"architectures": [self.kind.__name__], "block_size": self.config.block_size, "dflash_config": own}
        return Checkpoint(self.decoder() | config, self.tensors(folder)).save(folder)


class DFlash2(DFlash):
    kind = models.DFlash2DraftModel
    usual = {"block_size": 4, "conv_group_size": 8, "selector_rank": 12, "selector_top_k": 130}

    @torch.no_grad()
    def logits(self, tokens, chain):
        states, unary, *_ = self.model._backbone_forward(**self.block(tokens, chain), max_anchors=1)
        rows = slice(self.first_guess, self.first_guess + len(chain))
        previous = torch.tensor([tokens[-1], *chain[:-1]])
        candidates, scores = self.model.candidate_selector.select(unary[0, rows], states[0, rows], previous)
        return torch.full_like(unary[0, rows], DROPPED).scatter(1, candidates, scores)


class DSpark(DFlash):
    method = "dspark"
    kind = models.DSparkDraftModel
    usual = {"block_size": 3, "markov_rank": 12}

    def confidence_logits(self, tokens, chain):
        return self.judged(self.block(tokens, chain), max_anchors=1).args[2][0, self.first_guess :][: len(chain)]

    def authors(self, folder):
        """They keep copies of the model's embedding and head."""
        own = {key: value for key, value in self.config.to_dict().items() if "markov" in key or "confidence" in key}
        own |= {key: getattr(self.config, key) for key in ("block_size", "mask_token_id", "draft_vocab_size")}
        own |= {"architectures": ["Qwen3DSparkModel"], "target_layer_ids": [tap - 1 for tap in self.taps]}
        copies = {f"{name}.weight": getattr(self.model, name).weight.data for name in ("embed_tokens", "lm_head")}
        return Checkpoint(self.decoder() | own, self.tensors(folder) | copies).save(folder)


class ParallelEagle(Speculator):
    method = "eagle3"
    kind = models.PEagleDraftModel
    taps_key = "eagle_aux_hidden_state_layer_ids"
    usual = {}

    def batch(self, tokens, first, end):
        """A row pairs a token with the states before it."""
        whole = super().batch(tokens, first, end)
        return {name: rows[:, :-1] if name == "hidden_states" else rows[:, 1:] for name, rows in whole.items()}

    def logits(self, tokens, chain):
        rows, masks = len(tokens) - 1, len(chain) - 1
        anchors = torch.cat([torch.arange(rows), torch.full([masks], rows - 1)])
        depths = torch.cat([torch.zeros(rows, dtype=torch.long), torch.arange(1, masks + 1)])
        with mock.patch(f"{self.kind.__module__}.generate_cod_sample_indices", return_value=(anchors, depths)):
            return self.judged(self.batch(tokens + chain, 0, 0)).kwargs["logits"][0, rows - 1 :]

    def loss(self, tokens, prompt_size):
        return self.model(**self.batch(tokens, prompt_size, len(tokens)), num_depths=3, down_sample_ratio=1, **LOSSES)[
            1
        ]

    def authors(self, folder):
        own = {
            "draft_vocab_size": len(self.columns),
            "ptd_token_id": self.config.mask_token_id,
            self.taps_key: self.taps,
        }
        tensors = self.tensors(folder)
        tensors["mask_hidden"] = tensors["mask_hidden"][0]
        return Checkpoint(self.decoder() | own, tensors).save(folder)
