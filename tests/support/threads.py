"""Faults of single threads."""

import contextlib
import ctypes
import os
from pathlib import Path

import pytest


@contextlib.contextmanager
def thread_frozen(pid, name):
    """Stops the process's first thread of that name alone, as a debugger would."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    threads = Path(f"/proc/{pid}/task").iterdir()
    thread = min(int(path.name) for path in threads if (path / "comm").read_text() == f"{name}\n")
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(seize, thread, None, None) != 0:
        pytest.skip("this system does not let a process trace its child")
    ptrace(interrupt, thread, None, None)
    os.waitpid(thread, any_thread)
    try:
        yield
    finally:
        if ptrace(detach, thread, None, None) != 0:
            os.waitpid(thread, any_thread)  # It has been killed, and its process cannot end until that is seen.
