"""A small disk and a made-up cgroup, each in a mount namespace of its own, so that no other process sees them."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

PRIVATE_MOUNTS = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]


def require_mounts():
    if subprocess.run([*PRIVATE_MOUNTS, "true"], capture_output=True).returncode != 0:
        pytest.skip("mount namespaces are not permitted here")


class Disk:
    def __init__(self, path):
        self.path = path
        self._ballast = path / "ballast"

    def free(self):
        status = os.statvfs(self.path)
        return status.f_bavail * status.f_frsize

    def fill(self, leaving=0):
        with self._ballast.open("ab") as file:
            file.write(bytes(self.free() - leaving))

    def make_room(self):
        self._ballast.unlink()


@contextlib.contextmanager
def small_disk(folder, size):
    """A tmpfs, which is reached through the process that holds it and ends with that process."""
    require_mounts()
    folder.mkdir()
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && echo mounted && exec cat'
    command = [*PRIVATE_MOUNTS, "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("a tmpfs cannot be mounted here")
        yield Disk(Path(f"/proc/{holder.pid}/root{folder}"))


def seeming_cgroup(folder, memory):
    """A launcher whose command reads that it has so many bytes. The kernel does not hold it to them."""
    require_mounts()
    folder.mkdir(exist_ok=True)
    (folder / "memory.max").write_text(f"{memory}\n")
    (folder / "cgroup").write_text("0::/\n")
    (folder / "mountinfo").write_text(f"30 20 0:26 / {folder} rw - cgroup2 cgroup2 rw\n")
    script = 'for name in cgroup mountinfo; do mount -n --bind "$0/$name" /proc/$$/$name || exit; done; exec "$@"'
    return [*PRIVATE_MOUNTS, "sh", "-c", script, str(folder)]


def seeming_host(folder, memory):
    """Likewise, but it may be more than this machine has."""
    require_mounts()
    folder.mkdir(exist_ok=True)
    (folder / "meminfo").write_text(f"MemTotal: {memory >> 10} kB\nMemAvailable: {memory >> 10} kB\n")
    script = 'mount -n --bind "$0/meminfo" /proc/meminfo && exec "$@"'
    return [*PRIVATE_MOUNTS, "sh", "-c", script, str(folder), *seeming_cgroup(folder, memory)]
