"""Outrider runs large language models, through the classes that vLLM's users know."""

from outrider._core import version as __version__
from outrider.engine.arg_utils import AsyncEngineArgs, EngineArgs
from outrider.engine.async_llm_engine import AsyncLLM, AsyncLLMEngine
from outrider.engine.llm_engine import LLMEngine
from outrider.entrypoints.llm import LLM
from outrider.inputs import PromptType, TextPrompt, TokensPrompt
from outrider.outputs import (
    ClassificationOutput,
    ClassificationRequestOutput,
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    PoolingOutput,
    PoolingRequestOutput,
    RequestMetrics,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from outrider.pooling_params import PoolingParams
from outrider.sampling_params import SamplingParams

__all__ = [
    "LLM",
    "AsyncEngineArgs",
    "AsyncLLM",
    "AsyncLLMEngine",
    "ClassificationOutput",
    "ClassificationRequestOutput",
    "CompletionOutput",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "EngineArgs",
    "LLMEngine",
    "PoolingOutput",
    "PoolingParams",
    "PoolingRequestOutput",
    "PromptType",
    "RequestMetrics",
    "RequestOutput",
    "SamplingParams",
    "ScoringOutput",
    "ScoringRequestOutput",
    "TextPrompt",
    "TokensPrompt",
    "__version__",
]
