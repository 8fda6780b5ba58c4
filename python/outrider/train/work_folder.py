"""What an unfinished job keeps inside its output folder. Every file survives being killed at any moment."""

import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_NAME = "unfinished"
_VERSION = 1


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """The path has its old contents or its new ones, never a part."""
    draft = path.with_name(path.name + ".part")
    write(draft)
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(path)


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Makes the output folder, and keeps other runs out of it."""
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file; --out names a folder")
    out.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(out, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"another run is training into {out}; wait for it, or name another --out") from None
        except OSError:
            pass  # Some network file systems cannot lock a folder.
        yield
    finally:
        os.close(descriptor)


class WorkFolder:
    def __init__(self, out: Path, overwrite: bool, job: Mapping[str, Any]) -> None:
        """`job` has the settings that a resumed run must share."""
        self.path = out / _NAME
        self._out = out
        self._job = dict(job)
        self._record = self.path / "job.json"
        if not overwrite and any(entry != self.path for entry in out.iterdir()):
            raise ValueError(f"{out} is not empty; name another --out, or pass --overwrite to replace the head in it")
        self.spent = self._read_spent()

    def save_spent(self, seconds: float) -> None:
        self.path.mkdir(exist_ok=True)
        record = json.dumps({"version": _VERSION, "job": self._job, "spent": seconds})
        write_whole(self._record, lambda path: path.write_text(record))

    def publish(self, write: Callable[[Path], object]) -> None:
        """Moves the files that `write` makes into the output folder, and ends the job."""
        staged = self.path / "result"
        staged.mkdir(exist_ok=True)
        write(staged)
        for file in staged.iterdir():
            file.replace(self._out / file.name)
        shutil.rmtree(self.path)

    def _read_spent(self) -> float:
        if not self.path.exists() or all(entry.name == "job.json.part" for entry in self.path.iterdir()):
            return 0
        try:
            record = json.loads(self._record.read_text())
            is_known = record["version"] == _VERSION
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            is_known = False
        if not is_known:
            raise ValueError(f"{self.path} is no job that this release can resume; remove it, or name another --out")
        if changed := [name for name, value in self._job.items() if record["job"].get(name) != value]:
            raise ValueError(
                f"{self.path} holds a job with another {' and '.join(changed)}; "
                "repeat that command to resume it, or remove the folder to start afresh"
            )
        return float(record["spent"])
