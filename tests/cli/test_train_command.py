"""`outrider train-draft` hands over to the trainer, or says what to install."""

import json
import os
import subprocess
import sys

import pytest
from support.package import ENVIRONMENT
from support.server import binary

TRAINER = "import json, os, sys; print(json.dumps([os.getpid(), sys.argv[1:]])); sys.exit(7)"


def start(command, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)


def test_the_trainer_takes_the_process_and_the_arguments(tmp_path):
    (tmp_path / "outrider/train").mkdir(parents=True)
    (tmp_path / "outrider/__init__.py").touch()
    (tmp_path / "outrider/train/__main__.py").write_text(TRAINER)
    arguments = ["model", "--out", "it's a $folder", "", "--help"]
    command = [binary(), "train-draft", *arguments]
    with start(command, OUTRIDER_TRAIN_PYTHON=sys.executable, PYTHONPATH=str(tmp_path)) as process:
        printed, errors = process.communicate(timeout=60)
    assert process.returncode == 7, errors
    assert json.loads(printed) == [process.pid, arguments]


@pytest.mark.parametrize("python", [sys.executable, "no-such-python"], ids=["no package", "no interpreter"])
def test_without_the_package_it_says_what_to_install(python):
    with start([binary(), "train-draft", "model"], OUTRIDER_TRAIN_PYTHON=python, PYTHONPATH="") as process:
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "outrider[train]" in errors and python in errors and "Traceback" not in errors


@pytest.mark.unsanitized
def test_the_console_script_uses_its_own_interpreter(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True, timeout=60)
    (tmp_path / "tqdm.py").touch()
    python = str(tmp_path / "bin/python")
    paths = os.pathsep.join([ENVIRONMENT["PYTHONPATH"], str(tmp_path)])
    with start([python, "-m", "outrider", "train-draft", "model"], PYTHONPATH=paths) as process:
        _, errors = process.communicate(timeout=60)
    assert f"outrider[train], and {python} is not one" in errors
