import json
import os
import random
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


@pytest.fixture(scope="session")
def probe():
    """The (kind, text) pieces that each chunk gives, and then those of the end."""
    program = ROOT / os.environ.get("OUTRIDER_BUILD_DIR", "build/dev") / "bin/reply_probe"
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:

        def ask(chunks, format=None, tools=None, reasoning=None, incremental=True, marks="qwen3"):
            request = {"format": format, "tools": tools or {}, "reasoning": reasoning, "incremental": incremental}
            print(json.dumps(request | {"marks": marks, "chunks": chunks}), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def joined(steps):
    pieces = []
    for kind, text in (piece for step in steps for piece in step):
        assert text
        if pieces and pieces[-1][0] == kind != "call":
            text = pieces.pop()[1] + text
        pieces.append((kind, text))
    return pieces


@pytest.fixture(scope="session")
def parse(probe):
    """The joined pieces of a text, which must be the same whole, by character and in random chunks."""

    def run(text, *settings, **named_settings):
        cuts = sorted(random.Random(text).choices(range(len(text) + 1), k=len(text) // 5))
        chunks = [text[begin:end] for begin, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
        whole, *others = (joined(probe(split, *settings, **named_settings)) for split in ([text], list(text), chunks))
        assert others == [whole, whole]
        return whole

    return run
