import dataclasses
import functools
import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from outrider import _core
from outrider._errors import flags_as_keywords
from outrider._images import with_image_urls
from outrider.engine.arg_utils import EngineArgs
from outrider.engine.llm_engine import LLMEngine, Weights
from outrider.engine.reply import Job
from outrider.engine.session import EncodedChat, ModelConfig, Session, prepare
from outrider.entrypoints.batch import list_prompts, naming, one_each, run_jobs
from outrider.entrypoints.chat_replies import ChatReplies, text_of
from outrider.entrypoints.pooling import PoolingMethods
from outrider.inputs import PromptType
from outrider.lora.request import LoRARequest
from outrider.outputs import BeamSearchOutput, BeamSearchSequence, CompletionOutput, RequestOutput
from outrider.sampling_params import BeamSearchParams, SamplingParams, StructuredOutputsParams
from outrider.tokenizer import Conversation, Tokenizer, describe_conversation
from outrider.v1.metrics.reader import Metric

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from outrider.engine.keywords import Keywords

_LACKING = {"reward": "reward models"}


class LLM(PoolingMethods):
    """A model, loaded from a folder or the Hub. Several threads may use it at once."""

    def __init__(self, model: str | os.PathLike[str], **keywords: "Unpack[Keywords]") -> None:
        self._session = Session({"model": model, **keywords})
        self._request_ids = itertools.count()
        self.llm_engine = LLMEngine(self._session)

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> "LLM":
        keywords = engine_args.given()
        return cls(keywords.pop("model", None), **keywords)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            reason = f"Outrider does not support {_LACKING[name]}" if name in _LACKING else "see docs/python.md"
            raise AttributeError(f"LLM has no attribute {name!r}: {reason}")

    def __repr__(self) -> str:
        return f"LLM(model={self.model_config.model!r})"

    @property
    def model_config(self) -> ModelConfig:
        return self._session.config

    def generate(
        self,
        prompts: PromptType | Iterable[PromptType] | None = None,
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        prompt_token_ids: list[int] | list[list[int]] | None = None,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: LoRARequest | Sequence[LoRARequest | None] | None = None,
        priority: Sequence[int] | None = None,
        guided_options_request: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """One output for each prompt, in order. Without `sampling_params`, the model's own defaults apply."""
        if (prompts is None) == (prompt_token_ids is None):
            raise TypeError("give prompts, or else prompt_token_ids")
        listed = list_prompts(prompt_token_ids if prompts is None else prompts)
        if guided_options_request:
            sampling_params = _with_form(sampling_params or self.get_default_sampling_params(), guided_options_request)
        jobs = self._prepare_all(listed, lambda model, prompt: prompt, sampling_params, lora_request, priority)
        return self._run(jobs, use_tqdm)

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: LoRARequest | Sequence[LoRARequest | None] | None = None,
        chat_template: str | None = None,
        chat_template_content_format: str = "auto",
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Like `generate`, for one conversation or a list of them. Samples also get their parsed parts."""
        if not isinstance(messages, list | tuple):
            raise TypeError(f"messages must be a list of messages or of conversations, not {messages!r:.100}")
        settings = {
            "chat_template": chat_template,
            "content_format": chat_template_content_format,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "tools": tools,
            **(chat_template_kwargs or {}),
        }

        @functools.cache
        def replies_of(model: _core.Model) -> ChatReplies:
            return ChatReplies(model, self._session.named_parsers, chat_template, tools)

        def to_prompt(model: _core.Model, conversation: Conversation) -> EncodedChat:
            described = describe_conversation(
                with_image_urls(conversation, reads=True), tool_call_parser=replies_of(model).call_parser, **settings
            )
            with flags_as_keywords():
                return EncodedChat(*model.encode_chat(described, json.dumps(mm_processor_kwargs)))

        conversations: list[Any] = (
            list(messages) if not messages or isinstance(messages[0], list | tuple) else [messages]
        )
        jobs = self._prepare_all(conversations, to_prompt, sampling_params, lora_request, None)
        outputs = self._run(jobs, use_tqdm)
        for conversation, job, output in zip(conversations, jobs, outputs, strict=True):
            continued = text_of(conversation[-1]) if continue_final_message else ""
            for sample in output.outputs:
                replies_of(job.model).parse(sample, job, continued)
        return outputs

    def beam_search(
        self,
        prompts: PromptType | Iterable[PromptType],
        params: BeamSearchParams,
        lora_request: LoRARequest | Sequence[LoRARequest | None] | None = None,
        use_tqdm: bool = False,
        concurrency_limit: int | None = None,
    ) -> list[BeamSearchOutput]:
        """One output for each prompt, in order. `concurrency_limit` has no effect: the scheduler sees to that."""
        if not isinstance(params, BeamSearchParams):
            raise TypeError(f"params must be a BeamSearchParams, not {params!r:.100}")

        def as_sequence(prompt: list[int], beam: CompletionOutput) -> BeamSearchSequence:
            tokens = prompt + beam.token_ids
            text = self.get_tokenizer(beam.lora_request).decode(tokens, params.skip_special_tokens)
            scores = beam.logprobs or [], beam.cumulative_logprob or 0
            return BeamSearchSequence(tokens, text, *scores, beam.finish_reason, beam.stop_reason, beam.lora_request)

        return [
            BeamSearchOutput([as_sequence(output.prompt_token_ids, beam) for beam in output.outputs])
            for output in self.generate(prompts, params._as_sampling(), use_tqdm=use_tqdm, lora_request=lora_request)
        ]

    def get_tokenizer(self, lora_request: LoRARequest | None = None) -> Tokenizer:
        return self.llm_engine.get_tokenizer(lora_request)

    def get_default_sampling_params(self) -> SamplingParams:
        return self._session.default_params()

    def get_metrics(self) -> list[Metric]:
        return self.llm_engine.get_metrics()

    def reset_prefix_cache(self, reset_running_requests: bool = False) -> bool:
        return self.llm_engine.reset_prefix_cache()

    def sleep(self, level: int = 1) -> None:
        """Frees the weights and the cache, at any level. Requests then wait for `wake_up` or `update_weights`."""
        self.llm_engine.sleep(level)

    def wake_up(self, tags: Sequence[str] | None = None) -> None:
        """Loads everything again, whatever the tags."""
        self.llm_engine.wake_up(tags)

    def update_weights(self, weights: Weights) -> None:
        """Serves a folder's weights, or named tensors on the CPU. If they do not fit the model, the old ones stay."""
        self.llm_engine.update_weights(weights)

    def _prepare_all(
        self,
        items: list[Any],
        to_prompt: Callable[[_core.Model, Any], PromptType | EncodedChat],
        params: Any,
        lora_request: Any,
        priority: Any,
    ) -> list[Job]:
        all_params = one_each(
            "sampling_params", self.get_default_sampling_params() if params is None else params, items
        )
        loras = one_each("lora_request", lora_request, items)
        priorities = one_each("priority", 0 if priority is None else priority, items)
        models: dict[int, _core.Model] = {}
        jobs = []
        for index, item in enumerate(items):
            with naming(index):
                if id(lora := loras[index]) not in models:
                    models[id(lora)] = self._session.model_for(lora)
                model = models[id(lora)]
                jobs.append(prepare(model, to_prompt(model, item), all_params[index], lora, priorities[index]))
        return jobs

    def _run(self, jobs: list[Job], use_tqdm: bool | Callable[..., Any]) -> list[RequestOutput]:
        outputs = [reply.take() for reply in run_jobs(self._session.model, jobs, self._request_ids, use_tqdm)]
        for index, output in enumerate(outputs):
            for message in {sample.stop_reason for sample in output.outputs if sample.finish_reason == "error"}:
                warnings.warn(f"prompt {index} failed: {message}", RuntimeWarning, stacklevel=3)
        return outputs


def _with_form(params: Any, guided: Mapping[str, Any]) -> Any:
    """vLLM 0.6 took the form beside the parameters, under the server's names."""
    if isinstance(params, list | tuple):
        return [_with_form(one, guided) for one in params]
    form = {name.removeprefix("guided_").removeprefix("decoding_"): value for name, value in guided.items()}
    return dataclasses.replace(params, structured_outputs=StructuredOutputsParams.from_optional(**form))
