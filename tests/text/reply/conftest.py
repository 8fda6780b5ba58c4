import itertools
import json
import os
import random
import re
import subprocess
from pathlib import Path

import pytest
from support.model_turns import joined

ROOT = Path(__file__).resolve().parents[3]
# One token: a mark, or else a character. In a test's text, ¦ parts what would be a mark.
TOKEN = re.compile(r'</?[\w:]+>|<\|?[/\w"]+\|?>|<｜[\w▁]+｜>|｜DSML｜|\[/?[A-Z_]+\]|[^¦]')


@pytest.fixture(scope="session")
def probe():
    """The (kind, text) pieces that each chunk gives, and then those of the end."""
    program = ROOT / os.environ.get("OUTRIDER_BUILD_DIR", "build/dev") / "bin/reply_probe"
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:

        def ask(chunks, format=None, tools=None, reasoning=None, incremental=True, marks="qwen3", ends=()):
            request = {"format": format, "tools": tools or {}, "reasoning": reasoning, "incremental": incremental}
            print(
                json.dumps(request | {"marks": marks, "chunks": chunks, "token_ends": ends}),
                file=process.stdin,
                flush=True,
            )
            return json.loads(process.stdout.readline())

        yield ask


@pytest.fixture(scope="session")
def parse(probe):
    """The joined pieces of a text, which must be the same whole, by character and in random chunks. Unless it spells
    a mark with ¦, they must also be the same for a tokenizer that has no marks."""

    def run(marked, *settings, **named_settings):
        text = marked.replace("¦", "")
        ends = list(itertools.accumulate(len(token.encode()) for token in TOKEN.findall(marked)))
        cuts = sorted(random.Random(text).choices(range(len(text) + 1), k=len(text) // 5))
        chunks = [text[begin:end] for begin, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
        ways = [([text], ends), (chunks, ends), (list(text), () if text == marked else ends)]
        whole, *others = (joined(probe(split, *settings, **named_settings, ends=ends)) for split, ends in ways)
        assert others == [whole, whole]
        return whole

    return run
