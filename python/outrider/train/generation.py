"""Has the engine write replies, and stores them with the hidden states that it computed on the way."""

import select
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from outrider import _core
from outrider.sampling_params import SamplingParams
from outrider.train.budget import Budget, say
from outrider.train.prompts import PromptFormat, Prompts
from outrider.train.questions import Question, Questions
from outrider.train.samples import STATE_TYPE, SampleStore

_MOST_OPEN_REQUESTS = 64
_MOST_OPEN_BYTES = 1 << 30
_MOST_USELESS_REPLIES = 256  # Before there is anything to train on. The prompts are shuffled, so the rest are alike.
_SHORTEST_REPLY = 3  # Drafting starts after the first token, and is not credited with the last.
_SECONDS_BETWEEN_SAVES = 2


class TooFewReplies(ValueError):
    pass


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
        self._questions = Questions(len(prompts), store.samples)
        self._unasked = iter(self._questions)
        self._answered = {sample.number % len(prompts): sample.is_held_out for sample in store.samples}
        self._refused = 0
        self._first_refusal = ""
        self._failed = self._too_short = 0
        # One prompt's tokens and states. What others share with it, such as a system prompt, is not computed again.
        self._lead: tuple[list[int], Tensor] = [], torch.empty(0, store.width, dtype=STATE_TYPE)

    def run(self, budget: Budget, until: float, max_tokens: int, most_bytes: int, save: Callable[[], None]) -> None:
        """Goes past `until` only as long as there is nothing to train on, or nothing to measure with."""
        saved = budget.spent()

        def goes_on() -> bool:
            return not budget.is_interrupted and (budget.spent() < until or not self._has_enough())

        while goes_on():
            while goes_on() and self._has_room(most_bytes) and not self._is_hopeless(budget):
                if (question := next(self._unasked, None)) is None:
                    break
                self._ask(question, max_tokens)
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

    def _has_room(self, most_bytes: int) -> bool:
        open_bytes = sum(reply.most_bytes for reply in self._open.values())
        return len(self._open) < _MOST_OPEN_REQUESTS and open_bytes < min(
            _MOST_OPEN_BYTES, most_bytes - self._store.bytes
        )

    def _is_hopeless(self, budget: Budget) -> bool:
        """Even if loading used up the budget, one batch of prompts gets its chance."""
        useless = self._failed + self._too_short
        is_late = budget.spent() >= budget.seconds and useless + self._refused >= _MOST_OPEN_REQUESTS
        return (is_late or useless >= _MOST_USELESS_REPLIES) and not self._has_enough()

    def _ask(self, question: Question, max_tokens: int) -> None:
        try:
            prompt = self._form.tokens(self._prompts.of_question(question.number))
            room = self._model.max_model_len - len(prompt)
            if not prompt or room < _SHORTEST_REPLY:
                raise ValueError(f"it has {len(prompt)} tokens, and the context holds {self._model.max_model_len}")
        except ValueError as error:
            self._questions.strike(question)
            self._refuse(question, str(error))
            return
        max_tokens = min(max_tokens, room)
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
            self._failed += 1
            self._refuse(question, finish.error.decode(errors="replace"))
        elif len(reply.tokens) >= _SHORTEST_REPLY:
            states, is_cut = torch.cat(reply.states), finish.reason != "stop"
            self._store.add(question.number, question.is_held_out, reply.prompt, reply.tokens, is_cut, states)
            self._answered[question.number % len(self._prompts)] = question.is_held_out
        elif finish.reason == "stop":
            self._too_short += 1

    def _refuse(self, question: Question, cause: str) -> None:
        if question.number < len(self._prompts):
            self._refused += 1
            self._first_refusal = self._first_refusal or cause

    def _has_enough(self) -> bool:
        """One prompt to train on, and another to hold out. Replies that are under way count, as they can be cut."""
        if len(self._answered) > 1 and not all(self._answered.values()):
            return True
        answered = self._answered | {
            number % len(self._prompts): reply.question.is_held_out
            for number, reply in self._open.items()
            if len(reply.tokens) >= _SHORTEST_REPLY
        }
        return len(answered) > 1 and not all(answered.values())

    def _report(self, most_bytes: int) -> None:
        is_full = self._store.bytes >= most_bytes
        losses = []
        if self._refused:
            losses.append(f"skipped {self._refused} of the prompts (the first: {self._first_refusal})")
        if self._too_short:
            losses.append(f"dropped {self._too_short} replies that ended in under {_SHORTEST_REPLY} tokens")
        if not self._has_enough():
            if is_full:
                cause = "--max-disk-gib, or half of the free space, was reached. Allow more disk space"
            else:
                cause = f"the job {' and '.join(losses)}. Give more prompts that the model can answer at length"
            raise TooFewReplies(f"there are too few replies to train on some and hold others out: {cause}")
        for loss in losses:
            say(f"warning: {loss}")
        if is_full:
            say("Generating ended early, at --max-disk-gib or half of the free space.")


def _shared_length(first: list[int], second: list[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
