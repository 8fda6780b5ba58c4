"""What all of `LLM`'s methods do with a list of inputs."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from outrider import _core
from outrider.engine.exchange import Exchange
from outrider.engine.reply import Job, Reply
from outrider.entrypoints.progress import Progress
from outrider.sampling_params import RequestOutputKind

_SECONDS_BETWEEN_UPDATES = 0.5

UseTqdm = bool | Callable[..., Any]


def run_jobs(model: _core.Model, jobs: list[Job], ids: Iterator[int], use_tqdm: UseTqdm) -> list[Reply]:
    exchange = Exchange(model)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(exchange.drop_all)
        progress = Progress(model, len(jobs), use_tqdm if callable(use_tqdm) else None) if use_tqdm else None
        if progress:
            cleanup.callback(progress.close)
        replies = [exchange.submit(str(next(ids)), job, RequestOutputKind.FINAL_ONLY) for job in jobs]
        while exchange:
            exchange.wait(_SECONDS_BETWEEN_UPDATES)
            finished = exchange.receive()
            if progress:
                progress.advance(len(finished))
    return replies


def list_prompts(prompts: Any) -> list[Any]:
    if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
        return [prompts]
    listed = list(prompts)
    is_token_ids = listed and all(hasattr(item, "__index__") and getattr(item, "ndim", 0) == 0 for item in listed)
    return [listed] if is_token_ids else listed


def one_each(name: str, value: Any, items: list[Any]) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return [value] * len(items)
    if len(value) != len(items):
        raise ValueError(f"{name} has {len(value)} entries, for {len(items)} prompts")
    return value


@contextlib.contextmanager
def naming(index: int) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise TypeError(f"prompt {index}: {error}") from None
    except ValueError as error:
        raise ValueError(f"prompt {index}: {error}") from None
