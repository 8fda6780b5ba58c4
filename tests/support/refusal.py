"""Starts that must fail."""

import subprocess

from support.server import binary, free_port


def refusal(model, *flags, **options):
    """The one error line of an `outrider serve` that ends by itself."""
    command = [binary(), "serve", model, "--port", free_port(), *flags]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 1, result.stderr
    (line,) = [line for line in result.stderr.splitlines() if "error" in line.lower()]
    return line
