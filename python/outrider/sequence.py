"""Where earlier releases of vLLM kept these classes."""

from outrider.logprobs import Logprob, PromptLogprobs, SampleLogprobs
from outrider.outputs import RequestMetrics

__all__ = ["Logprob", "PromptLogprobs", "RequestMetrics", "SampleLogprobs"]
