import subprocess

import pytest
from support.package import run_python
from support.server import ROOT, SMALL_MODEL, binary


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_python(example):
    assert "Paris" in run_python(example, SMALL_MODEL)


def test_cpp_against_the_installed_package(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    for command in [
        ["cmake", "--install", binary().parents[1], "--prefix", prefix],
        ["cmake", "-S", ROOT / "examples/cpp", "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}"],
        ["cmake", "--build", build],
    ]:
        subprocess.run(command, check=True)
    assert "Paris" in subprocess.check_output([build / "stream", SMALL_MODEL, "The capital of France is"], text=True)


def test_a_missing_library_is_named_with_its_package(tmp_path):
    hidden = "-DCMAKE_IGNORE_PATH=/usr/include;/include"
    result = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", hidden], capture_output=True, text=True
    )
    assert result.returncode != 0 and "apt-get install" in result.stderr and "libhwloc-dev" in result.stderr
