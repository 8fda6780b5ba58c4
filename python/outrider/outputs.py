from dataclasses import dataclass, field
from typing import Generic, TypeVar

from outrider.logprobs import Logprob as Logprob
from outrider.logprobs import PromptLogprobs, SampleLogprobs
from outrider.lora.request import LoRARequest


@dataclass
class FunctionCall:
    name: str
    arguments: str
    """A JSON object."""


@dataclass
class ToolCall:
    """In the OpenAI API's shape, so `dataclasses.asdict` makes of it what a later message needs."""

    id: str
    function: FunctionCall
    type: str = "function"


@dataclass
class CompletionOutput:
    """One of a request's `n` samples."""

    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None
    logprobs: SampleLogprobs | None
    finish_reason: str | None = None
    """stop, length, abort, repetition or error."""
    stop_reason: int | str | None = None
    """The stop string or token that matched, unless it is the model's own end token. After an error, its message."""
    lora_request: LoRARequest | None = None
    content: str | None = None
    """From `LLM.chat`, which also sets the next two: the text without reasoning and calls."""
    reasoning: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)

    def finished(self) -> bool:
        return self.finish_reason is not None


@dataclass
class RequestMetrics:
    """Times are on the scale of `time.time()`. That of scheduling is known once a sample has ended."""

    arrival_time: float
    last_token_time: float
    first_scheduled_time: float | None = None
    first_token_time: float | None = None
    time_in_queue: float | None = None
    finished_time: float | None = None


@dataclass
class RequestOutput:
    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: PromptLogprobs | None
    outputs: list[CompletionOutput]
    finished: bool
    metrics: RequestMetrics | None = None
    lora_request: LoRARequest | None = None
    num_cached_tokens: int | None = None


@dataclass
class BeamSearchSequence:
    tokens: list[int]
    """With the prompt's, as is the text."""
    text: str
    logprobs: SampleLogprobs
    cum_logprob: float
    finish_reason: str | None
    stop_reason: int | str | None
    lora_request: LoRARequest | None = None


@dataclass
class BeamSearchOutput:
    sequences: list[BeamSearchSequence]
    """From best to worst."""


@dataclass
class PoolingOutput:
    data: list[float] | list[list[float]]
    """For token_embed, a list for each token."""


@dataclass
class EmbeddingOutput:
    embedding: list[float]

    @property
    def hidden_size(self) -> int:
        return len(self.embedding)


@dataclass
class ClassificationOutput:
    probs: list[float]

    @property
    def num_classes(self) -> int:
        return len(self.probs)


@dataclass
class ScoringOutput:
    score: float


_Output = TypeVar("_Output")


@dataclass
class PoolingRequestOutput(Generic[_Output]):
    request_id: str
    outputs: _Output
    prompt_token_ids: list[int]
    num_cached_tokens: int
    finished: bool = True


class EmbeddingRequestOutput(PoolingRequestOutput[EmbeddingOutput]):
    pass


class ClassificationRequestOutput(PoolingRequestOutput[ClassificationOutput]):
    pass


class ScoringRequestOutput(PoolingRequestOutput[ScoringOutput]):
    pass
