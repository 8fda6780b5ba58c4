"""`outrider run`, `pull`, `list` and `rm`, with huggingface_hub as the oracle for the cache."""

import os
import re
import shutil
import subprocess

import filelock
import huggingface_hub
import pytest
from checkpoint.mock_hub import REPOSITORY, MockHub
from support.models import edit_config
from support.server import binary

MIB = 2**20


@pytest.fixture
def hub(tiny):
    server = MockHub({path.name: path.read_bytes() for path in tiny.iterdir()})
    yield server
    server.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hub"


@pytest.fixture
def outrider(hub, cache):
    def call(*arguments, status=0):
        env = os.environ | {"HF_ENDPOINT": hub.origin, "HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "0"}
        command = [binary(), *map(str, arguments)]
        result = subprocess.run(command, input="", capture_output=True, errors="replace", timeout=120, env=env)
        assert status in (None, result.returncode), result.stderr
        return result

    return call


def test_run_downloads_and_answers_as_chat_does(outrider, tiny):
    flags = ["-q", "Hello", "--temperature", 0, "--max-tokens", 8]
    result = outrider("run", REPOSITORY, *flags)
    assert result.stdout.strip() and result.stdout == outrider("chat", tiny, *flags).stdout
    assert re.search(r"The weights take \S+ KiB in b?float16\.", result.stderr)


def test_run_chooses_the_most_exact_format_that_fits(outrider, tiny, tmp_path):
    flags = ["--load-format", "dummy", "--max-num-batched-tokens", 64, "--max-num-seqs", 1, "--max-model-len", 64]
    model = shutil.copytree(tiny, tmp_path / "wide")
    # In 16 bits it takes a hundredth of the host's memory.
    gibibytes = float(re.search(r"available of (\S+) GiB", outrider("serve", tiny, "--dry-run").stdout)[1])
    edit_config(model, hidden_size=256, intermediate_size=4096, num_hidden_layers=round(1.7 * gibibytes))

    def within(thousandths):
        return [model, *flags, "--gpu-memory-utilization", thousandths / 1000]

    def fits(thousandths, quantization):
        return outrider("serve", *within(thousandths), "--dry-run", "-q", quantization, status=None).returncode == 0

    chosen = []
    for thousandths in range(2, 100):
        fitting = [name for name in ("none", "int8", "int4") if fits(thousandths, name)]
        if fitting and fitting[0] not in chosen:
            chosen.append(fitting[0])
            said = re.search("The weights take .*", outrider("run", *within(thousandths)).stderr)[0]
            assert fitting[0].replace("none", "float16") in said
            assert ("cost in quality" in said) == (fitting[0] != "none")
        if "none" in chosen:
            break
    assert chosen == ["int4", "int8", "none"]
    assert "no --quantization makes it fit" in outrider("run", *within(1), status=1).stderr


def test_pull_fills_the_cache_that_list_shows_and_rm_empties(outrider, hub, cache):
    assert "has no model" in outrider("list").stderr
    outrider("pull", REPOSITORY)
    hub.requests.clear()
    assert outrider("complete", REPOSITORY, "-q", "Hello").stdout and not hub.requests

    (repository,) = huggingface_hub.scan_cache_dir(cache).repos
    name, size, unit, day = outrider("list").stdout.splitlines()[1].split()
    assert name == repository.repo_id and re.fullmatch(r"\d{4}-\d\d-\d\d", day)
    assert float(size) * {"KiB": 1024, "MiB": MIB}[unit] == pytest.approx(repository.size_on_disk, rel=0.05)

    shutil.copytree(repository.repo_path, cache / "models--gpt2", symlinks=True)
    (cache / "datasets--acme--text").mkdir()
    assert outrider("list", "--names").stdout.split() == [REPOSITORY, "gpt2"]
    outrider("rm", REPOSITORY)
    assert sorted(path.name for path in cache.glob("*--*")) == ["datasets--acme--text", "models--gpt2"]


@pytest.mark.parametrize("wrong", ["acme/tin", "acme", "..", "", "acme/tiny:Q4_0", "acme/tiny/../tiny", "--force"])
def test_rm_deletes_nothing_if_one_name_is_wrong(outrider, wrong):
    outrider("pull", REPOSITORY)
    assert f"'{wrong}' is not a model" in outrider("rm", REPOSITORY, wrong, status=2).stderr
    assert outrider("list", "--names").stdout.split() == [REPOSITORY]


def test_rm_spares_a_download_and_whatever_a_link_leads_to(outrider, cache):
    outrider("pull", REPOSITORY)
    shared = cache / "blobs/ab/abcd"
    shared.parent.mkdir(parents=True)
    shared.write_bytes(bytes(3 * MIB))
    (cache / "models--acme--tiny/blobs/other").symlink_to(shared)
    with filelock.FileLock(cache / ".locks/models--acme--tiny/other.lock"):
        assert "is being downloaded" in outrider("rm", REPOSITORY, status=1).stderr
    (cache / "models--acme--moved").symlink_to(shared.parent)
    assert "is a link to" in outrider("rm", "acme/moved", status=1).stderr
    (cache / "models--acme--moved").unlink()
    assert re.search(r"3(\.0+)? MiB more is in the store", outrider("rm", REPOSITORY).stderr)
    assert shared.exists() and not outrider("list", "--names").stdout
