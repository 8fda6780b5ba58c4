"""Whole servers whose downloads are cut, killed, shared or short of room."""

import contextlib
import dataclasses
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import pytest
from checkpoint.mock_hub import COMMIT, REPOSITORY, MockHub
from support.confinement import small_disk
from support.refusal import refusal
from support.replies import answer
from support.server import Server, binary, free_port, wait_until

REQUEST = {"prompt": "Hello", "max_tokens": 8, "logprobs": 1}
STORED = "/storage/model.safetensors"
PART = 100_000


@pytest.fixture(scope="module")
def expected(tiny):
    with Server(tiny) as server:
        return answer(server, REQUEST)


class Site:
    """A hub with the model, and a cache for it."""

    def __init__(self, model, cache):
        self.hub = MockHub({path.name: path.read_bytes() for path in model.iterdir()})
        self.cache = cache

    @property
    def env(self):
        own = {"HF_ENDPOINT": self.hub.origin, "HF_HUB_CACHE": str(self.cache), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        return os.environ | own | {"HF_HUB_OFFLINE": "0", "HF_HUB_DOWNLOAD_TIMEOUT": "600", "no_proxy": "*"}

    def answer(self):
        with Server(REPOSITORY, env=self.env) as server:
            return answer(server, REQUEST)

    @contextlib.contextmanager
    def starting(self):
        command = [binary(), "serve", REPOSITORY, "--port", str(free_port())]
        with subprocess.Popen(command, env=self.env, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def python_download(self):
        huggingface_hub.snapshot_download(REPOSITORY, endpoint=self.hub.origin, cache_dir=self.cache, token=False)

    def pause_weights(self):
        """The next download of them stops after PART bytes, until the event that this returns is set."""
        go_on = threading.Event()
        self.hub.spoil(STORED, lambda _, reply: dataclasses.replace(reply, pause=(PART, go_on)))
        return go_on

    def partial_sizes(self):
        return [path.stat().st_size for path in self.cache.rglob("*.incomplete")]

    def await_pause(self):
        wait_until(lambda: self.hub.gets(STORED) and PART in self.partial_sizes(), "part of the weights")

    def ranges(self):
        return [request.headers.get("Range") for request in self.hub.gets(STORED)]

    def snapshot(self):
        return {path.name: path.read_bytes() for path in self.cache.glob(f"*/snapshots/{COMMIT}/*")}

    def assert_sound(self):
        assert self.snapshot() == self.hub.files and self.partial_sizes() == []


@pytest.fixture
def site(tiny, tmp_path):
    made = Site(tiny, tmp_path / "hub")
    yield made
    made.hub.close()


def test_every_reply_is_cut_half_way(site, expected):
    for part in ["/revision/", "/tree/", "/config.json", "/tokenizer.json", STORED]:
        site.hub.spoil(part, lambda _, reply: dataclasses.replace(reply, cut_at=len(reply.body) // 2))
    assert site.answer() == expected
    site.assert_sound()


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_a_server_is_stopped_half_way(site, expected, stop):
    go_on = site.pause_weights()
    with site.starting() as process:
        site.await_pause()
        getattr(process, stop)()
        process.wait(60)
    go_on.set()
    assert "model.safetensors" not in site.snapshot()
    assert site.answer() == expected and site.ranges() == [None, f"bytes={PART}-"]
    site.assert_sound()


@pytest.mark.parametrize("first_is_killed", [False, True])
def test_a_second_server_waits_for_the_first_or_takes_over(site, expected, first_is_killed):
    go_on = site.pause_weights()
    with site.starting() as first:
        site.await_pause()
        with site.starting() as second:
            assert any("Waiting for another download" in line for line in second.stderr)
            if first_is_killed:
                first.kill()
                first.wait(60)
            go_on.set()
            assert any("ready in" in line for line in second.stderr)
    assert site.ranges() == ([None, f"bytes={PART}-"] if first_is_killed else [None])
    site.assert_sound()
    assert site.answer() == expected


def test_servers_and_the_python_client_start_together(site, expected):
    with ThreadPoolExecutor(4) as pool:
        servers = [pool.submit(site.answer) for _ in range(3)]
        site.python_download()
        assert [server.result() for server in servers] == [expected] * 3
    assert site.ranges() == [None] and huggingface_hub.scan_cache_dir(site.cache).warnings == []
    site.assert_sound()


def test_a_server_waits_for_the_python_client(site):
    go_on = site.pause_weights()
    with ThreadPoolExecutor(1) as pool:
        download = pool.submit(site.python_download)
        wait_until(site.ranges, "the Python client to ask for the weights")
        with site.starting() as process:
            assert any("another download of model.safetensors" in line for line in process.stderr)
            go_on.set()
            assert any("ready in" in line for line in process.stderr)
        download.result()
    assert site.ranges() == [None]
    site.assert_sound()


def test_a_disk_with_any_amount_too_little(site, expected, tmp_path):
    """Each amount stops the download at another file."""
    with small_disk(tmp_path / "disk", 2 << 20) as disk:
        for pages in [*range(8), 50]:
            site.cache = disk.path / str(pages)
            disk.fill(leaving=pages * 4096)
            message = refusal(REPOSITORY, env=site.env)
            assert "make room" in message and "--download-dir" in message
            assert site.snapshot().items() <= site.hub.files.items() and 0 not in site.partial_sizes()
            disk.make_room()
        assert site.answer() == expected
        site.assert_sound()


def test_another_program_fills_the_disk_half_way(site, expected, tmp_path):
    with small_disk(tmp_path / "disk", 2 << 20) as disk:
        site.cache = disk.path / "hub"
        go_on = site.pause_weights()
        with site.starting() as process:
            site.await_pause()
            disk.fill()
            go_on.set()
            log = process.communicate(timeout=60)[1]
        assert process.returncode == 1 and log.count("error:") == 1 and "No space left on device; make room" in log
        (kept,) = site.partial_sizes()
        disk.make_room()
        assert site.answer() == expected and site.ranges() == [None, f"bytes={kept}-"]
        site.assert_sound()


def test_a_limit_on_the_size_of_files_is_an_error_and_no_crash(site):
    command = ["prlimit", f"--fsize={PART}", binary(), "serve", REPOSITORY, "--port", str(free_port())]
    result = subprocess.run(command, env=site.env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "File too large" in result.stderr
