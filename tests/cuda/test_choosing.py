"""Which device a start gets, how much of its memory, and the one message of a start that cannot have it."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support.gpu import EMULATED_MODULE, LIBRARIES, MODULE, emulated, outrider
from support.package import FOLDER
from support.refusal import refusal
from support.server import binary

MIB = 2**20


def plan(model, *flags, **options):
    result = outrider("serve", model, "--dry-run", *flags, **options)
    assert result.returncode == 0, result.stderr
    return dict(re.split(r"  +", line) for line in result.stdout.splitlines()) | {"log": result.stderr}


def mebibytes(text):
    number, unit = re.search(r"([\d.]+) ([KMG])iB", text).groups()
    return float(number) * {"K": 1 / 1024, "M": 1, "G": 1024}[unit]


def driver(folder, status):
    """The environment of a host whose driver starts with this status, and does nothing else."""
    source = f"#include <stdlib.h>\nint cuInit(unsigned flags) {{ return {status}; }}"
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", folder / "libcuda.so.1"], input=source, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": "0"}


@pytest.fixture
def installed(tmp_path):
    """The program, with no module beside it."""
    (tmp_path / "bin").mkdir()
    return shutil.copy(binary(), tmp_path / "bin")


def test_a_gpu_is_taken_and_named(tiny):
    rows = plan(tiny, env=emulated(capability=86))
    assert "compute capability 8.6" in rows["Device"] and rows["Device"] in rows["log"]
    assert rows["GPU memory"].endswith("of 1.0 GiB")


@pytest.mark.parametrize(
    ("env", "flags"),
    [
        (emulated("no-driver"), ()),
        (emulated("no-gpu"), ()),
        (emulated() | {"CUDA_VISIBLE_DEVICES": ""}, ()),
        (emulated() | {"CUDA_VISIBLE_DEVICES": "-1"}, ()),
        (emulated("old-driver"), ("--device", "cpu")),
    ],
)
def test_the_cpu_serves_without_a_gpu_or_when_asked(tiny, env, flags):
    assert plan(tiny, *flags, env=env)["Device"] == "CPU"


@pytest.mark.parametrize(
    ("env", "device", "cause"),
    [
        (emulated("no-driver"), "cuda", "driver"),
        (emulated("no-gpu"), "cuda", "GPU"),
        (emulated() | {"CUDA_VISIBLE_DEVICES": ""}, "cuda", "CUDA_VISIBLE_DEVICES"),
        (emulated("old-driver"), "auto", "driver"),
        (emulated(capability=70), "auto", "7.5"),
        (emulated("oom"), "auto", "memory"),
        (emulated("faulty"), "auto", "computes wrong results"),
        (emulated() | {"OUTRIDER_CUDA_MODULE": "/nowhere.so"}, "auto", "/nowhere.so"),
        (emulated() | {"OUTRIDER_CUDA_MODULE": str(LIBRARIES / "libnccl_emulated.so")}, "auto", "of this version"),
    ],
)
def test_a_gpu_that_cannot_be_used_stops_the_start(tiny, env, device, cause):
    message = refusal(tiny, "--device", device, env=os.environ | env)
    assert cause in message and "--device cpu" in message


def test_an_integrated_gpu_may_have_what_the_page_cache_holds(tiny):
    # Its driver says that 24 MiB are free.
    assert mebibytes(plan(tiny, env=emulated("integrated", memory=1536 * MIB))["GPU memory"]) > 512


def test_too_few_gpus_stop_the_start(tiny):
    assert "--tensor-parallel-size" in refusal(tiny, "--tensor-parallel-size", 2, env=os.environ | emulated())


def test_a_build_without_the_module_asks_the_driver(tiny, installed, tmp_path):
    no_device = 100
    assert plan(tiny, env=driver(tmp_path, no_device), program=installed)["Device"] == "CPU"
    result = outrider("serve", tiny, env=driver(tmp_path, 0), program=installed)
    assert result.returncode == 1 and "has no CUDA module" in result.stderr and "--device cpu" in result.stderr


@pytest.mark.parametrize("name", ["NCCL_CUMEM_ENABLE", "NCCL_CUMEM_HOST_ENABLE"])
def test_nccl_is_kept_from_the_virtual_memory_api_unless_asked(tiny, installed, tmp_path, name):
    env = driver(tmp_path, f'getenv("{name}") && *getenv("{name}") == \'0\' ? 100 : 0')
    assert plan(tiny, env=env, program=installed)["Device"] == "CPU"
    assert "has no CUDA module" in outrider("serve", tiny, env=env | {name: "1"}, program=installed).stderr


def test_the_program_finds_the_module_of_its_installation(tiny, installed, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / MODULE.name).symlink_to(EMULATED_MODULE)
    assert "compute capability" in plan(tiny, env=driver(tmp_path, 0), program=installed)["Device"]


@pytest.mark.unsanitized
def test_the_python_package_finds_its_module(tiny, tmp_path):
    package = shutil.copytree(FOLDER / "outrider", tmp_path / "outrider", ignore=shutil.ignore_patterns("bin", "lib"))
    (package / "lib").mkdir()
    (package / "lib" / MODULE.name).symlink_to(EMULATED_MODULE)
    script = f"""
