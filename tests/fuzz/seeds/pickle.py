import collections
import io

import torch

SOURCES = ["checkpoint/torch_file.cpp"]
WORDS = [
    *(f"ctorch\n{kind}Storage\n" for kind in ("Float", "BFloat16", "Half", "Double", "Long", "Short", "Char", "Bool")),
    *(f"ctorch._utils\n_rebuild_{kind}\n" for kind in ("tensor_v2", "tensor_v3", "parameter", "parameter_with_state")),
    "ccollections\nOrderedDict\n",
    "ctorch\nSize\n",
]


def states():
    matrix = torch.arange(12.0).reshape(3, 4)
    labelled = torch.ones(2)
    labelled.note = 0.5
    yield {"a": matrix, "b": matrix.T[1:], "c": matrix[0].expand(2, 4)}
    yield {"step": 2**40, "model": collections.OrderedDict(a=torch.nn.Parameter(matrix.bfloat16()))}
    yield {"a": torch.tensor(7), "b": labelled, "c": torch.ones(0, 2, dtype=torch.bool)}


def saved(state, **options):
    file = io.BytesIO()
    torch.save(state, file, **options)
    return file.getvalue()


def seeds():
    for state in states():
        yield saved(state)
        for protocol in (2, 4):
            yield saved(state, pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    yield saved({"a": torch.ones(2).to(torch.float8_e4m3fn)})
