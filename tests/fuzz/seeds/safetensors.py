import numpy as np
from safetensors.numpy import save

SOURCES = ["checkpoint/safetensors.cpp"]
WORDS = []


def seeds():
    for types in (["f2", "f8", "f4"], ["i8", "i4", "i2"], ["i1", "u1", "?"]):
        tensors = {kind: np.ones(shape, kind) for kind, shape in zip(types, [(2, 3), (), (0, 4)], strict=True)}
        file = save(tensors, metadata={"format": "pt"})
        yield file
        yield file[8 : 8 + int.from_bytes(file[:8], "little")]
