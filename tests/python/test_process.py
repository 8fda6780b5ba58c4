"""How the package behaves within a process: signals, memory, imports and exit."""

import signal
import textwrap

import httpx
import pytest
from support.package import FOLDER, run_python, start_python
from support.server import ROOT, free_port

ENDLESS = "SamplingParams(n=2000, max_tokens=1000, ignore_eos=True)"


def program(model, body):
    return "-c", f"from outrider import *\nMODEL = {str(model)!r}\n" + textwrap.dedent(body)


def test_ctrl_c_aborts_the_work_and_leaves_the_llm_usable(tiny):
    body = f"""
        import signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        llm = LLM(MODEL)
        count = lambda name: next(metric.value for metric in llm.get_metrics() if metric.name == "vllm:" + name)
        def announce():  # It runs only if the GIL is free.
            while count("generation_tokens") == 0:
                time.sleep(0.01)
            print("working", flush=True)
        threading.Thread(target=announce).start()
        try:
            llm.generate("abc", {ENDLESS})
        except KeyboardInterrupt:
            print(llm.generate("abc")[0].finished, count("num_requests_running") + count("num_requests_waiting"))
    """
    with start_python(*program(tiny, body)) as process:
        assert process.stdout.readline() == "working\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "True 0\n"


def test_deleting_an_llm_frees_its_threads_and_memory(tiny):
    body = """
        import gc, psutil
        gc.disable()
        process = psutil.Process()
        before = process.num_threads(), process.memory_info().rss
        wide = dict(load_format="dummy", hf_overrides={"intermediate_size": 200_000}, threads=3)
        first, second = LLM(MODEL, **wide), LLM(MODEL, **wide)
        outputs = first.generate("a", use_tqdm=False) + second.generate("a", use_tqdm=False)
        held = process.memory_info().rss - before[1]
        del first, second
        print(process.num_threads() - before[0], held > 5e8, process.memory_info().rss - before[1] < held / 20)
    """
    assert run_python(*program(tiny, body)) == "0 True True\n"


def test_the_interpreter_exits_cleanly_in_the_midst_of_work(tiny):
    body = f"""
        import threading, time
        llm = LLM(MODEL)
        threading.Thread(target=lambda: llm.generate("abc", {ENDLESS}), daemon=True).start()
        def encode():
            while True:
                llm.get_tokenizer().encode("abc " * 9999)
        threading.Thread(target=encode, daemon=True).start()
        time.sleep(0.3)
        print("bye")
    """
    assert run_python(*program(tiny, body)) == "bye\n"


def test_a_forked_child_is_told_to_make_its_own(tiny):
    body = """
        import os
        llm = LLM(MODEL)
        if os.fork() == 0:
            try:
                llm.generate("a")
            except RuntimeError as error:
                del llm
                print("forked" in str(error), LLM(MODEL).generate("a")[0].finished)
        else:
            print(os.wait()[1], llm.generate("a")[0].finished)
    """
    assert run_python(*program(tiny, body)) == "True True\n0 True\n"


@pytest.mark.parametrize("order", ["outrider, torch, transformers", "transformers, torch, outrider"])
def test_it_lives_beside_torch(tiny, order):
    subnormals_survive = "(torch.tensor(1e-40) * 1).item() > 0"
    code = f"import {order}; print(outrider.LLM({str(tiny)!r}).generate('a')[0].finished, {subnormals_survive})"
    assert run_python("-c", code) == "True True\n"


def test_the_import_is_light():
    assert (
        run_python("-c", "import sys, outrider; print({'torch', 'numpy', 'tqdm', 'asyncio'} & {*sys.modules})")
        == "set()\n"
    )


def test_the_older_launcher_starts_the_server(tiny):
    port = free_port()
    with start_python("-m", "outrider.entrypoints.openai.api_server", "--model", tiny, "--port", port) as process:
        try:
            while "ready in" not in (line := process.stderr.readline()):
                assert line, "the server ended"
            assert httpx.get(f"http://127.0.0.1:{port}/v1/models", trust_env=False).json()["data"][0]["id"] == str(tiny)
        finally:
            process.terminate()
    assert process.returncode == 0


def test_the_typed_keywords_are_those_of_the_table():
    assert run_python(ROOT / "scripts/write_keywords.py") == (FOLDER / "outrider/engine/keywords.py").read_text()
