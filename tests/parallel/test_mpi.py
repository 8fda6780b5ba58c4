"""Tensor parallelism among the processes of mpirun."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from shutil import copytree

import psutil
import pytest
from gguf import GGMLQuantizationType
from support.adapters import module_flags, save_adapter
from support.gguf_files import save_gguf
from support.models import tiny_model
from support.mpi import is_gone, mpirun, mpirun_with_overlay, rank_processes, two_hosts
from support.package import FOLDER
from support.proposers import PROPOSERS, speculation_flags
from support.replies import NO_SPECULATION, all_at_once, one_by_one, varied_requests
from support.server import Server, binary, free_port, wait_until

pytestmark = pytest.mark.filterwarnings("ignore")

REQUESTS = varied_requests(12, 150, 30)
LOADING = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}
ENDLESS = {"prompt": "a", "max_tokens": 1000, "ignore_eos": True, "n": 64}


@pytest.mark.parametrize(("ranks", "draft_size", "quantization"), [(2, 2, "none"), (3, 1, "int8")])
def test_processes_give_the_bits_of_threads(tiny, ranks, draft_size, quantization, tmp_path):
    save_adapter(tiny, tmp_path / "adapter", use_dora=True, modules_to_save=["lm_head", "norm"])
    requests = [request | {"model": ["late", None][index % 2]} for index, request in enumerate(REQUESTS)]
    flags = ["-tp", ranks, "-q", quantization, "--enable-lora"]
    with Server(tiny, *flags, *NO_SPECULATION, "--lora-modules", f"late={tmp_path / 'adapter'}") as server:
        expected = one_by_one(server, requests)
    config = PROPOSERS["eagle3"](tiny, tmp_path / "head")
    flags += speculation_flags(config, adaptive=False, draft_tensor_parallel_size=draft_size)
    with Server(tiny, *flags, launcher=mpirun(ranks), env=LOADING) as server:
        assert len(rank_processes(server)) == ranks
        loaded = server.post("/v1/load_lora_adapter", {"lora_name": "late", "lora_path": str(tmp_path / "adapter")})
        assert loaded.status_code == 200, loaded.text
        assert all_at_once(server, requests) == expected


def test_logits_larger_than_one_message(tmp_path):
    model = tiny_model(tmp_path, vocab_size=20_000)
    with Server(model, "-tp", 2) as server:
        expected = one_by_one(server, REQUESTS)
    with Server(model, "-tp", 2, launcher=mpirun(2)) as server:
        assert all_at_once(server, REQUESTS) == expected


@pytest.mark.parametrize("form", ["folder", "gguf"])
@pytest.mark.parametrize(("seen", "copies"), [("nothing", 3), ("other weights", 3), ("a copy", 0)])
def test_a_rank_is_sent_only_the_files_that_it_lacks(tmp_path, form, seen, copies):
    def save_files(folder, seed):
        model = tiny_model(folder / "folder", seed=seed)
        save_gguf(model, folder / "model.gguf", {"": GGMLQuantizationType.F32})
        save_adapter(model, folder / "adapter", seed)
        tiny_model(folder / "draft", seed=seed + 1, num_hidden_layers=1)

    files, other, temporary = tmp_path / "files", tmp_path / "other", tmp_path / "temporary"
    save_files(files, 0)
    {"nothing": other.mkdir, "other weights": lambda: save_files(other, 5), "a copy": lambda: copytree(files, other)}[
        seen
    ]()
    temporary.mkdir()
    model = files / ("folder" if form == "folder" else "model.gguf")
    flags = ["-tp", 2, *module_flags({"adapter": files / "adapter"})]
    flags += speculation_flags({"model": str(files / "draft")}, adaptive=False)
    requests = [request | {"model": ["adapter", None][index % 2]} for index, request in enumerate(REQUESTS[:4])]

    def observe(server):
        return one_by_one(server, requests), server.metrics()["vllm:spec_decode_num_accepted_tokens_total"]

    with Server(model, *flags) as server:
        expected = observe(server)
    with Server(model, *flags, launcher=mpirun_with_overlay(files, other), env={"TMPDIR": str(temporary)}) as server:
        assert observe(server) == expected
        assert server.log().count("is sent a copy") == copies
        assert not list(temporary.glob("outrider-*"))


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def test_ranks_idle_and_then_end_with_the_first(tiny):
    with Server(tiny, "-tp", 2, launcher=mpirun(2)) as server:
        one_by_one(server, REQUESTS[:1])
        ranks = rank_processes(server)
        before = cpu_seconds(ranks)
        time.sleep(2)
        assert cpu_seconds(ranks) - before < 0.3  # Spinning would take 4.
        ranks[0].terminate()
        assert server.process.wait(30) == 0, server.log()


def check_clients_hear_of(server, fault):
    """The fault comes while one client waits for a stream, and another for a whole reply."""
    with ThreadPoolExecutor() as pool:
        whole = pool.submit(server.post, "/v1/completions", ENDLESS)
        with server.http.stream("POST", "/v1/completions", json=ENDLESS | {"stream": True}) as stream:
            lines = stream.iter_lines()
            next(lines)
            wait_until(lambda: server.metrics()["vllm:num_requests_running"] == 128, "both requests to run")
            fault()
            events = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
        assert "has stopped answering" in events[-1]["error"]["message"]
        assert whole.result().status_code == 500 and "has stopped answering" in whole.result().text


@pytest.mark.parametrize(
    ("layout", "number"),
    [(("-tp", 3), signal.SIGKILL), (("-tp", 3), signal.SIGSTOP), (("-pp", 3, "-dp", 2), signal.SIGKILL)],
)
def test_when_a_rank_dies_or_hangs(tiny, layout, number):
    with Server(tiny, *layout, launcher=mpirun(3)) as server:
        ranks = rank_processes(server)
        check_clients_hear_of(server, lambda: ranks[2].send_signal(number))
        assert server.process.wait(30) != 0
        wait_until(lambda: all(map(is_gone, ranks)), "the ranks to end")


@pytest.mark.unsanitized
def test_when_a_rank_runs_out_of_memory(tiny):
    """Its buffers must grow for a step of this size."""
    with Server(tiny, "-tp", 2, "--max-num-batched-tokens", 1000, launcher=mpirun(2)) as server:
        second = rank_processes(server)[1]
        second.rlimit(psutil.RLIMIT_AS, (second.memory_info().vms,) * 2)
        response = server.post("/v1/completions", {"prompt": "a" * 1000, "max_tokens": 1})
        assert response.status_code == 500 and "rank 1" in response.text


@pytest.mark.unsanitized
def test_a_script_may_make_engines_in_turn_and_leave_one_open(tiny):
    script = f"""
