"""Runs checkpoint_probe, which fetches and reads a checkpoint as the engine does."""

import io
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

PROGRAM = (
    Path(__file__).resolve().parents[2] / os.environ.get("OUTRIDER_BUILD_DIR", "build/dev") / "bin/checkpoint_probe"
)


@dataclass
class Result:
    folder: Path
    tensors: dict  # Name to (type, shape, bytes).
    log: str


def command(source, **settings):
    return [PROGRAM, source, *(f"{key}={value}" for key, value in settings.items())]


def run(source, env=None, preexec_fn=None, **settings):
    """The environment is `env` alone, so that no token, proxy or cache of the user's takes part."""
    return subprocess.run(
        command(source, **settings), env=env or {}, preexec_fn=preexec_fn, capture_output=True, timeout=60
    )


def load(source, **arguments):
    done = run(source, **arguments)
    assert done.returncode == 0, done.stderr.decode()
    output = io.BytesIO(done.stdout)
    result = Result(Path(output.readline().decode().rstrip("\n")), {}, done.stderr.decode())
    while line := output.readline():
        name, dtype, shape, size = line.decode().split("\t")
        result.tensors[name] = (dtype, shape, output.read(int(size)))
    return result


def refusal(source, **arguments):
    """The one message that the program ended with."""
    done = run(source, **arguments)
    assert done.returncode == 1, done.stderr.decode()
    (message,) = [line for line in done.stderr.decode().splitlines() if line.startswith("error: ")]
    return message
