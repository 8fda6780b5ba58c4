"""Has the engine write replies, and stores them with the hidden states that it computed on the way."""

import select
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from outrider import _core
from outrider.sampling_params import SamplingParams
from outrider.train.budget import Budget, say
from outrider.train.prompts import PromptFormat, Prompts, Question
from outrider.train.samples import STATE_TYPE, SampleStore

_MOST_OPEN_REQUESTS = 64
_MOST_OPEN_BYTES = 1 << 30
_MOST_ROUNDS = 64  # Further replies to the same prompts teach little.
_SHORTEST_REPLY = 3  # Drafting starts after the first token, and is not credited with the last.
_SECONDS_BETWEEN_SAVES = 2


@dataclass
class _Reply:
    question: Question
    prompt: list[int]
    request: int
    most_bytes: int
    states: list[Tensor]
    tokens: list[int] = field(default_factory=list)


class Generation:
    def __init__(
        self, model: _core.Model, prompts: Prompts, form: PromptFormat, taps: list[int], store: SampleStore
    ) -> None:
        self._model = model
        self._prompts = prompts
        self._form = form
        self._taps = taps
        self._store = store
        self._inbox = _core.Inbox()
        self._open: dict[int, _Reply] = {}
        self._tokens = sum(sample.reply_length for sample in store.samples)
        self._kinds = {sample.is_held_out for sample in store.samples}
        self._refusals: list[str] = []
        # One prompt's tokens and states. What others share with it, such as a system prompt, is not computed again.
        self._lead: tuple[list[int], Tensor] = [], torch.empty(0, store.width, dtype=STATE_TYPE)

    def run(self, budget: Budget, until: float, max_tokens: int, most_bytes: int, save: Callable[[], None]) -> None:
        """Goes past `until` only as long as there is nothing to train on, or nothing to measure with."""
        questions = self._unanswered(max_tokens)
        saved = budget.spent()
        while not budget.is_interrupted and (budget.spent() < until or not self._has_both_kinds()):
            self._ask(questions, most_bytes)
            if not self._open:
                break
            self._receive()
            budget.show(f"generating: {len(self._store.samples)} replies, {self._tokens} tokens")
            if budget.spent() - saved > _SECONDS_BETWEEN_SAVES:
                saved = budget.spent()
                save()
        for reply in reversed(self._open.values()):
            self._model.abort(reply.request)
        while self._open:
            self._receive()
        save()
        budget.raise_if_interrupted()
        self._report(most_bytes)

    def _unanswered(self, max_tokens: int) -> Iterator[tuple[Question, list[int], int]]:
        answered = {sample.number for sample in self._store.samples}
        for question in self._prompts.questions():
            if question.number >= _MOST_ROUNDS * len(self._prompts):
                return
            if question.number in answered:
                continue
            try:
                prompt = self._form.tokens(self._prompts.messages(question.number))
                room = self._model.max_model_len - len(prompt)
                if not prompt or room < _SHORTEST_REPLY:
                    raise ValueError(f"it has {len(prompt)} tokens, and the context holds {self._model.max_model_len}")
            except ValueError as error:
                self._refuse(question, str(error))
            else:
                yield question, prompt, min(max_tokens, room)

    def _ask(self, questions: Iterator[tuple[Question, list[int], int]], most_bytes: int) -> None:
        open_bytes = sum(reply.most_bytes for reply in self._open.values())
        while len(self._open) < _MOST_OPEN_REQUESTS and open_bytes < _MOST_OPEN_BYTES:
            if self._store.bytes + open_bytes >= most_bytes or (asked := next(questions, None)) is None:
                return
            question, prompt, max_tokens = asked
            lead_tokens, lead_states = self._lead
            shared = _shared_length(prompt, lead_tokens)
            params = SamplingParams(
                temperature=question.temperature, seed=question.number, max_tokens=max_tokens, detokenize=False
            )
            prepared = self._model.prepare(prompt, params._sampling(), 0, "")
            prepared.ask_for_states(self._taps, shared)
            request = prepared.submit(self._inbox, question.number, False)
            size = self._store.size_of(len(prompt) + max_tokens)
            self._open[question.number] = _Reply(question, prompt, request, size, [lead_states[:shared]])
            open_bytes += size

    def _receive(self) -> None:
        select.select([self._inbox], [], [], 0.5)
        for letter in self._inbox.take():
            reply = self._open[letter.key]
            reply.tokens += letter.tokens
            self._tokens += len(letter.tokens)
            if states := letter.hidden_states:
                rows = torch.frombuffer(states, dtype=torch.float32).view(-1, self._store.width)
                reply.states.append(rows.to(STATE_TYPE))
            if reply.tokens and not self._lead[0]:
                self._lead = reply.prompt, torch.cat(reply.states)
            if letter.finish is not None:
                self._keep(self._open.pop(letter.key), letter.finish)

    def _keep(self, reply: _Reply, finish: _core.Finish) -> None:
        question = reply.question
        if finish.reason == "error":
            self._refuse(question, finish.error.decode(errors="replace"))
        elif len(reply.tokens) >= _SHORTEST_REPLY:
            states, is_cut = torch.cat(reply.states), finish.reason != "stop"
            self._store.add(question.number, question.is_held_out, reply.prompt, reply.tokens, is_cut, states)
            self._kinds.add(question.is_held_out)

    def _refuse(self, question: Question, cause: str) -> None:
        if question.number < len(self._prompts):
            self._refusals.append(cause)

    def _has_both_kinds(self) -> bool:
        under_way = {
            reply.question.is_held_out for reply in self._open.values() if len(reply.tokens) >= _SHORTEST_REPLY
        }
        return len(self._kinds | under_way) == 2

    def _report(self, most_bytes: int) -> None:
        if self._refusals:
            say(f"warning: skipped {len(self._refusals)} of the prompts. The first: {self._refusals[0]}")
        is_full = self._store.bytes >= most_bytes
        if is_full:
            say("Generating ended early, at --max-disk-gib or half of the free space.")
        if not self._has_both_kinds():
            remedy = "allow more disk space" if is_full else "give more prompts that the model can answer"
            raise ValueError(f"there are too few replies to train on some and hold others out; {remedy}")


def _shared_length(first: list[int], second: list[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
