"""The job's time: how much is spent, the bar that shows it, and signals that end it early."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

from tqdm import tqdm

_SECONDS_BETWEEN_LOG_LINES = 30


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        self.signal = number


class Budget:
    def __init__(self, seconds: float, spent_before: float, began: float) -> None:
        self.seconds = seconds
        self._origin = began - spent_before
        self._signal: int | None = None
        self._bar: tqdm[NoReturn] | None = None
        self._logged = -float("inf")

    def spent(self) -> float:
        return time.monotonic() - self._origin

    @property
    def is_interrupted(self) -> bool:
        return self._signal is not None

    def raise_if_interrupted(self) -> None:
        if self._signal is not None:
            raise Interrupted(self._signal)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Meanwhile a first signal is only noted, so that the work can be saved. A second one ends the process."""
        numbers = signal.SIGINT, signal.SIGTERM

        def note(number: int, _frame: FrameType | None) -> None:
            self._signal = number
            for each in numbers:
                signal.signal(each, signal.SIG_DFL)

        handlers = [signal.signal(number, note) for number in numbers]
        if sys.stderr.isatty():
            self._bar = tqdm(total=self.seconds, bar_format="{percentage:3.0f}%|{bar}| {desc}", dynamic_ncols=True)
        try:
            yield
        finally:
            if self._bar is not None:
                self._bar.close()
            for number, handler in zip(numbers, handlers, strict=True):
                signal.signal(number, handler)

    def show(self, status: str) -> None:
        """On the bar, or now and then as a line if nobody is watching."""
        spent = self.spent()
        line = f"{tqdm.format_interval(spent)} of {tqdm.format_interval(self.seconds)}, {status}"
        if self._bar is not None:
            self._bar.set_description_str(line, refresh=False)
            self._bar.update(min(spent, self.seconds) - self._bar.n)
        elif spent - self._logged >= _SECONDS_BETWEEN_LOG_LINES:
            self._logged = spent
            say(line)


def say(line: str) -> None:
    tqdm.write(line, file=sys.stderr)
