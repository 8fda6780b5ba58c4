"""Serves the held-out prompts with the new head and with no flags, to see which is faster here."""

import json
import select
import time
from dataclasses import dataclass

from outrider import _core
from outrider.engine.arg_utils import open_model
from outrider.sampling_params import SamplingParams
from outrider.train.arguments import Arguments

_REPLY_TOKENS = 128
_WARM_UP_TOKENS = 32
_FEWEST_PROMPTS = 4
_NOISE = 1.02


@dataclass(frozen=True)
class Speed:
    """Of one client, from each reply's first token to its last."""

    method: str
    prompts: int
    tokens_per_second: float


@dataclass(frozen=True)
class Race:
    default: Speed
    head: Speed

    def verdict(self) -> str:
        rival = "the model's own head" if self.default.method == "mtp" else "lookup"
        head, default = self.head.tokens_per_second, self.default.tokens_per_second
        figures = (
            f"On {self.head.prompts} held-out prompts it decodes at {head / default:.2f} times the speed of {rival} "
            f"({head:.1f} and {default:.1f} tokens a second)."
        )
        if head > _NOISE * default:
            return figures
        return f"{figures} The head does not beat {rival}, which needs no flags; train for longer, with --init."


def race_default(arguments: Arguments, prompts: list[list[int]], seconds: float) -> Race:
    """One engine is loaded at a time. The first takes as many prompts as fit half of the time, and the second those."""
    default = _measure(arguments, {}, prompts, seconds / 2)
    return Race(default, _measure(arguments, {"model": str(arguments.out)}, prompts[: default.prompts], float("inf")))


def _measure(arguments: Arguments, speculation: dict[str, str], prompts: list[list[int]], seconds: float) -> Speed:
    keywords = {name: value for name, value in arguments.engine.items() if not _is_about_drafts(name)}
    keywords |= {"speculative_config": json.dumps(speculation)} | ({"enable_lora": True} if arguments.adapter else {})
    model = open_model(keywords)
    if arguments.adapter:
        model = model.open_adapter("adapter", arguments.adapter, "", "")
    _decode(model, prompts[0][-_WARM_UP_TOKENS:], _WARM_UP_TOKENS)  # The cost model learns from it.
    deadline, replies = time.monotonic() + seconds, []
    for prompt in prompts:
        replies.append(_decode(model, prompt, min(_REPLY_TOKENS, arguments.max_tokens)))
        if len(replies) >= _FEWEST_PROMPTS and time.monotonic() > deadline:
            break
    tokens, taken = map(sum, zip(*replies, strict=True))
    if tokens == 0:
        raise ValueError("no reply had a second token")
    return Speed(model.speculation, len(replies), tokens / taken)


def _is_about_drafts(keyword: str) -> bool:
    return keyword.startswith(("spec", "ngram_", "typical_")) or keyword == "num_speculative_tokens"


def _decode(model: _core.Model, prompt: list[int], max_tokens: int) -> tuple[int, float]:
    """The tokens after the first, and their seconds."""
    params = SamplingParams(
        temperature=0, max_tokens=min(max_tokens, model.max_model_len - len(prompt)), detokenize=False
    )
    inbox = _core.Inbox()
    model.prepare(prompt, params._sampling(), 0, "").submit(inbox, 0, True)
    select.select([inbox], [], [])
    (reply,) = inbox.take()
    if reply.finish and reply.finish.reason == "error":
        raise ValueError(reply.finish.error.decode(errors="replace"))
    return len(reply.tokens[1:]), (reply.last_token or 0) - (reply.first_token or 0)
