"""The `outrider` command."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import outrider


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Replaces this process with the native program, which then gets its signals and needs none of its memory."""
    program = Path(outrider.__file__).parent / "bin" / "outrider"
    os.environ.setdefault("OUTRIDER_TRAIN_PYTHON", sys.executable)  # Where `train-draft` finds this package.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["outrider", *(sys.argv[1:] if arguments is None else arguments)])
