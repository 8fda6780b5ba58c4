"""Serves the held-out prompts with the new head and with lookup alone, to see which is faster here."""

import json
import select
import time
from dataclasses import dataclass
from typing import Any

from outrider import _core
from outrider.engine.arg_utils import open_model
from outrider.sampling_params import SamplingParams
from outrider.train.arguments import Arguments

_REPLY_TOKENS = 128
_WARM_UP_TOKENS = 32
_NOISE = 1.02


@dataclass(frozen=True)
class Race:
    """In tokens a second, for one client, from each reply's first token to its last."""

    prompts: int
    lookup: float
    head: float

    def verdict(self) -> str:
        figures = (
            f"On {self.prompts} held-out prompts it decodes at {self.head / self.lookup:.2f} times the speed of lookup "
            f"({self.head:.1f} and {self.lookup:.1f} tokens a second)."
        )
        if self.head > _NOISE * self.lookup:
            return figures
        return f"{figures} The head does not beat lookup, which needs no flags; train for longer, with --init."


def race_lookup(arguments: Arguments, prompts: list[list[int]], seconds: float) -> Race:
    """One engine is loaded at a time. Lookup takes as many prompts as fit half of the time, and the head the same."""
    count, lookup = _measure(arguments, {"method": "ngram"}, prompts, time.monotonic() + seconds / 2)
    _, head = _measure(arguments, {"model": str(arguments.out)}, prompts[:count], float("inf"))
    return Race(count, lookup, head)


def _measure(
    arguments: Arguments, speculation: dict[str, Any], prompts: list[list[int]], deadline: float
) -> tuple[int, float]:
    keywords = {name: value for name, value in arguments.engine.items() if not _is_about_drafts(name)}
    keywords |= {"speculative_config": json.dumps(speculation)} | ({"enable_lora": True} if arguments.adapter else {})
    model = open_model(keywords)
    if arguments.adapter:
        model = model.open_adapter("adapter", arguments.adapter, "", "")
    _decode(model, prompts[0][-_WARM_UP_TOKENS:], _WARM_UP_TOKENS)  # The cost model learns from it.
    replies = []
    for prompt in prompts:
        replies.append(_decode(model, prompt, min(_REPLY_TOKENS, arguments.max_tokens)))
        if time.monotonic() > deadline:
            break
    return len(replies), sum(tokens for tokens, _ in replies) / sum(seconds for _, seconds in replies)


def _is_about_drafts(keyword: str) -> bool:
    return keyword.startswith(("spec", "ngram_", "typical_")) or keyword == "num_speculative_tokens"


def _decode(model: _core.Model, prompt: list[int], max_tokens: int) -> tuple[int, float]:
    """The tokens after the first, and their seconds."""
    params = SamplingParams(
        temperature=0, max_tokens=min(max_tokens, model.max_model_len - len(prompt)), detokenize=False
    )
    inbox = _core.Inbox()
    model.prepare(prompt, params._sampling(), 0, "").submit(inbox, 0, False)
    tokens, began = 0, 0.0
    while True:
        select.select([inbox], [], [])
        for letter in inbox.take():
            began = began or (time.monotonic() if letter.tokens else 0)
            tokens += len(letter.tokens)
            if letter.finish is None:
                continue
            if letter.finish.reason == "error":
                raise ValueError(letter.finish.error.decode(errors="replace"))
            return max(tokens - 1, 1), time.monotonic() - began
