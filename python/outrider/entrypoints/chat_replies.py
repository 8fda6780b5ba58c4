"""Sorts the replies of `LLM.chat` into reasoning, content and calls."""

import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from outrider import _core
from outrider.engine.reply import Job
from outrider.outputs import CompletionOutput, FunctionCall, ToolCall
from outrider.tokenizer import as_json

# The form that the preamble asks for, where a template shows no tools.
_PREAMBLE_PARSER = "hermes"


def text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return (
        content
        if isinstance(content, str)
        else "".join(p if isinstance(p, str) else p.get("text", "") for p in content)
    )


class ChatReplies:
    """The parsers of one model and template. `named` are those of the keywords, of calls and of reasoning."""

    def __init__(
        self,
        model: _core.Model,
        named: tuple[str, str],
        template: str | None,
        tools: Sequence[Mapping[str, Any]] | None,
    ) -> None:
        if not isinstance(template, str | None):
            raise TypeError(f"chat_template must be a string, not {template!r:.100}")
        calls, self._reasoning_parser = model.choose_parsers(named, template)
        self.call_parser = calls or ("" if named[0] else _PREAMBLE_PARSER)
        self._tools = tools

    def parse(self, sample: CompletionOutput, job: Job, continued: str) -> None:
        """`continued` is the text of the message that the reply goes on with, if any."""
        stop = sample.stop_reason if sample.finish_reason == "stop" and isinstance(sample.stop_reason, str) else ""
        ends_with_token = sample.finish_reason == "stop" and not stop
        pieces = job.model.parse_reply(
            (self.call_parser if self._tools else "", self._reasoning_parser),
            json.dumps(self._tools or [], default=as_json),
            continued or job.text or "",
            sample.token_ids[:-1] if ends_with_token else sample.token_ids,
            stop,
            bool(continued),
            bool(job.params.structured_outputs or job.params.guided_decoding),
        )
        content, reasoning = (
            "".join(text for kind, text in pieces if kind == wanted) for wanted in ("content", "reasoning")
        )
        names, arguments = ([text for kind, text in pieces if kind == wanted] for wanted in ("call", "arguments"))
        sample.content, sample.reasoning = content, reasoning or None
        sample.tool_calls = [
            ToolCall(f"chatcmpl-tool-{uuid.uuid4().hex[:16]}", FunctionCall(*call))
            for call in zip(names, arguments, strict=True)
        ]
