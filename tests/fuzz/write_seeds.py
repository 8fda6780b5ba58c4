"""Writes a fuzzer's first inputs to FOLDER/seeds, and its dictionary to FOLDER/dictionary.

usage: PYTHONPATH=tests python -m fuzz.write_seeds TARGET FOLDER
"""

import importlib
import re
import shutil
import sys
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "src"
TARGETS = sorted(path.stem for path in Path(__file__).with_name("seeds").glob("*.py"))
LONGEST_WORD = 64  # libFuzzer's limit.


def words_in(patterns):
    """The string literals without spaces in a parser's sources, so that a dictionary cannot go stale."""
    for pattern in patterns:
        for path in SOURCES.glob(pattern):
            code = re.sub(r"(?m)^(#include| *//).*", "", path.read_text(encoding="utf-8"))
            yield from re.findall(r'(?<=[(\[{ ])"([^"\\ \n]+)"', code)


def spell(word):
    return "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\x{byte:02x}" for byte in word.encode())


def write(target, folder):
    """Returns the seeds' paths."""
    module = importlib.import_module(f"fuzz.seeds.{target}")
    shutil.rmtree(folder / "seeds", ignore_errors=True)
    (folder / "seeds").mkdir(parents=True)
    words = {*words_in(module.SOURCES), *module.WORDS}
    lines = [f'"{spell(word)}"\n' for word in sorted(words) if len(word.encode()) <= LONGEST_WORD]
    (folder / "dictionary").write_text("".join(lines))
    paths = []
    for number, seed in enumerate(module.seeds()):
        paths.append(folder / "seeds" / f"{number:03}")
        paths[-1].write_bytes(seed)
    return paths


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
