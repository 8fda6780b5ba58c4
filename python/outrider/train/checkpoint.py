"""A head as it is published: a config and named tensors."""

import json
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from outrider import _core


@dataclass
class Checkpoint:
    config: dict[str, Any]
    tensors: dict[str, Tensor]
    name: str = "the new head"

    @classmethod
    def read(cls, folder: Path, name: str) -> "Checkpoint":
        tensors: dict[str, Tensor] = {}
        try:
            config = dict(json.loads(_core.read_text_file(folder / "config.json")))
            for file in sorted(folder.glob("*.safetensors")):
                tensors |= load_file(file)
            for file in [] if tensors else sorted(folder.glob("pytorch_model*.bin")):
                tensors |= torch.load(file, map_location="cpu", weights_only=True)
        except (OSError, ValueError, TypeError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
            raise ValueError(f"--init cannot read {name}: {error}") from None
        return cls(config, tensors, name)

    def write(self, folder: Path, dtype: torch.dtype) -> None:
        stored = {
            name: tensor.detach()
            .to("cpu", dtype if tensor.is_floating_point() else tensor.dtype, copy=True)
            .contiguous()
            for name, tensor in self.tensors.items()
        }
        (folder / "config.json").write_text(json.dumps(self.config, indent=2) + "\n")
        # The library would make a private file, and would not report a full disk as an OSError.
        (folder / "model.safetensors").write_bytes(save(stored, metadata={"format": "pt"}))

    def rename(self, change: Callable[[str], str]) -> None:
        self.tensors = {change(name): tensor for name, tensor in self.tensors.items()}

    def take(self, name: str, *shape: int) -> Tensor:
        """Removes a tensor. A size of -1 allows any."""
        if name not in self.tensors:
            self.refuse(f"it has no tensor {name}")
        tensor = self.tensors.pop(name)
        if tensor.dim() != len(shape) or any(size not in (-1, tensor.shape[i]) for i, size in enumerate(shape)):
            self.refuse(f"its {name} is {list(tensor.shape)}, not {list(shape)}")
        return tensor.float() if tensor.is_floating_point() else tensor.long()

    def take_optional(self, name: str, *shape: int) -> Tensor | None:
        return self.take(name, *shape) if name in self.tensors else None

    def check_all_taken(self) -> None:
        if self.tensors:
            self.refuse(f"the trainer has no place for its {min(self.tensors)}")

    def refuse(self, cause: str) -> NoReturn:
        raise ValueError(
            f"--init cannot start from {self.name}: {cause}. Name a head of this --method and model, or omit --init"
        )
