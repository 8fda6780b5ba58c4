"""The classes of vLLM's that stand for JSON options."""

from typing import TypedDict


class PoolerConfig(TypedDict, total=False):
    pooling_type: str
    seq_pooling_type: str
    use_activation: bool
    dimensions: int
