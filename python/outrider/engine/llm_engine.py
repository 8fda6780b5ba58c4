import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from outrider import _core
from outrider._errors import uninterrupted
from outrider.engine.arg_utils import EngineArgs
from outrider.engine.exchange import Exchange
from outrider.engine.session import ModelConfig, Session, prepare
from outrider.inputs import PromptType
from outrider.lora.request import LoRARequest
from outrider.outputs import RequestOutput
from outrider.sampling_params import SamplingParams
from outrider.tokenizer import Tokenizer
from outrider.v1.metrics.reader import Metric, read_metrics

Weights = str | os.PathLike[str] | Mapping[str, Any] | Iterable[tuple[str, Any]]


class LLMEngine:
    """Takes requests one by one, for one thread. It works on them whether or not `step` is being called."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._exchange = Exchange(session.model)
        self._outputs: list[RequestOutput] = []  # They outlast an interrupted step.

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs, usage_context: Any = None) -> "LLMEngine":
        return cls(Session(engine_args.given()))

    @property
    def model_config(self) -> ModelConfig:
        return self._session.config

    def add_request(
        self,
        request_id: str,
        prompt: PromptType,
        params: SamplingParams,
        arrival_time: float | None = None,
        lora_request: LoRARequest | None = None,
        priority: int = 0,
    ) -> str:
        job = prepare(self._session.model_for(lora_request), prompt, params, lora_request, priority)
        return self._exchange.submit(request_id, job, params.output_kind, arrival_time).request_id

    def abort_request(self, request_ids: str | Iterable[str]) -> None:
        for request_id in [request_ids] if isinstance(request_ids, str) else request_ids:
            if reply := self._exchange.find(request_id):
                self._exchange.drop(reply)

    def step(self) -> list[RequestOutput]:
        """Waits until some request has gone on, and returns all that have."""
        while self._exchange and not self._outputs:
            self._exchange.wait()
            with uninterrupted():
                self._outputs += [reply.take() for reply in self._exchange.receive()]
        outputs, self._outputs = self._outputs, []
        return outputs

    def has_unfinished_requests(self) -> bool:
        return self.get_num_unfinished_requests() > 0

    def get_num_unfinished_requests(self) -> int:
        return len(self._exchange) + sum(output.finished for output in self._outputs)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.get_tokenizer()

    def get_model_config(self) -> ModelConfig:
        return self._session.config

    def get_tokenizer(self, lora_request: LoRARequest | None = None) -> Tokenizer:
        return Tokenizer(self._session.model_for(lora_request))

    def get_metrics(self) -> list[Metric]:
        return read_metrics(self._session.model.stats(), self._session.config.model)

    def reset_prefix_cache(self) -> bool:
        self._session.model.reset_prefix_cache()
        return True

    def sleep(self, level: int = 1) -> None:
        self._session.model.sleep()

    def wake_up(self, tags: Sequence[str] | None = None) -> None:
        self._session.model.wake_up()

    def is_sleeping(self) -> bool:
        return self._session.model.is_sleeping()

    def update_weights(self, weights: Weights) -> None:
        if isinstance(weights, str | os.PathLike):
            return self._session.model.update_weights(os.fspath(weights))
        # Every rank reads its shard from a file, which stays open for waking up.
        with tempfile.TemporaryDirectory(prefix="outrider-weights-") as folder:
            _core.save_tensors(f"{folder}/model.safetensors", dict(weights))
            return self._session.model.update_weights(folder)

    def add_lora(self, lora_request: LoRARequest) -> bool:
        self._session.model_for(lora_request)
        return True

    def remove_lora(self, lora_id: int) -> bool:
        return self._session.remove_adapter(lora_id)

    def list_loras(self) -> set[int]:
        return set(self._session.adapters)
