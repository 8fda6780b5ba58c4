"""Outrider runs large language models, through the classes that vLLM's users know."""

from outrider._core import version as __version__
from outrider.engine.arg_utils import AsyncEngineArgs, EngineArgs
from outrider.engine.async_llm_engine import AsyncLLM, AsyncLLMEngine
from outrider.engine.llm_engine import LLMEngine
from outrider.entrypoints.llm import LLM
from outrider.inputs import PromptType, TextPrompt, TokensPrompt
from outrider.outputs import CompletionOutput, RequestMetrics, RequestOutput
from outrider.sampling_params import SamplingParams

__all__ = [
    "LLM",
    "AsyncEngineArgs",
    "AsyncLLM",
    "AsyncLLMEngine",
    "CompletionOutput",
    "EngineArgs",
    "LLMEngine",
    "PromptType",
    "RequestMetrics",
    "RequestOutput",
    "SamplingParams",
    "TextPrompt",
    "TokensPrompt",
    "__version__",
]
