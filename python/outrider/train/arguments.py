"""The command line."""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from outrider.engine.arg_utils import EngineArgs


@dataclass(frozen=True)
class Arguments:
    model: str
    method: str | None  # None leaves it to the job.
    prompts: list[Path]
    out: Path
    overwrite: bool
    adapter: str | None
    init: str | None
    minutes: float
    max_tokens: int
    draft_vocab_size: int | None
    max_disk_gib: float
    engine: dict[str, Any]  # The keywords that were given.


def _above(bound: int, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not bound < value < math.inf:
            raise argparse.ArgumentTypeError(f"must be a number above {bound}, not {text}")
        return value

    return number


def _own_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="outrider train-draft",
        description="Trains a draft head on a model's own replies to your prompts. An interrupted run resumes.",
        epilog="The engine's flags, such as --quantization and --threads, apply too: see `outrider serve --help`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model_name", metavar="MODEL", help="a folder or a Hub id")
    add(
        "--method",
        choices=["eagle3", "dspark", "eagle", "medusa", "mlp_speculator"],
        help="default: eagle3, or dspark if the time and the disk allow 50 million reply tokens",
    )
    add(
        "--prompts",
        metavar="FILE",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        help="text with a prompt a line, JSON, JSON Lines or run-batch input",
    )
    add("--out", metavar="DIR", type=Path, required=True, help="where the head goes")
    add("--overwrite", action="store_true", help="replace the draft head in DIR, but never a model")
    add("--adapter", metavar="PATH", help="train for this LoRA adapter")
    add("--init", metavar="HEAD", help="start from this head, and keep its shape and vocabulary")
    add("--minutes", metavar="N", type=_above(0, float), default=30, help="for the whole job (default: 30)")
    add("--max-tokens", metavar="N", type=_above(2, int), default=256, help="in each reply (default: 256)")
    add("--draft-vocab-size", metavar="N", type=_above(1, int), help="default: fitted to the replies")
    add("--max-disk-gib", metavar="N", type=_above(0, float), default=32, help="for hidden states (default: 32)")
    return parser


def parse_arguments(words: Sequence[str]) -> Arguments:
    parser = _own_parser()
    # The help is fixed before the engine's many flags, which would bury this command's own.
    usage, help_text = parser.format_usage(), parser.format_help()
    if "--help" in words or "-h" in words:
        print(help_text, end="")
        parser.exit()
    parser.usage = usage.removeprefix("usage: ").rstrip()
    given = EngineArgs.add_cli_args(parser).parse_args(words)
    if given.model is not None:
        parser.error("name the model once, as MODEL")
    if given.draft_vocab_size and (given.init or given.method == "mlp_speculator"):
        parser.error("--draft-vocab-size cannot change the vocabulary of --init, or reduce an mlp_speculator's")
    given.model = given.model_name
    given.engine = EngineArgs.from_cli_args(given).given()
    return Arguments(**{field.name: getattr(given, field.name) for field in fields(Arguments)})
