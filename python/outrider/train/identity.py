"""What a resumed job must share with the run that began it."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from outrider import _core
from outrider.engine.arg_utils import read_options
from outrider.train.arguments import Arguments
from outrider.train.prompts import Prompts

# Each question has its own seed, and a head does not mind how its samples were rounded.
_INDIFFERENT_OPTIONS = ("seed", "logprobs-mode", "tensor-parallel-size")

_KEYWORDS_V2 = ("revision", "dtype", "quantization", "kv_cache_dtype", "tokenizer", "chat_template")
_ENDINGS_V2 = (
    ".safetensors",
    ".bin",
    ".gguf",
    ".pt",
    ".pth",
    "config.json",
    "tokenizer.json",
    "tokenizer.model",
    ".jinja",
)
_BLOCKS_V2, _BLOCK_BYTES_V2 = 1024, 4096


@dataclass(frozen=True)
class Identity:
    """Both are by flag."""

    settings: dict[str, Any]
    fingerprints: dict[str, str]  # Of files.


def identify(arguments: Arguments, prompts: Prompts) -> Identity:
    """Files are known by all their contents, wherever they are."""
    options, _ = read_options(arguments.engine)
    decisive, hashes = _core.identify_model(options)
    for flag, name in ("--adapter", arguments.adapter), ("--init", arguments.init):
        if name:
            hashes[flag] = _core.hash_checkpoint(name, options, flag == "--adapter")
    settings = {f"--{name}": value for name, value in decisive.items() if name not in _INDIFFERENT_OPTIONS}
    return Identity(_own_settings(arguments, prompts) | settings, {flag: f"{n:016x}" for flag, n in hashes.items()})


def identify_v2(arguments: Arguments, prompts: Prompts, folders: Mapping[str, Path]) -> Identity:
    """As a work folder of version 2 has it: by paths, and by samples of the files. It must not change."""
    settings = _own_settings(arguments, prompts)
    settings |= {_flag(keyword): arguments.engine.get(keyword) for keyword in _KEYWORDS_V2}
    fingerprints = {}
    for flag, name in ("MODEL", arguments.model), ("--adapter", arguments.adapter), ("--init", arguments.init):
        settings[flag] = os.path.realpath(name) if name and os.path.exists(name) else name
        if name:
            folder = folders[flag]  # One from the Hub is named for its commit.
            fingerprints[flag] = _sample(folder) if os.path.isdir(os.path.expanduser(name)) else folder.name
            if os.path.isfile(os.path.expanduser(name)):  # A GGUF model.
                fingerprints[folder.name] = _sample(folder)
    for keyword in ("tokenizer", "chat_template"):
        if os.path.exists(path := os.path.expanduser(arguments.engine.get(keyword, ""))):
            fingerprints[_flag(keyword)] = _sample(Path(path))
    return Identity(settings, fingerprints)


def _own_settings(arguments: Arguments, prompts: Prompts) -> dict[str, Any]:
    return {
        "--method": arguments.method or "eagle3",  # Whose states serve either choice.
        "--prompts": prompts.digest(),
        "--draft-vocab-size": arguments.draft_vocab_size,
    }


def _flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def _sample(path: Path) -> str:
    files = sorted(file for file in path.iterdir() if file.name.endswith(_ENDINGS_V2)) if path.is_dir() else [path]
    digest = hashlib.sha256()
    for file in filter(Path.is_file, files):
        size = file.stat().st_size
        digest.update(os.fsencode(f"{file.name}\0{size}\0"))
        with file.open("rb", buffering=0) as stream:
            for offset in range(0, size, max(_BLOCK_BYTES_V2, size // _BLOCKS_V2)):
                digest.update(os.pread(stream.fileno(), _BLOCK_BYTES_V2, offset))
    return digest.hexdigest()
