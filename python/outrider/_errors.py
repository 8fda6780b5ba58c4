"""How the engine's errors, and Ctrl-C, reach a script."""

import contextlib
import re
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def flags_as_keywords() -> Iterator[None]:
    """The engine's remedies name the server's flags."""
    try:
        yield
    except ValueError as error:
        message = re.sub(r"(?<![\w-])--([a-z][\w-]*)", lambda flag: flag[1].replace("-", "_"), str(error))
        raise ValueError(message.replace("tart the server", "tart the engine")) from None


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect only after the block."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    caught: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if caught:
        handler(*caught[0])
