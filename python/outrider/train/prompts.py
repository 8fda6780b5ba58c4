"""The user's prompts: which are held out, and in what order the model is asked."""

import hashlib
import json
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from outrider import _core
from outrider.tokenizer import Tokenizer
from outrider.train.budget import say

_MOST_PROBLEMS_SHOWN = 20
_HOLD_OUT_ONE_IN = 16
_MOST_HELD_OUT = 64
_TEMPERATURE = 0.8


@dataclass(frozen=True)
class Question:
    number: int  # Also its seed.
    is_held_out: bool
    temperature: float


class Prompts:
    def __init__(self, files: Sequence[Path]) -> None:
        found: dict[str, None] = {}  # Without repeats, so that no held-out prompt is trained on.
        for file in files:
            conversations, problems = _core.read_prompt_file(file)
            found |= dict.fromkeys(conversations)
            for problem in problems[:_MOST_PROBLEMS_SHOWN]:
                say(f"warning: skipped {problem}")
            if len(problems) > _MOST_PROBLEMS_SHOWN:
                say(f"warning: skipped {len(problems) - _MOST_PROBLEMS_SHOWN} more in {file}")
        if len(found) < 2:
            raise ValueError("at least two different prompts are needed, as one is held out; thousands are better")
        self._conversations = list(found)
        random.Random(0).shuffle(self._conversations)

    def __len__(self) -> int:
        return len(self._conversations)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for conversation in self._conversations:
            digest.update(conversation.encode())
        return digest.hexdigest()

    def messages(self, number: int) -> list[dict[str, Any]]:
        return list(json.loads(self._conversations[number % len(self)]))

    def questions(self) -> Iterator[Question]:
        """Without end. Half of the first round is greedy; sampling varies the rest, and makes later rounds new."""
        for number in count():
            index = number % len(self)
            if index % _HOLD_OUT_ONE_IN != 0 or index >= _HOLD_OUT_ONE_IN * _MOST_HELD_OUT:
                yield Question(number, False, 0 if number == index and index % 2 else _TEMPERATURE)
            elif number == index:
                yield Question(number, True, 0)


class PromptFormat:
    """Puts a conversation to a model by its chat template, or else as the last message's text."""

    def __init__(self, model: _core.Model) -> None:
        self._tokenizer = Tokenizer(model)
        self._is_chat = True
        try:
            self.tokens([{"role": "user", "content": "Hello"}])
        except ValueError as error:
            self._is_chat = False
            say(f"The prompts are continued as plain text, since a chat fails: {error}")

    def tokens(self, messages: list[dict[str, Any]]) -> list[int]:
        if not self._is_chat:
            return self._tokenizer.encode(_last_text(messages))
        text = self._tokenizer.render(messages, add_generation_prompt=True)
        return self._tokenizer.encode(text, add_special_tokens=False)

    def batch_lines(self, model: str, requests: Iterable[tuple[list[dict[str, Any]], int]]) -> Iterator[str]:
        """Greedy requests for `outrider run-batch`, from each one's messages and longest reply."""
        url = "/v1/chat/completions" if self._is_chat else "/v1/completions"
        for index, (messages, max_tokens) in enumerate(requests):
            prompt = {"messages": messages} if self._is_chat else {"prompt": _last_text(messages)}
            body = {"model": model, **prompt, "temperature": 0, "repetition_penalty": 1, "max_tokens": max_tokens}
            yield json.dumps({"custom_id": f"held-out-{index}", "method": "POST", "url": url, "body": body}) + "\n"


def _last_text(messages: list[dict[str, Any]]) -> str:
    content = messages[-1].get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
