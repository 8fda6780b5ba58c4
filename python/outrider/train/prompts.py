"""The user's prompts, and how they are put to the model."""

import hashlib
import json
import random
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from outrider import _core
from outrider.train.budget import say

# Part of a request's body: `messages` with what else the template reads, or a `prompt` that takes no template.
Prompt = dict[str, Any]


class Prompts:
    """Shuffled, and without repeats, so that no held-out prompt is trained on."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._set = _core.read_prompt_files(list(files))
        for warning in self._set.warnings:
            say(f"warning: {warning}")
        if len(self._set) < 2:
            raise ValueError("at least two different prompts are needed, as one is held out; thousands are better")
        self._order = list(range(len(self._set)))
        random.Random(0).shuffle(self._order)

    def __len__(self) -> int:
        return len(self._order)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for index in self._order:
            # Work folders store this, and in them a plain chat counts as its list of messages.
            digest.update(self._set[index].removeprefix('{"messages":').removesuffix("}").encode())
        return digest.hexdigest()

    def of_question(self, number: int) -> Prompt:
        return dict(json.loads(self._set[self._order[number % len(self)]]))


class PromptFormat:
    """Puts a conversation to a model by its chat template, or else as the last message's text."""

    def __init__(self, model: _core.Model) -> None:
        self._model = model
        self._is_chat = True
        try:
            self.tokens({"messages": [{"role": "user", "content": "Hello"}]})
        except ValueError as error:
            self._is_chat = False
            say(f"The prompts are continued as plain text, since a chat fails: {error}")

    def tokens(self, prompt: Prompt) -> list[int]:
        body = self._as_served(prompt)
        if "prompt" in body:
            return self._model.encode(body["prompt"], body.get("add_special_tokens", True))
        chat = {
            "messages": body["messages"],
            "tools": body.get("tools"),
            "documents": body.get("documents"),
            "kwargs": body.get("chat_template_kwargs"),
            "template": None,
            "content_format": "auto",
            "add_generation_prompt": True,
            "continue_final_message": False,
            "call_parser": None,
        }
        return self._model.encode(self._model.render(json.dumps(chat)), False)

    def batch_lines(self, model: str, requests: Iterable[tuple[Prompt, int]]) -> Iterator[str]:
        """Greedy requests for `outrider run-batch`, from each one's prompt and longest reply."""
        for index, (prompt, max_tokens) in enumerate(requests):
            served = self._as_served(prompt)
            url = "/v1/completions" if "prompt" in served else "/v1/chat/completions"
            body = {"model": model, **served, "temperature": 0, "repetition_penalty": 1, "max_tokens": max_tokens}
            yield json.dumps({"custom_id": f"held-out-{index}", "method": "POST", "url": url, "body": body}) + "\n"

    def _as_served(self, prompt: Prompt) -> Prompt:
        return prompt if self._is_chat or "prompt" in prompt else {"prompt": prompt["messages"][-1]["content"]}
