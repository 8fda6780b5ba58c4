"""The requests that one caller has in the engine."""

import itertools
import select

from outrider import _core
from outrider.engine.reply import Job, Reply
from outrider.sampling_params import RequestOutputKind


class Exchange:
    def __init__(self, model: _core.Model) -> None:
        self._model = model
        self._inbox = _core.Inbox()
        self._keys = itertools.count()
        self._replies: dict[int, Reply] = {}
        self._open: dict[str, tuple[int, int]] = {}  # The key, and the engine's id.

    def __len__(self) -> int:
        return len(self._open)

    def fileno(self) -> int:
        """Readable when `receive` has work."""
        return self._inbox.fileno()

    def submit(self, request_id: str, job: Job, kind: RequestOutputKind, arrival_time: float | None = None) -> Reply:
        if not isinstance(request_id, str):
            raise TypeError(f"request_id must be a string, not {request_id!r}")
        if request_id in self._open:
            raise ValueError(f"request_id {request_id!r} belongs to a request that is still running")
        key = next(self._keys)
        reply = self._replies[key] = Reply(request_id, job, kind, arrival_time)
        self._open[request_id] = key, job.prepared.submit(self._inbox, key, kind is RequestOutputKind.FINAL_ONLY)
        return reply

    def abort(self, request_id: str) -> None:
        """The reply still gets its end."""
        if request_id in self._open:
            self._model.abort(self._open[request_id][1])

    def drop(self, request_id: str) -> None:
        """Nothing more is heard of the request, and its id is free at once."""
        self.abort(request_id)
        if request_id in self._open:
            del self._replies[self._open.pop(request_id)[0]]

    def drop_all(self) -> None:
        # The last first, so that the engine does not start on those that wait.
        for request_id in reversed(list(self._open)):
            self.drop(request_id)

    def wait(self, seconds: float | None = None) -> None:
        poll = select.poll()
        poll.register(self, select.POLLIN)
        poll.poll(None if seconds is None else seconds * 1000)

    def receive(self) -> list[Reply]:
        """Those that have something new to take."""
        touched = {}
        for letter in self._inbox.take():
            if (reply := self._replies.get(letter.key)) is None:
                continue
            reply.add(letter)
            if reply.finished:
                del self._replies[letter.key], self._open[reply.request_id]
            if reply.finished or reply.kind is not RequestOutputKind.FINAL_ONLY:
                touched[letter.key] = reply
        return list(touched.values())
