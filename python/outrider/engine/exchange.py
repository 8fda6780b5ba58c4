"""The requests that one caller has in the engine."""

import select

from outrider import _core
from outrider.engine.reply import Job, Reply
from outrider.sampling_params import RequestOutputKind


class Exchange:
    def __init__(self, model: _core.Model) -> None:
        self._model = model
        self._inbox = _core.Inbox()
        self._last_key = 0
        self._replies: dict[int, Reply] = {}  # By their letters' key.
        self._numbers: dict[Reply, tuple[int, int]] = {}  # That key, and the engine's id.
        self._named: dict[str, Reply] = {}

    def __len__(self) -> int:
        return len(self._replies)

    def fileno(self) -> int:
        """Readable when `receive` has work."""
        return self._inbox.fileno()

    def submit(self, request_id: str, job: Job, kind: RequestOutputKind, arrival_time: float | None = None) -> Reply:
        if not isinstance(request_id, str):
            raise TypeError(f"request_id must be a string, not {request_id!r}")
        if not isinstance(arrival_time, int | float | None):
            raise TypeError(f"arrival_time must be a number, not {arrival_time!r}")
        if request_id in self._named:
            raise ValueError(f"request_id {request_id!r} belongs to a request that is still running")
        key = self._last_key = self._last_key + 1
        reply = Reply(request_id, job, kind, arrival_time)
        self._numbers[reply] = key, job.prepared.submit(self._inbox, key, kind is RequestOutputKind.FINAL_ONLY)
        self._replies[key] = self._named[request_id] = reply
        return reply

    def find(self, request_id: str) -> Reply | None:
        return self._named.get(request_id)

    def abort(self, reply: Reply) -> None:
        """Its id is free at once, and it still gets its end."""
        if reply in self._numbers:
            self._model.abort(self._numbers[reply][1])
        self._free_id(reply)

    def drop(self, reply: Reply) -> None:
        """Nothing more is heard of it."""
        self.abort(reply)
        self._forget(reply)

    def drop_all(self) -> None:
        # The last first, so that the engine does not start on those that wait.
        for reply in reversed(list(self._numbers)):
            self.drop(reply)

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
                self._free_id(reply)
                self._forget(reply)
            if reply.finished or reply.kind is not RequestOutputKind.FINAL_ONLY:
                touched[letter.key] = reply
        return list(touched.values())

    def _free_id(self, reply: Reply) -> None:
        if self._named.get(reply.request_id) is reply:
            del self._named[reply.request_id]

    def _forget(self, reply: Reply) -> None:
        if numbers := self._numbers.pop(reply, None):
            self._replies.pop(numbers[0], None)
