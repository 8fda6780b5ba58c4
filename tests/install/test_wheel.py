"""The CPU wheel, in a fresh environment outside the checkout. `scripts/test wheel` builds it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import Server, binary

WHEEL = os.environ.get("OUTRIDER_TEST_WHEEL")
QUESTION = ["-q", "Hello", "--temperature", "0", "--max-tokens", "8"]

pytestmark = pytest.mark.skipif(not WHEEL, reason="needs the wheel that `scripts/test wheel` builds")


def output(*command):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, input=b"", capture_output=True, cwd="/", env=env, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode(errors="replace")


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    output(sys.executable, "-m", "venv", folder)
    output(folder / "bin/pip", "install", "-q", WHEEL)
    return folder


def test_it_is_small_and_brings_its_libraries(venv):
    assert "manylinux" in WHEEL and Path(WHEEL).stat().st_size < 30_000_000
    (program,) = venv.glob("lib/*/site-packages/outrider/bin/outrider")
    lines = [line.split() for line in output("ldd", program).splitlines() if "=>" in line]
    outside = {name.split(".so")[0] for name, _, path, *_ in lines if not path.startswith(str(venv))}
    assert outside <= {"libc", "libm", "libgcc_s", "libstdc++", "libz", "libresolv", "libatomic"}


def test_run_answers_as_the_checkouts_program_does(venv, tiny):
    reply = output(venv / "bin/outrider", "run", tiny, *QUESTION)
    assert reply.strip() and reply == output(binary(), "run", tiny, *QUESTION)


def test_the_server_and_the_classes_agree(venv, tiny, monkeypatch):
    monkeypatch.setenv("OUTRIDER_BUILD_DIR", str(venv))
    with Server(tiny) as server:
        body = {"prompt": "Hello", "temperature": 0, "return_token_ids": True}
        tokens = server.http.post("/v1/completions", json=body).json()["choices"][0]["token_ids"]
        assert "<html" in server.http.get("/").text
    script = f"""from outrider import LLM, SamplingParams
print(list(LLM("{tiny}").generate("Hello", SamplingParams(temperature=0))[0].outputs[0].token_ids))"""
    assert output(venv / "bin/python", "-c", script).strip() == str(tokens)


def test_the_classes_find_the_grammar_parser(venv, tiny):
    script = f"""from outrider import LLM, SamplingParams
from outrider.sampling_params import StructuredOutputsParams
form = StructuredOutputsParams(grammar='root ::= "yes"')
print(LLM("{tiny}").generate("Hello", SamplingParams(structured_outputs=form))[0].outputs[0].text)"""
    assert output(venv / "bin/python", "-c", script).strip() == "yes"
