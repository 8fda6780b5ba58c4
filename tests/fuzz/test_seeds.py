"""Each fuzzer still builds, and its seeds still get through its parser and keep its promises."""

import os
import subprocess

import pytest
from fuzz.write_seeds import TARGETS, write
from support.server import binary


@pytest.mark.parametrize("target", TARGETS)
def test_seeds_are_accepted(target, tmp_path):
    seeds = write(target, tmp_path)
    environment = os.environ | {"OUTRIDER_FUZZ_MUST_ACCEPT": "1", "TMPDIR": str(tmp_path)}
    command = [binary().with_name(f"fuzz_{target}"), *seeds]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", timeout=600)
    assert done.returncode == 0, done.stderr[-4000:] + done.stdout
    assert done.stderr.count("Running: ") == len(seeds) > 0
