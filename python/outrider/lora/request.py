import os
from dataclasses import InitVar, dataclass, field


@dataclass(unsafe_hash=True)
class LoRARequest:
    """An adapter, by its folder or Hub id. It is read when a request first names it."""

    lora_name: str
    lora_int_id: int = field(compare=False)
    lora_path: str = field(default="", compare=False)
    base_model_name: str | None = field(default=None, compare=False)
    load_inplace: bool = field(default=False, compare=False)
    """Reads the files again for each call."""
    speculative_model: str | None = field(default=None, compare=False)
    """A draft model or head of the adapter's own."""
    draft_lora_path: str | None = field(default=None, compare=False)
    """An adapter for the draft model that its requests use."""
    lora_local_path: InitVar[str | None] = None

    def __post_init__(self, lora_local_path: str | None) -> None:
        path = self.lora_path or lora_local_path
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"lora_path must be a folder or a Hub id, not {path!r}")
        self.lora_path = os.fspath(path)
        if not isinstance(self.lora_name, str):
            raise TypeError(f"lora_name must be a string, not {self.lora_name!r}")
        if not hasattr(self.lora_int_id, "__index__") or self.lora_int_id < 1:
            raise ValueError(f"lora_int_id must be a positive integer, not {self.lora_int_id!r}")

    @property
    def name(self) -> str:
        return self.lora_name

    @property
    def adapter_id(self) -> int:
        return self.lora_int_id

    @property
    def path(self) -> str:
        return self.lora_path
