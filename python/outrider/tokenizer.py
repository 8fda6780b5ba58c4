"""The engine's tokenizer and chat template, with the methods that Transformers gives them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, overload

from outrider import _core
from outrider._errors import flags_as_keywords
from outrider._images import with_image_urls
from outrider._text import well_formed

Conversation = Sequence[Mapping[str, Any]]


def as_token_ids(tokens: Any, name: str) -> list[int]:
    """Also takes arrays and tensors."""
    try:
        ids = [token.__index__() for token in tokens]
    except (AttributeError, TypeError):
        raise TypeError(f"{name} must be a list of integers, not {tokens!r:.100}") from None
    if ids and not 0 <= min(ids) <= max(ids) < 2**31:
        raise ValueError(f"{name} holds an id that is out of vocabulary")
    return ids


def as_json(value: Any) -> Any:
    """Messages may be the objects of OpenAI's client."""
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a conversation cannot hold {value!r:.100}")


class Tokenizer:
    def __init__(self, model: _core.Model) -> None:
        self._model = model

    def __len__(self) -> int:
        return self._model.token_count

    def __call__(self, text: str | Sequence[str], add_special_tokens: bool = True, **truncation: Any) -> "Encoding":
        if isinstance(text, str):
            ids = self.encode(text, add_special_tokens, **truncation)
            return Encoding(input_ids=ids, attention_mask=[1] * len(ids))
        rows = [self.encode(one, add_special_tokens, **truncation) for one in text]
        return Encoding(input_ids=rows, attention_mask=[[1] * len(ids) for ids in rows])

    def encode(
        self, text: str, add_special_tokens: bool = True, truncation: bool = False, max_length: int | None = None
    ) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"the text must be a string, not {text!r:.100}")
        ids = self._model.encode(well_formed(text), bool(add_special_tokens))
        return ids[: self.model_max_length if max_length is None else max_length] if truncation else ids

    def decode(
        self,
        token_ids: int | Iterable[int],
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: Literal[False] | None = None,
    ) -> str:
        if clean_up_tokenization_spaces:
            raise ValueError("clean_up_tokenization_spaces is not supported")
        ids = token_ids if isinstance(token_ids, Iterable) else [token_ids]
        return self._model.decode(as_token_ids(ids, "token_ids"), bool(skip_special_tokens))

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self.decode([token for token in self.convert_tokens_to_ids(tokens) if token is not None])

    def batch_decode(self, sequences: Iterable[int | Iterable[int]], skip_special_tokens: bool = False) -> list[str]:
        return [self.decode(ids, skip_special_tokens) for ids in sequences]

    def tokenize(self, text: str) -> list[str]:
        return self.convert_ids_to_tokens(self.encode(text, add_special_tokens=False))

    @overload
    def convert_ids_to_tokens(self, ids: int) -> str: ...
    @overload
    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]: ...
    def convert_ids_to_tokens(self, ids: int | Iterable[int]) -> str | list[str]:
        return [self._model.piece(token) for token in ids] if isinstance(ids, Iterable) else self._model.piece(ids)

    @overload
    def convert_tokens_to_ids(self, tokens: str) -> int | None: ...
    @overload
    def convert_tokens_to_ids(self, tokens: list[str]) -> list[int | None]: ...
    def convert_tokens_to_ids(self, tokens: str | list[str]) -> int | list[int | None] | None:
        if not isinstance(tokens, str):
            return [self.convert_tokens_to_ids(token) for token in tokens]
        found = self._model.find(well_formed(tokens))
        return self.unk_token_id if found is None else found

    def get_vocab(self) -> dict[str, int]:
        return {piece: token for token in range(len(self)) if (piece := self._model.piece(token))}

    @overload
    def apply_chat_template(self, conversation: Conversation, *, tokenize: Literal[False], **keywords: Any) -> str: ...
    @overload
    def apply_chat_template(self, conversation: Conversation | Sequence[Conversation], **keywords: Any) -> Any: ...
    def apply_chat_template(
        self, conversation: Any, *, tokenize: bool = True, return_dict: bool = False, **keywords: Any
    ) -> Any:
        """Takes the keywords of `render`. A list of conversations gives a list."""
        for name in ("padding", "return_tensors", "return_assistant_tokens_mask"):
            if keywords.pop(name, None):
                raise ValueError(f"{name} is not supported; this tokenizer gives plain lists")
        truncation = {name: keywords.pop(name) for name in ("truncation", "max_length") if name in keywords}
        is_batch = isinstance(conversation, Sequence) and conversation and isinstance(conversation[0], list | tuple)
        text = (
            [self.render(one, **keywords) for one in conversation]
            if is_batch
            else self.render(conversation, **keywords)
        )
        if not tokenize:
            return text
        encoding = self(text, add_special_tokens=False, **truncation)
        return encoding if return_dict else encoding.input_ids

    def render(self, messages: Conversation, **settings: Any) -> str:
        """It takes the keywords of `describe_conversation`. Each image becomes the model's placeholder."""
        with flags_as_keywords():
            return self._model.render(describe_conversation(with_image_urls(messages, reads=False), **settings))

    @property
    def vocab_size(self) -> int:
        """Added tokens included."""
        return len(self)

    @property
    def model_max_length(self) -> int:
        return self._model.max_model_len

    @property
    def all_special_ids(self) -> list[int]:
        return [token for token in range(len(self)) if self._model.is_special(token)]

    @property
    def all_special_tokens(self) -> list[str]:
        return self.convert_ids_to_tokens(self.all_special_ids)

    @property
    def bos_token_id(self) -> int | None:
        return self._model.bos_token

    @property
    def eos_token_id(self) -> int | None:
        return self._model.eos_token

    @property
    def pad_token_id(self) -> int | None:
        return self._named_token("pad_token")

    @property
    def unk_token_id(self) -> int | None:
        return self._named_token("unk_token")

    @property
    def bos_token(self) -> str | None:
        return self._piece(self.bos_token_id)

    @property
    def eos_token(self) -> str | None:
        return self._piece(self.eos_token_id)

    @property
    def pad_token(self) -> str | None:
        return self._piece(self.pad_token_id)

    @property
    def unk_token(self) -> str | None:
        return self._piece(self.unk_token_id)

    def _piece(self, token: int | None) -> str | None:
        return None if token is None else self._model.piece(token)

    def _named_token(self, name: str) -> int | None:
        """The engine itself has no use for these, but every template is given them."""
        piece = self.render([{"role": "user", "content": ""}], chat_template=f"{{{{ {name} or '' }}}}")
        return self._model.find(piece) if piece else None


