"""The forms that a prompt may take."""

from typing import TypedDict


class _Salted(TypedDict, total=False):
    cache_salt: str
    """Requests share cached prompts only if their salts are equal."""


class TextPrompt(_Salted):
    prompt: str


class TokensPrompt(_Salted):
    prompt_token_ids: list[int]


PromptType = str | list[int] | TextPrompt | TokensPrompt
