import time
from collections.abc import Callable
from typing import Any

from outrider import _core


class Progress:
    """A bar of finished prompts, with the engine's tokens a second."""

    def __init__(self, model: _core.Model, prompts: int, make_bar: Callable[..., Any] | None) -> None:
        if make_bar is None:
            from tqdm.auto import tqdm  # Slow to import.

            make_bar = tqdm
        self._model = model
        self._before = model.stats()
        self._began = time.monotonic()
        self._bar = make_bar(total=prompts, desc="Processed prompts", dynamic_ncols=True, miniters=0)

    def advance(self, prompts: int) -> None:
        stats, seconds = self._model.stats(), time.monotonic() - self._began
        read = (stats.prompt_tokens - self._before.prompt_tokens) / seconds
        written = (stats.generated_tokens - self._before.generated_tokens) / seconds
        self._bar.set_postfix_str(f"input: {read:.1f} toks/s, output: {written:.1f} toks/s", refresh=False)
        self._bar.update(prompts)

    def close(self) -> None:
        self._bar.close()
