"""Prints python/outrider/engine/keywords.py, which shows type checkers and editors the table of options."""

import textwrap

from outrider.engine.arg_utils import declared_keywords

HEADER = '''"""Written by scripts/write_keywords.py. Those without a description are ignored or refused."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict


class Keywords(TypedDict, total=False):'''


def widened(name: str, annotation: str) -> str:
    """Python also has paths, PyTorch's types, and True for the saved token."""
    if annotation == "Any" or name in ("dtype", "hf_token"):
        return "Any"
    is_path = name.endswith(("_dir", "_path", "_model", "tokenizer", "template"))
    return f"{annotation} | os.PathLike[str] | None" if is_path else f"{annotation} | None"


def main() -> None:
    print(HEADER)
    for name, (annotation, help_text) in declared_keywords().items():
        if name == "model":
            continue
        print(f"    {name}: {widened(name, annotation)}")
        if help_text:
            print(textwrap.fill(f'"""{help_text}"""', 120, initial_indent="    ", subsequent_indent="    "))


if __name__ == "__main__":
    main()
