from collections.abc import AsyncGenerator, Iterable
from typing import TYPE_CHECKING, Any

from outrider.engine.arg_utils import AsyncEngineArgs as AsyncEngineArgs
from outrider.engine.arg_utils import EngineArgs
from outrider.engine.exchange import Exchange
from outrider.engine.reply import Job, Reply
from outrider.engine.session import ModelConfig, Session, prepare
from outrider.inputs import PromptType
from outrider.lora.request import LoRARequest
from outrider.outputs import RequestOutput
from outrider.sampling_params import SamplingParams
from outrider.tokenizer import Tokenizer

if TYPE_CHECKING:  # It is slow to import, and whoever awaits has done so already.
    import asyncio

# Shorter prompts are tokenized sooner than another thread could be woken.
_LONG_PROMPT = 4096


class AsyncLLM:
    """Streams replies to the tasks of one event loop at a time."""

    def __init__(self, session: Session) -> None:
        self._session: Session | None = session
        self._exchange: Exchange | None = Exchange(session.model)
        self._news: dict[Reply, asyncio.Event] = {}
        self._preparing: dict[object, str] = {}  # The ids of requests that the engine does not have yet.

    @classmethod
    def from_engine_args(
        cls, engine_args: EngineArgs, start_engine_loop: bool = True, usage_context: Any = None
    ) -> "AsyncLLM":
        return cls(Session(engine_args.given()))

    async def generate(
        self,
        prompt: PromptType,
        sampling_params: SamplingParams,
        request_id: str,
        lora_request: LoRARequest | None = None,
        priority: int = 0,
    ) -> AsyncGenerator[RequestOutput, None]:
        """A slow reader gets fewer, larger outputs. Cancelling or closing the generator aborts the request."""
        import asyncio

        ticket = object()
        self._preparing[ticket] = request_id
        try:
            job = await self._prepare(prompt, sampling_params, lora_request, priority)
        finally:
            is_wanted = self._preparing.pop(ticket, None) is not None
        exchange = self._running()[1]
        if not is_wanted:
            yield Reply(request_id, job, sampling_params.output_kind).take_aborted()
            return
        reply = exchange.submit(request_id, job, sampling_params.output_kind)
        loop = asyncio.get_running_loop()
        loop.add_reader(exchange.fileno(), self._receive, exchange)
        news = self._news[reply] = asyncio.Event()
        try:
            finished = False
            while not finished:
                await news.wait()
                news.clear()
                output = reply.take()
                finished = output.finished
                yield output
        finally:
            del self._news[reply]
            exchange.drop(reply)
            if not self._news:
                loop.remove_reader(exchange.fileno())

    async def abort(self, request_id: str | Iterable[str]) -> None:
        """The generator ends with an output whose `finish_reason` is "abort"."""
        ids = {request_id} if isinstance(request_id, str) else set(request_id)
        exchange = self._running()[1]
        self._preparing = {ticket: one for ticket, one in self._preparing.items() if one not in ids}
        for reply in filter(None, map(exchange.find, ids)):
            exchange.abort(reply)

    def shutdown(self) -> None:
        """Aborts every request. The model is freed once their generators have ended."""
        if self._exchange is not None:
            for reply in self._news:
                self._exchange.abort(reply)
        self._session = self._exchange = None

    shutdown_background_loop = shutdown

    @property
    def is_stopped(self) -> bool:
        return self._session is None

    @property
    def is_running(self) -> bool:
        return not self.is_stopped

    @property
    def errored(self) -> bool:
        return self._session is None or not self._session.model.healthy()

    @property
    def model_config(self) -> ModelConfig:
        return self._running()[0].config

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._running()[0].model)

    async def get_model_config(self) -> ModelConfig:
        return self.model_config

    async def get_tokenizer(self, lora_request: LoRARequest | None = None) -> Tokenizer:
        import asyncio

        return Tokenizer(await asyncio.to_thread(self._running()[0].model_for, lora_request))

    async def add_lora(self, lora_request: LoRARequest) -> bool:
        await self.get_tokenizer(lora_request)
        return True

    async def remove_lora(self, lora_id: int) -> bool:
        return self._running()[0].remove_adapter(lora_id)

    async def list_loras(self) -> set[int]:
        return set(self._running()[0].adapters)

    async def reset_prefix_cache(self) -> bool:
        self._running()[0].model.reset_prefix_cache()
        return True

    async def check_health(self) -> None:
        if not self._running()[0].model.healthy():
            raise RuntimeError("the engine has stopped making progress")

    def _running(self) -> tuple[Session, Exchange]:
        if self._session is None or self._exchange is None:
            raise RuntimeError("the engine has been shut down")
        return self._session, self._exchange

    async def _prepare(
        self, prompt: PromptType, params: SamplingParams, lora: LoRARequest | None, priority: int
    ) -> Job:
        """Whatever may take long happens off the loop."""
        import asyncio

        session = self._running()[0]

        def work() -> Job:
            return prepare(session.model_for(lora), prompt, params, lora, priority)

        has_form = getattr(params, "structured_outputs", None) or getattr(params, "guided_decoding", None)
        text = prompt.get("prompt") if isinstance(prompt, dict) else prompt
        is_long = isinstance(text, str) and len(text) > _LONG_PROMPT
        return await asyncio.to_thread(work) if lora or has_form or is_long else work()

    def _receive(self, exchange: Exchange) -> None:
        for reply in exchange.receive():
            self._news[reply].set()


AsyncLLMEngine = AsyncLLM
