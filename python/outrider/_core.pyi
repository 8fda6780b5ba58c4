import enum
from typing import Any

version: str

class Options: ...
class Sampling: ...

class FormKind(enum.Enum):
    json = 0
    regex = 1
    choice = 2
    grammar = 3
    structural_tag = 4

class Form:
    def __init__(self, kind: FormKind, source: str, choices: list[str], any_whitespace: bool, /) -> None: ...

class Finish:
    reason: str
    stop_reason: str | int | None
    error: bytes
    first_scheduled: float | None
    finished: float

class Letter:
    key: int
    index: int
    text: str
    tokens: list[int]
    logprobs: list[list[tuple[int, float, int]]]
    prompt_logprobs: list[list[tuple[int, float, int]]]
    cached_tokens: int
    finish: Finish | None
    first_token: float | None
    last_token: float | None

class Inbox:
    def fileno(self) -> int: ...
    def take(self) -> list[Letter]: ...

class Prepared:
    def submit(self, inbox: Inbox, key: int, whole: bool, /) -> int: ...

class Stats:
    running: int
    waiting: int
    cache_usage: float
    prompt_tokens: int
    generated_tokens: int
    preemptions: int
    prefix_cache_queries: int
    prefix_cache_hits: int
    drafts: int
    draft_tokens: int
    accepted_tokens: int
    accepted_tokens_by_position: list[int]

class Model:
    max_model_len: int
    vocab_size: int
    dtype: str
    has_lora: bool
    token_count: int
    bos_token: int | None
    eos_token: int | None
    def open_adapter(self, name: str, path: str, speculative_model: str, draft_lora_path: str, /) -> Model: ...
    def prepare(self, prompt: list[int], params: Sampling, priority: int, cache_salt: str, /) -> Prepared: ...
    def default_sampling(self) -> dict[str, Any]: ...
    def abort(self, request: int, /) -> None: ...
    def reset_prefix_cache(self) -> None: ...
    def stats(self) -> Stats: ...
    def healthy(self) -> bool: ...
    def encode(self, text: str, add_special_tokens: bool, /) -> list[int]: ...
    def decode(self, tokens: list[int], skip_special_tokens: bool, /) -> str: ...
    def render(self, conversation: str, /) -> str: ...
    def piece(self, token: int, /) -> str: ...
    def bytes_of(self, token: int, /) -> bytes: ...
    def find(self, piece: str, /) -> int | None: ...
    def is_special(self, token: int, /) -> bool: ...

def describe_options() -> list[tuple[list[str], str, str, bool]]: ...
def read_keywords(keywords: str, /) -> Options: ...
def open_model(options: Options, /) -> Model: ...
def allows_any_whitespace(pattern: str | None) -> bool: ...
def read_sampling(params: object, form: Form | None) -> Sampling: ...
