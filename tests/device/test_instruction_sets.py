"""One binary serves on every CPU."""

import platform
import subprocess

import pytest
from support.refusal import refusal
from support.replies import prompt_scores, random_tokens
from support.server import Server, binary

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="these name x86 CPUs")


@pytest.mark.unsanitized
def test_kernels_share_no_code_with_the_rest():
    """The linker keeps one copy of an inline function, which must not be one that needs a newer CPU."""
    folders = list((binary().parents[1] / "src/device/CMakeFiles").glob("outrider_*_avx*.dir"))
    assert len(folders) == 8
    for folder in folders:
        namespace = "outrider::cpu::" + folder.name.removesuffix(".dir").split("_", 2)[2] + "::"
        command = ["nm", "--demangle", "--defined-only", "--extern-only", *folder.rglob("*.o")]
        symbols = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
        code = [symbol for symbol in symbols if symbol.split()[1] in "TW"]
        assert code and [symbol for symbol in code if namespace not in symbol] == []


@pytest.mark.unsanitized
@pytest.mark.parametrize(("cpu", "kernels"), [("Nehalem", "portable"), ("Haswell", "avx2")])
def test_an_older_cpu_gets_the_kernels_that_it_can_run(tiny, cpu, kernels):
    tokens = random_tokens(30)
    flags = ["--dtype", "float32", "--kv-cache-memory-bytes", "8M"]
    with Server(tiny, *flags) as server:
        native = prompt_scores(server, tokens)
    with Server(tiny, *flags, launcher=["qemu-x86_64", "-cpu", cpu]) as server:
        assert f"{kernels} kernels" in server.log()
        assert prompt_scores(server, tokens) == pytest.approx(native, abs=1e-4)


def test_kernels_that_the_cpu_lacks_are_refused(tiny, monkeypatch):
    monkeypatch.setenv("OUTRIDER_KERNELS", "neon")
    assert "portable" in refusal(tiny)