class Encoding(dict[str, Any]):
    @property
    def input_ids(self) -> Any:
        return self["input_ids"]

    @property
    def attention_mask(self) -> Any:
        return self["attention_mask"]


def describe_conversation(
    messages: Conversation,
    *,
    tools: Sequence[Mapping[str, Any]] | None = None,
    documents: Sequence[Mapping[str, Any]] | None = None,
    chat_template: str | None = None,
    add_generation_prompt: bool = False,
    continue_final_message: bool = False,
    content_format: str = "auto",
    tool_call_parser: str | None = None,
    **variables: Any,
) -> str:
    """Further keywords, such as `enable_thinking`, are variables of the template. Calls that it cannot write get the
    form of `tool_call_parser`."""
    if not isinstance(chat_template, str | None):
        raise TypeError(f"chat_template must be a string, not {chat_template!r:.100}")
    if add_generation_prompt and continue_final_message:
        raise ValueError("continue_final_message and add_generation_prompt cannot both be true")
    conversation = {
        "messages": messages,
        "tools": tools or None,
        "documents": documents or None,
        "kwargs": variables,
        "template": chat_template,
        "call_parser": tool_call_parser or None,
        "content_format": str(content_format),
        "add_generation_prompt": bool(add_generation_prompt),
        "continue_final_message": bool(continue_final_message),
    }
    return json.dumps(conversation, default=as_json)
