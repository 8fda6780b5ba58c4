"""Replies with their hidden states, on disk."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

STATE_TYPE = torch.bfloat16  # Residual streams have outliers beyond float16's range.


@dataclass(frozen=True)
class Sample:
    """A prompt and its reply. The data is a 32-bit id for each token, and then states for all but the last."""

    number: int  # Of its question.
    is_held_out: bool
    prompt_length: int
    length: int
    is_cut: bool  # The model had not finished.
    offset: int

    @property
    def reply_length(self) -> int:
        return self.length - self.prompt_length


class SampleStore:
    """Two files that only grow. A sample exists once its line of the index is whole."""

    def __init__(self, folder: Path, width: int) -> None:
        self.width = width
        self.samples: list[Sample] = []
        self.bytes = 0
        self._data = (folder / "samples.bin").open("a+b")
        self._index = (folder / "samples.jsonl").open("a+b")
        self._recover()

    def close(self) -> None:
        self._data.close()
        self._index.close()

    def size_of(self, length: int) -> int:
        return 4 * length + STATE_TYPE.itemsize * self.width * (length - 1)

    def select(self, held_out: bool) -> list[Sample]:
        """In the order of asking, which unlike that of ending does not depend on timing."""
        return sorted((sample for sample in self.samples if sample.is_held_out == held_out), key=lambda s: s.number)

    def add(self, number: int, held_out: bool, prompt: list[int], reply: list[int], cut: bool, states: Tensor) -> None:
        sample = Sample(number, held_out, len(prompt), len(prompt) + len(reply), cut, self.bytes)
        for tensor in (torch.tensor(prompt + reply, dtype=torch.int32), states[: sample.length - 1]):
            self._data.write(tensor.view(torch.uint8).numpy().data)
        self._data.flush()
        self._index.write(json.dumps(asdict(sample)).encode() + b"\n")
        self._index.flush()
        self.samples.append(sample)
        self.bytes += self.size_of(sample.length)

    def tokens(self, sample: Sample) -> Tensor:
        return self._read(sample.offset, sample.length, torch.int32).long()

    def states(self, sample: Sample) -> Tensor:
        values = self._read(sample.offset + 4 * sample.length, (sample.length - 1) * self.width, STATE_TYPE)
        return values.view(-1, self.width)

    def _read(self, offset: int, count: int, dtype: torch.dtype) -> Tensor:
        buffer = bytearray(count * dtype.itemsize)
        self._data.seek(offset)
        if self._data.readinto(buffer) != len(buffer):
            raise ValueError(f"{self._data.name} was cut short during the run; run the command again")
        return torch.frombuffer(buffer, dtype=dtype)

    def _recover(self) -> None:
        """Drops whatever follows the last whole sample."""
        available = os.fstat(self._data.fileno()).st_size
        whole_lines = 0
        self._index.seek(0)
        for line in self._index:
            try:
                sample = Sample(**json.loads(line))
            except (ValueError, TypeError):
                break
            end = sample.offset + self.size_of(sample.length)
            if not line.endswith(b"\n") or end > available:
                break
            self.samples.append(sample)
            self.bytes = end
            whole_lines += len(line)
        self._index.truncate(whole_lines)
        self._data.truncate(self.bytes)
