"""What an unfinished job keeps inside its output folder. Every file survives being killed at any moment."""

import errno
import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from outrider.train.identity import Identity

WORK_NAME = "unfinished"
_VERSION = 3


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """The path has its old contents or its new ones, never a part."""
    draft = path.with_name(path.name + ".part")
    try:
        write(draft)
        _sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    _sync(path.parent)


def save_tensors(path: Path, value: object) -> None:
    def write(draft: Path) -> None:
        with draft.open("wb") as file:
            try:
                torch.save(value, file)
            except RuntimeError as error:  # PyTorch hides a failed write behind its failure to end the archive.
                raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None

    write_whole(path, write)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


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


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [name for name in {**now, **before} if before.get(name) != now.get(name)]


class WorkFolder:
    def __init__(self, out: Path, identity: Identity, identify_v2: Callable[[], Identity]) -> None:
        self.path = out / WORK_NAME
        self._out = out
        self._identity = identity
        self._record = self.path / "job.json"
        self.spent = self._read_spent(identify_v2)

    def save_spent(self, seconds: float) -> None:
        self.path.mkdir(exist_ok=True)
        job, fingerprints = self._identity.settings, self._identity.fingerprints
        record = json.dumps({"version": _VERSION, "job": job, "fingerprints": fingerprints, "spent": seconds})
        write_whole(self._record, lambda path: path.write_text(record))

    def publish(self, write: Callable[[Path], object]) -> None:
        """Moves the files that `write` makes into the output folder, and ends the job."""
        staged = self.path / "result"
        staged.mkdir(exist_ok=True)
        try:
            write(staged)
            files = list(staged.iterdir())
            for file in files:
                _sync(file)
        except OSError:
            shutil.rmtree(staged, ignore_errors=True)
            raise
        for file in files:
            file.replace(self._out / file.name)
        for folder in (self._out, self._out.resolve().parent):
            with suppress(PermissionError):  # A parent need not be readable.
                _sync(folder)
        self.remove()

    def remove(self) -> None:
        shutil.rmtree(self.path)

    def _read_spent(self, identify_v2: Callable[[], Identity]) -> float:
        if not self.path.exists() or all(entry.name == "job.json.part" for entry in self.path.iterdir()):
            return 0
        try:
            record = json.loads(self._record.read_text())
            is_known = record["version"] in (2, _VERSION)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            is_known = False
        if not is_known:
            raise ValueError(f"{self.path} is no job that this release can resume; remove it, or name another --out")
        if not any(entry.stat().st_size for entry in self.path.iterdir() if entry != self._record):
            return 0  # It ended before its first reply, so there is nothing to resume.
        identity = identify_v2() if record["version"] == 2 else self._identity
        if changed := _differences(record["job"], identity.settings):
            raise ValueError(
                f"{self.path} holds a job with another {' and '.join(changed)}; "
                "repeat that command to resume it, or remove the folder to start afresh"
            )
        if changed := _differences(record["fingerprints"], identity.fingerprints):
            raise ValueError(
                f"the files of {' and '.join(changed)} have changed since the job in {self.path} began; "
                "put the old ones back to resume it, or remove the folder to start afresh"
            )
        return float(record["spent"])
