"""Runs Python programs against the package in the build folder."""

import os
import subprocess
import sys

from support.server import binary

FOLDER = binary().parents[1] / "python"
ENVIRONMENT = {"PYTHONPATH": str(FOLDER)}


def start_python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | ENVIRONMENT, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def run_python(*arguments):
    """What the program printed. It must succeed."""
    with start_python(*arguments) as process:
        printed, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    return printed
