"""Full disks under the packed cache and a batch's output."""

import json
import subprocess

import pytest
from support.confinement import small_disk
from support.replies import prompt_scores, random_tokens
from support.server import Server, binary


def quantized_scores(model, *flags, **options):
    with Server(model, "-q", "int8", *flags, **options) as server:
        return prompt_scores(server, random_tokens(30)), server.log()


@pytest.fixture(scope="module")
def expected(tiny):
    return quantized_scores(tiny, "--packed-cache-size", 0)[0]


def test_the_packed_cache_leaves_room_on_its_disk(tiny, expected, tmp_path):
    with small_disk(tmp_path / "disk", 1 << 20) as disk:
        cache = disk.path / "packed"
        disk.fill(leaving=200 << 10)
        for _ in range(2):
            scores, log = quantized_scores(tiny, "--packed-cache-dir", cache)
            assert scores == expected and log.count("its disk is nearly full") == 1 and "damaged" not in log
            assert any(cache.iterdir()) and disk.free() >= 96 << 10
        disk.make_room()
        scores, log = quantized_scores(tiny, "--packed-cache-dir", cache)
        assert scores == expected and "cannot keep" not in log


def test_a_packed_file_that_cannot_be_finished_is_removed(tiny, expected, tmp_path):
    scores, log = quantized_scores(tiny, "--packed-cache-dir", tmp_path, launcher=["prlimit", "--fsize=4096"])
    assert scores == expected and log.count("cannot keep quantized weights") == 1
    assert list(tmp_path.iterdir()) == []


def test_a_batch_goes_on_wherever_the_disk_stopped_it(tiny, tmp_path):
    def run(output):
        command = [binary(), "run-batch", "-i", requests, "-o", output, "--model", tiny]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def replies(output):
        return [json.loads(line)["response"]["body"]["choices"] for line in output.read_text().splitlines()]

    requests = tmp_path / "requests.jsonl"
    bodies = [{"prompt": f"Line {i}", "max_tokens": 40 - i, "ignore_eos": True, "temperature": 0} for i in range(40)]
    lines = [{"custom_id": str(i), "method": "POST", "url": "/v1/completions", "body": b} for i, b in enumerate(bodies)]
    requests.write_text("\n".join(map(json.dumps, lines)))
    assert run(tmp_path / "whole.jsonl").returncode == 0
    size = (tmp_path / "whole.jsonl").stat().st_size
    with small_disk(tmp_path / "disk", 1 << 20) as disk:
        output = disk.path / "results.jsonl"
        for room in (0, size // 2, size * 3 // 2):  # For nothing, for some results, and for all but their sorted copy.
            disk.fill(leaving=room)
            failed = run(output)
            assert failed.returncode == 1 and failed.stderr.count("error:") == 1 and "make room" in failed.stderr
            disk.make_room()
            assert list(disk.path.iterdir()) == ([output] if room else [])
            assert run(output).returncode == 0 and replies(output) == replies(tmp_path / "whole.jsonl")
            output.unlink()
