"""Builds a request's outputs from what the engine sends."""

import copy
import time
from dataclasses import dataclass, replace

from outrider import _core
from outrider.logprobs import Logprob, PromptLogprobs, SampleLogprobs
from outrider.lora.request import LoRARequest
from outrider.outputs import CompletionOutput, RequestMetrics, RequestOutput
from outrider.sampling_params import RequestOutputKind, SamplingParams


@dataclass
class Job:
    """A request that the engine is known to accept."""

    model: _core.Model
    prepared: _core.Prepared
    text: str | None
    tokens: list[int]
    params: SamplingParams
    lora_request: LoRARequest | None


class Reply:
    """A request that the engine is working on."""

    def __init__(self, request_id: str, job: Job, kind: RequestOutputKind, arrival_time: float | None = None) -> None:
        self.request_id = request_id
        self.kind = kind
        self._job = job
        self._epoch = time.time() - time.monotonic()
        arrived = time.time() if arrival_time is None else arrival_time
        self._metrics = RequestMetrics(arrival_time=arrived, last_token_time=arrived)
        # Scripts change one SamplingParams between requests, so nothing is read from it later.
        params = job.params
        self._scores_prompt = params.prompt_logprobs is not None
        self._detokenizes = params.detokenize
        scores = params.logprobs is not None or bool(params.logprob_token_ids)
        self._samples = [
            CompletionOutput(
                index, "", [], 0.0 if scores else None, [] if scores else None, lora_request=job.lora_request
            )
            for index in range(params.n)
        ]
        self._changed: set[int] = set()
        self._unfinished = params.n
        self._prompt_logprobs: PromptLogprobs | None = None
        self._cached_tokens = 0
        self.pooled: list[float] = []

    @property
    def finished(self) -> bool:
        return self._unfinished == 0

    def add(self, letter: _core.Letter) -> None:
        sample = self._samples[letter.index]
        self._changed.add(sample.index)
        sample.text += letter.text
        sample.token_ids += letter.tokens
        if sample.logprobs is not None and sample.cumulative_logprob is not None:
            positions = letter.logprobs
            sample.logprobs += self._as_logprobs(positions)
            for entries in positions:
                sample.cumulative_logprob += entries[0][1]
        if sample.index == 0:
            self._cached_tokens = letter.cached_tokens
            if self._scores_prompt and self._prompt_logprobs is None:
                self._prompt_logprobs = [None, *self._as_logprobs(letter.prompt_logprobs)]
        if letter.first_token is not None and letter.last_token is not None:
            self._metrics.first_token_time = self._earlier(self._metrics.first_token_time, letter.first_token)
            self._metrics.last_token_time = max(self._metrics.last_token_time, self._epoch + letter.last_token)
        if finish := letter.finish:
            self.pooled = letter.pooled
            self._finish(sample, finish)

    def take(self) -> RequestOutput:
        """Later additions leave the result as it is."""
        is_delta = self.kind is RequestOutputKind.DELTA
        samples = [self._samples[index] for index in sorted(self._changed)] if is_delta else self._samples
        outputs = [
            replace(sample, token_ids=sample.token_ids[:], logprobs=copy.copy(sample.logprobs)) for sample in samples
        ]
        job = self._job
        output = RequestOutput(
            self.request_id,
            job.text,
            job.tokens,
            self._prompt_logprobs,
            outputs,
            self.finished,
            copy.copy(self._metrics),
            job.lora_request,
            self._cached_tokens,
        )
        self._changed.clear()
        for sample in samples if is_delta else []:
            sample.text, sample.token_ids, sample.logprobs = "", [], None if sample.logprobs is None else []
        if is_delta and self._prompt_logprobs is not None:
            self._scores_prompt, self._prompt_logprobs = False, None
        return output

    def take_aborted(self) -> RequestOutput:
        """For a request that never reached the engine."""
        for sample in self._samples:
            sample.finish_reason = "abort"
            self._changed.add(sample.index)
        self._unfinished = 0
        return self.take()

    def _finish(self, sample: CompletionOutput, finish: _core.Finish) -> None:
        self._unfinished -= 1
        sample.finish_reason, sample.stop_reason = finish.reason, finish.stop_reason
        if finish.reason == "error":  # Raising would lose the other prompts' replies.
            sample.stop_reason = finish.error.decode(errors="replace")
        metrics = self._metrics
        if finish.first_scheduled is not None:
            metrics.first_scheduled_time = self._earlier(metrics.first_scheduled_time, finish.first_scheduled)
            metrics.time_in_queue = metrics.first_scheduled_time - metrics.arrival_time
        if self.finished:
            metrics.finished_time = max(self._epoch + finish.finished, metrics.last_token_time)

    def _earlier(self, known: float | None, monotonic: float) -> float:
        return self._epoch + monotonic if known is None else min(known, self._epoch + monotonic)

    def _as_logprobs(self, positions: list[list[tuple[int, float, int]]]) -> SampleLogprobs:
        def text_of(token: int) -> str | None:
            return self._job.model.bytes_of(token).decode(errors="replace") if self._detokenizes else None

        return [
            {token: Logprob(value, rank, text_of(token)) for token, value, rank in entries} for entries in positions
        ]