from outrider import LLM, SamplingParams
(reply,) = LLM({str(tiny)!r}, kv_cache_memory_bytes=2**22).generate("a", SamplingParams(max_tokens=3, ignore_eos=True))
print(len(reply.outputs[0].token_ids))
"""
    env = os.environ | driver(tmp_path, 0) | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, timeout=300)
    assert result.stdout == "3\n" and "passed its self-test" in result.stderr, result.stderr


@pytest.mark.skipif(not MODULE.exists(), reason="needs the module that `scripts/test cuda` builds with nvcc")
def test_the_real_module_loads_and_needs_no_library_of_nvidias():
    env = {"OUTRIDER_CUDA_MODULE": str(MODULE), "CUDA_VISIBLE_DEVICES": "-1"}
    result = outrider("doctor", "--filter", "rows/none", env=env)
    assert result.returncode == 0 and re.search("^GPUs +none", result.stdout, re.MULTILINE), result.stderr
    needed = subprocess.run(["readelf", "--dynamic", MODULE], capture_output=True, text=True, check=True).stdout
    assert not re.search(r"NEEDED.*lib(cu|nv|nccl)", needed)


def test_the_cache_fills_the_share_of_the_gpu(tiny):
    def cache(*flags):
        return mebibytes(plan(tiny, *flags, env=emulated("full", memory=200 * MIB))["KV cache"])

    default, half = cache(), cache("--gpu-memory-utilization", 0.5)
    assert default - half == pytest.approx((0.92 - 0.5) * 200, abs=0.2)
    assert 5 < half < 100 - 64
    assert cache("--max-num-batched-tokens", 4096) < default - 10
    assert cache("--gpu-memory-utilization", 0.01, "--kv-cache-memory-bytes", 100 * MIB) == 100


def test_a_share_beyond_what_is_free_is_lowered(tiny):
    rows = plan(tiny, "--gpu-memory-utilization", 1, "--enable-lora", env=emulated(memory=200 * MIB))
    assert "that is free is used" in rows["log"]
    assert mebibytes(rows["Total"]) < mebibytes(rows["GPU memory"]) - 64
    assert mebibytes(rows["Adapters"]) > 0


@pytest.mark.parametrize(
    ("memory", "flags", "remedy"),
    [
        (40, (), "--quantization"),
        (200, ("--gpu-memory-utilization", 0.1), "raise --gpu-memory-utilization"),
        (200, ("--kv-cache-memory-bytes", "1G"), "lower --kv-cache-memory-bytes"),
    ],
)
def test_too_little_memory_is_explained(tiny, memory, flags, remedy):
    message = refusal(tiny, *flags, env=os.environ | emulated(memory=memory * MIB))
    assert "not enough" in message and remedy in message


@pytest.mark.parametrize(("memory", "quantization"), [(177, "int8"), (126, "int4")])
def test_the_quantization_that_is_advised_fits(tiny, memory, quantization):
    sizes = '{"hidden_size": 512, "intermediate_size": 7680}'  # 92 MiB in 16 bits.
    flags = ["--load-format", "dummy", "--hf-overrides", sizes, "--max-num-batched-tokens", 64, "--max-num-seqs", 4]
    env = emulated("full", memory=memory * MIB)
    assert f"it fits with --quantization {quantization} (" in refusal(tiny, *flags, env=os.environ | env)
    assert plan(tiny, *flags, "-q", quantization, env=env)["Longest request"] == "1024 tokens"
