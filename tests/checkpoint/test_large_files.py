"""Files that the Hub's storage sends only in bounded ranges. They are zeros, and holes on the disk."""

import hashlib
import json
import os

import huggingface_hub.constants
from checkpoint.mock_hub import REPOSITORY, MockHub, Reply
from support.confinement import small_disk

from checkpoint import probe

LIMIT = huggingface_hub.constants.MAX_HTTP_DOWNLOAD_SIZE
NAME = "model.safetensors"
GIB = 1 << 30


class LargeFileHub(MockHub):
    """Sends at most 1,000 bytes of a range, and after `responses` of them refuses any more."""

    def __init__(self, size, digest, responses):
        super().__init__({"config.json": b"{}", NAME: b""})
        self.size, self.digest, self.responses = size, digest, responses
        self.asked = []

    def _tree(self, url, allowed):
        entries = json.loads(super()._tree(url, allowed).body)
        entries[-1] |= {"size": self.size, "lfs": {"oid": self.digest, "size": self.size, "pointerSize": 130}}
        return Reply(body=json.dumps(entries).encode())

    def _content(self, request, name, headers):
        if name != NAME:
            return super()._content(request, name, headers)
        first, last = request.headers.get("Range", "0-").removeprefix("bytes=").split("-")
        if not last or int(last) - int(first) >= LIMIT or len(self.asked) == self.responses:
            return Reply(400)
        self.asked.append((int(first), int(last)))
        count = min(int(last) + 1 - int(first), 1000)
        return Reply(206, {"Content-Range": f"bytes {first}-{int(first) + count - 1}/{self.size}"}, bytes(count))


def fetch(hub, cache):
    try:
        return probe.run(REPOSITORY, env={"HF_ENDPOINT": hub.origin}, stage="fetch", download_dir=cache)
    finally:
        hub.close()


def test_a_file_over_the_limit_is_asked_for_in_bounded_ranges(tmp_path):
    hub = LargeFileHub(LIMIT + 1, "a" * 64, responses=3)
    with small_disk(tmp_path / "disk", 2 * LIMIT) as disk:  # It only claims the room.
        fetch(hub, disk.path)
        (partial,) = disk.path.rglob("*.incomplete")
        assert partial.stat().st_size == 3000
    assert [first for first, _ in hub.asked] == [0, 1000, 2000]


def test_ranges_join_into_the_published_file(tmp_path):
    size, digest = GIB + 700, hashlib.sha256()
    for _ in range(1024):
        digest.update(bytes(1 << 20))
    digest.update(bytes(700))
    hub = LargeFileHub(size, digest.hexdigest(), responses=2)
    partial = tmp_path / f"models--acme--tiny/blobs/{hub.digest}.incomplete"
    partial.parent.mkdir(parents=True)
    partial.touch()
    os.truncate(partial, GIB - 500)
    result = fetch(hub, tmp_path)
    assert hub.asked == [(GIB - 500, GIB - 1), (GIB, size - 1)] and b"trying again" not in result.stderr
    assert [path.stat().st_size for path in tmp_path.rglob(NAME)] == [size]
