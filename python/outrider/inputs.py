"""The forms that a prompt may take."""

from typing import Any, TypedDict


class _Extras(TypedDict, total=False):
    cache_salt: str
    """Requests share cached prompts only if their salts are equal."""
    multi_modal_data: dict[str, Any]
    """Under `image`, one for each of the prompt's placeholders."""
    mm_processor_kwargs: dict[str, Any]


class TextPrompt(_Extras):
    prompt: str


class TokensPrompt(_Extras):
    prompt_token_ids: list[int]


PromptType = str | list[int] | TextPrompt | TokensPrompt
