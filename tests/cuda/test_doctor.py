"""`outrider doctor`, and through it the conformance suite on GPUs."""

import os
import re
import signal
import subprocess

import psutil
import pytest
from support.gpu import counts, emulated, outrider, real
from support.server import binary, wait_until


def assert_passes(result, device):
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(rf"^{device} passed (\d+) of \1 checks$", result.stdout, re.MULTILINE)


def test_a_host_without_a_gpu_is_healthy():
    result = outrider("doctor")
    assert_passes(result, "CPU")
    for label in ("Features", "Kernel sets .*portable", "Cores", "Memory .*limit", "GPUs +none"):
        assert re.search(f"^{label}", result.stdout, re.MULTILINE), label
    assert outrider("doctor", "--device", "cuda").returncode == 1


def test_a_virtual_gpu_conforms():
    assert_passes(outrider("doctor", "--device", "cuda", env=emulated("vgpu")), "GPU 0")


def test_the_fp8_kernels_conform():
    env = emulated(capability=90, seed=2) | {"OUTRIDER_CUDA_KERNELS": "mma-fp8"}
    assert_passes(outrider("doctor", "--device", "cuda", env=env), "GPU 0")


def test_fp8_products_conform_without_wgmma():
    env = emulated(capability=89, seed=2) | {"OUTRIDER_CUDA_KERNELS": "mma-fp8"}
    assert_passes(outrider("doctor", "--device", "cuda", "--filter", "linear", env=env), "GPU 0")


def test_a_gpu_without_bfloat16_conforms():
    assert_passes(outrider("doctor", "--device", "cuda", env=emulated("full", capability=75, seed=1)), "GPU 0")


def test_features_that_are_offered_but_fail_are_done_without():
    assert_passes(outrider("doctor", "--device", "cuda", "--filter", "passes", env=emulated("failing")), "GPU 0")


def test_a_real_gpu_conforms():
    assert_passes(outrider("doctor", "--device", "cuda", env=real()), "GPU 0")


def test_every_device_is_listed_and_checked():
    result = outrider("doctor", "--filter", "rows/gathers", env=emulated("full", gpus=2, capability=89))
    for device in ("CPU", "GPU 0", "GPU 1"):
        assert_passes(result, device)
    assert result.stdout.count("compute capability 8.9, 1.0 GiB") == 2
    assert "GPU 0" not in outrider("doctor", "--device", "cpu", "--filter", "rows", env=emulated()).stdout


def test_a_faulty_gpu_is_shown_with_its_numbers():
    result = outrider("doctor", "--filter", "linear/formats", env=emulated("faulty"))
    assert result.returncode == 1 and "GPU 0 with portable kernels did not pass" in result.stderr
    assert "CPU passed 1 of 1" in result.stdout
    assert re.search(r"linear/formats +FAILED.*\n.*row \d+, column \d+ is .* instead of", result.stdout)


@pytest.mark.parametrize("env", [emulated("old-driver"), emulated(capability=70)], ids=["old driver", "old GPU"])
def test_an_unusable_gpu_is_a_failure(env):
    result = outrider("doctor", "--filter", "rows/none", env=env)
    assert result.returncode == 1 and "CPU passed" in result.stdout


@pytest.mark.parametrize(
    "flags",
    [
        ("--device", "tpu"),
        ("--filter", "nothing"),
        ("--fix",),
        ("--skip", "1000"),
        ("--speed", "--shape", "70b"),
        ("--speed", "--part", "nothing"),
    ],
)
def test_mistakes_are_named(flags):
    result = outrider("doctor", *flags)
    assert result.returncode == 2 and flags[-1] in result.stderr


SPEED = ("doctor", "--speed", "--shape", "tiny")
UNHURRIED = ("--time-limit", 3000)


