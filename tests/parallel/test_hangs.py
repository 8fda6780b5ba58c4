"""A rank that hangs ends the server with one error. OUTRIDER_PATIENCE=20 runs these with the default patience."""

import os
import subprocess
import sys
import time

import pytest
from support.gpu import emulated
from support.mpi import mpirun, rank_processes
from support.replies import complete
from support.server import Server, binary
from support.threads import thread_frozen

PATIENCE = float(os.environ.get("OUTRIDER_PATIENCE", "1.5"))
IMPATIENT = {"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": str(PATIENCE)}


def check_ends(server, began, cause):
    assert server.process.wait(30) != 0
    assert time.monotonic() - began < PATIENCE + 10
    (error,) = [line for line in server.log().splitlines() if "cannot go on" in line and "rank 1 " not in line]
    assert cause in error


def check_client_hears(server):
    response = server.post("/v1/completions", {"prompt": ["a", "b"]})
    assert response.status_code == 500 and "has not answered" in response.text


@pytest.mark.parametrize("flag", ["-tp", "-pp"])
def test_a_thread_that_hangs(tiny, flag):
    with Server(tiny, flag, 2, env=IMPATIENT) as server:
        began = time.monotonic()
        with thread_frozen(server.process.pid, "outrider-rank"):
            check_client_hears(server)
        check_ends(server, began, "a rank has not answered")


def test_a_stage_whose_process_lives_on(tiny):
    with Server(tiny, "-pp", 2, launcher=mpirun(2), env=IMPATIENT) as server:
        began = time.monotonic()
        with thread_frozen(rank_processes(server)[1].pid, "outrider"):
            check_client_hears(server)
        check_ends(server, began, "a rank has not answered")


@pytest.mark.parametrize(
    ("flags", "call"), [(("-tp", 2), "wait 1"), (("-dp", 2), "wait 1"), (("-pp", 2), "cudaFree 1")]
)
def test_a_gpu_that_hangs(tiny, flags, call, tmp_path):
    env = emulated("full", gpus=2, hang=tmp_path / "hang") | IMPATIENT
    with Server(tiny, *flags, "--dev-mode", "--kv-cache-memory-bytes", "12M", env=env) as server:
        complete(server, [1], max_tokens=1)
        (tmp_path / "hang").write_text(call)
        began = time.monotonic()
        if call.startswith("wait"):
            check_client_hears(server)
        else:
            with server.connect() as client:
                client.sendall(b"POST /sleep HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n")
                server.process.wait(30)
        check_ends(server, began, "a rank" if call.startswith("wait") else "the GPU's driver")


SLEEPER = """
import pathlib, sys, outrider
llm = outrider.LLM(sys.argv[1], kv_cache_memory_bytes=12 << 20)
pathlib.Path(sys.argv[2]).write_text("cudaFree 0")
try:
    llm.sleep()
except Exception as error:
    print(error)
"""


@pytest.mark.unsanitized
def test_a_python_call_that_hangs_in_the_driver_raises(tiny, tmp_path):
    env = os.environ | emulated("full", hang=tmp_path / "hang") | IMPATIENT
    env["PYTHONPATH"] = str(binary().parents[1] / "python")
    command = [sys.executable, "-c", SLEEPER, tiny, tmp_path / "hang"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE + 30)
    assert done.returncode == 0 and "the GPU's driver has not answered" in done.stdout, done.stderr