import ctypes, outrider
for _ in range(2):
    llm = None
    llm = outrider.LLM({str(tiny)!r}, tensor_parallel_size=2)
    print(llm.generate("abc", outrider.SamplingParams(temperature=0), use_tqdm=False)[0].outputs[0].token_ids)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(llm))
"""
    command, env = [*mpirun(2), sys.executable, "-c", script], os.environ | {"PYTHONPATH": str(FOLDER)}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    first, second = result.stdout.splitlines()
    assert first == second != "[]"


@pytest.mark.unsanitized
def test_an_engine_may_be_destroyed_after_mpi_has_ended(tiny):
    """As one in a global variable of C++ is, whose destructor was registered before the engine was made."""
    script = f"""
import ctypes, outrider
engines, libc = [], ctypes.CDLL(None)
destroy = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: engines.clear() or print("destroyed", flush=True))
libc.__cxa_atexit(destroy, None, None)
engines.append(outrider.LLM({str(tiny)!r}, tensor_parallel_size=2))
libc.exit(0)
"""
    command, env = [*mpirun(2), sys.executable, "-c", script], os.environ | {"PYTHONPATH": str(FOLDER)}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0 and "destroyed" in result.stdout, result.stderr


@pytest.mark.parametrize("victim", ["first rank", "mpirun"])
def test_no_rank_outlives_the_server(tiny, victim):
    with Server(tiny, "-tp", 2, launcher=mpirun(2)) as server:
        ranks = rank_processes(server)
        (server.process if victim == "mpirun" else ranks[0]).kill()
        wait_until(lambda: all(map(is_gone, ranks)), "the ranks to end")


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["-tp", 3], "mpirun started 2 processes"), (["-tp", 2, "--max-model-len", 10**6], "1000000")],
)
def test_a_failed_start_ends_all_ranks(tiny, flags, message):
    command = [*mpirun(2), binary(), "serve", tiny, "--port", free_port(), *flags]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)
    assert result.returncode != 0 and message in result.stderr


def test_ranks_built_from_other_sources_are_refused(tiny, tmp_path):
    other = tmp_path / "outrider"
    other.write_bytes(re.sub(rb"\(sources \w{12}\)", b"(sources 0123456789ab)", binary().read_bytes()))
    other.chmod(0o755)
    serve = ["serve", tiny, "--port", free_port(), "-tp", 2]
    command = [*mpirun(1), binary(), *serve, ":", "-np", 1, other, *serve]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)
    assert result.returncode != 0 and "(sources 0123456789ab), but rank 0 runs" in result.stderr


@pytest.mark.unsanitized
def test_a_script_that_has_started_mpi_itself_gets_an_error(tiny):
    script = f"""
import ctypes, outrider
ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL).MPI_Init(None, None)
outrider.LLM({str(tiny)!r}, tensor_parallel_size=2)
"""
    command, env = [*mpirun(2), sys.executable, "-c", script], os.environ | {"PYTHONPATH": str(FOLDER)}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode != 0 and "MPI is already in use" in result.stderr


def test_ranks_on_two_hosts_until_the_cable_is_cut(tiny, tmp_path):
    with Server(tiny, "-tp", 2) as server:
        expected = one_by_one(server, REQUESTS)
    with (
        two_hosts(tmp_path) as (launcher, cut),
        Server(tiny, "-tp", 2, launcher=launcher, uds=tmp_path / "socket") as server,
    ):
        assert all_at_once(server, REQUESTS) == expected
        assert "Rank 1 of 2 runs on second" in server.log()
        ranks, others = rank_processes(server), psutil.Process(server.process.pid).children(recursive=True)
        try:
            check_clients_hear_of(server, cut)
            wait_until(lambda: all(map(is_gone, ranks)), "the ranks to end")
        finally:
            # mpirun and its daemon would wait minutes for each other.
            for process in (server.process, *others):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
