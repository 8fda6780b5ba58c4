"""What a trainer needs of the model, so that the engine can be freed before training."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from outrider import _core


@dataclass(frozen=True)
class Target:
    embedding: Tensor  # The model's own, which is what a draft borrows even under an adapter.
    head: Tensor  # With the adapter, but without the tokens that it adds, which no draft can guess.
    layers: int
    context: int
    logit_cap: float = 0  # Zero is none.
    is_served_on_gpu: bool = False

    @classmethod
    def read(cls, model: _core.Model, adapted: _core.Model, logit_cap: float) -> "Target":
        def matrix(values: bytearray) -> Tensor:
            rows = torch.frombuffer(values, dtype=torch.float32).view(-1, model.hidden_size)
            return rows[: model.vocab_size]

        embedding, head = matrix(model.read_embedding()), matrix(adapted.read_head())
        return cls(embedding, head, model.layers, model.max_model_len, logit_cap, not _core.uses_host_memory(model))

    def to(self, device: torch.device) -> "Target":
        return replace(self, embedding=self.embedding.to(device), head=self.head.to(device))

    @property
    def vocab_size(self) -> int:
        return self.head.shape[0]

    @property
    def hidden(self) -> int:
        return self.head.shape[1]

    @property
    def device(self) -> torch.device:
        return self.head.device

    def logits(self, states: Tensor, tokens: Tensor) -> Tensor:
        """As the model samples from them. A head has no cap of its own, so it must learn this one."""
        rows = self.head[tokens]
        mean = rows.mean(0)  # Its part is large, and would take the precision of a product in bfloat16.
        products = (states @ (rows - mean).T).float() + (states * mean).sum(1, keepdim=True)
        return self.logit_cap * (products / self.logit_cap).tanh() if self.logit_cap else products

    def known(self, tokens: Tensor) -> Tensor:
        """The engine's drafts read an adapter's added tokens as token 0."""
        return tokens * (tokens < self.vocab_size)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embedding[self.known(tokens)]