def assert_measures_everything(result):
    assert result.returncode == 0, result.stdout + result.stderr
    assert "FAILED" not in result.stdout and "not measured" not in result.stdout
    for line in (
        r"\| .* LlamaForCausalLM in int4 .* kernels",
        r"step +4 rows +[\d.]+ ms +\d+ tokens/s +\d+% of [\d.]+ GB/s",
        r"step at 48 tokens +1 rows",
        r"prompt +32 rows",
        r"matmul fp8 +40 rows .* GB/s .* Top/s",
        r"attention bfloat16 +4 rows",
        r"One stream in FP8 +\d+% of bandwidth",
        r"A step with 3 EAGLE drafts +[\d.]+ plain steps",
        r"A step with an adapter +[\d.]+ plain steps",
        r"Launch to first token +[\d.]+ s",
        r"A reply plain and with drafts +the same bits",
    ):
        assert re.search(f"^  {line}", result.stdout, re.MULTILINE), line


def test_speed_on_the_cpu(tmp_path):
    result = outrider(*SPEED, *UNHURRIED, "--filter", "rows", env={"TMPDIR": str(tmp_path)})
    assert_measures_everything(result)
    assert "OUTRIDER_CUDA_TILES" not in result.stdout and not list(tmp_path.iterdir())


@pytest.mark.parametrize("gpu", [lambda: emulated(capability=90), real], ids=["emulated", "real"])
def test_speed_on_a_gpu_compares_its_kernels(gpu):
    result = outrider(*SPEED, *UNHURRIED, "--filter", "rows/gathers", env=gpu())
    assert_measures_everything(result)
    assert re.search(r"passed 1 of 1 checks, with cuda_sm\d+_portable kernels", result.stdout)
    assert ("The model in FP8, with the mma" in result.stdout) == ("_mma-fp8 kernels" in result.stdout)
    assert result.stdout.count("The bits are the same") == 4
    assert re.search(r"The fastest tiles +OUTRIDER_CUDA_TILES=[012], at \d+%", result.stdout)
    assert len(re.findall(r"A step as one graph, .* ms, and [\d.]+ ms with its passes apart", result.stdout)) == 2


def test_speed_goes_on_after_each_fault(tmp_path):
    """Each process faults after half of the kernels that these checks take."""
    report, checks = tmp_path / "report.json", ("--filter", "rows")
    portable = {"OUTRIDER_CUDA_KERNELS": "portable"}
    outrider("doctor", "--device", "cuda", *checks, env=emulated(report=report) | portable)
    result = outrider(*SPEED, *UNHURRIED, *checks, env=emulated(fault_after=counts(report)["kernels"] // 2) | portable)
    passed, total = map(int, re.search(r"passed (\d+) of (\d+) checks", result.stdout).groups())
    assert 0 < passed == total - len(re.findall(r"FAILED: rows/\w+: it ended with status 1", result.stdout)) < total
    assert "FAILED: the part 'adapter': it ended with status 1" in result.stdout
    assert re.search(r"One stream in bfloat16 +not measured", result.stdout)
    assert result.returncode == 1 and "the portable kernels" in result.stderr


def test_speed_shows_wrong_results_with_their_numbers():
    result = outrider(*SPEED, *UNHURRIED, "--filter", "linear/formats", env=emulated("faulty", capability=75))
    assert re.search(r"FAILED: linear/formats: .*row \d+, column \d+ is .* instead of", result.stdout)
    assert result.returncode == 1 and "computes wrong results" in result.stdout


def test_speed_keeps_to_its_time_limit():
    result = outrider(*SPEED, "--time-limit", 0.2, env=emulated())
    assert "it was stopped after" in result.stdout and "no time was left" in result.stdout
    assert result.returncode == 1 and "Summary" in result.stdout


def test_an_interrupted_report_leaves_nothing(tmp_path):
    env = os.environ | emulated() | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([binary(), *SPEED], env=env, stdout=subprocess.DEVNULL) as process:
        children = []
        wait_until(lambda: children.extend(psutil.Process(process.pid).children()) or children, "a part to start")
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert not children[0].is_running() and not list(tmp_path.iterdir())
