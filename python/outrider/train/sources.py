"""The folders that a job reads: where they are, and whether they have changed."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from outrider import _core
from outrider.train.arguments import Arguments

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".gguf", ".pt", ".pth")
_DECISIVE_ENDINGS = (*WEIGHT_SUFFIXES, "config.json", "tokenizer.json", "tokenizer.model", ".jinja")
_BLOCKS_READ, _BLOCK_BYTES = 1024, 4096


class Sources:
    def __init__(self, arguments: Arguments) -> None:
        engine = arguments.engine
        self.folders: dict[str, Path] = {}  # By the argument that names each.
        self.fingerprints: dict[str, str] = {}
        for flag, name in ("MODEL", arguments.model), ("--adapter", arguments.adapter), ("--init", arguments.init):
            if not name:
                continue
            revision = engine.get("revision", "") if flag == "MODEL" else ""
            folder = _core.find_folder(name, revision, engine.get("download_dir", ""), engine.get("hf_token", ""))
            self.folders[flag] = folder
            # A folder from the Hub is named for its commit, and may lack its weights as yet.
            self.fingerprints[flag] = _fingerprint(folder) if os.path.isdir(os.path.expanduser(name)) else folder.name
            if os.path.isfile(os.path.expanduser(name)):  # A GGUF model.
                self.fingerprints[folder.name] = _fingerprint(folder)
        for keyword in ("tokenizer", "chat_template"):
            if os.path.exists(path := os.path.expanduser(engine.get(keyword, ""))):
                self.fingerprints["--" + keyword.replace("_", "-")] = _fingerprint(Path(path))


def read_logit_cap(engine: dict[str, Any]) -> float:
    """From the config that an engine with these keywords is served with."""
    name = engine.get("hf_config_path") or engine["model"]
    hub = (engine.get(keyword, "") for keyword in ("revision", "download_dir", "hf_token"))
    overrides = engine.get("hf_overrides", "")
    return _core.read_logit_cap(
        _core.find_folder(str(name), *hub), overrides if isinstance(overrides, str) else json.dumps(overrides)
    )


def _fingerprint(path: Path) -> str:
    """Unlike dates, it survives copying. A large file is read only in blocks throughout, which training changes."""
    files = (
        sorted(file for file in path.iterdir() if file.name.endswith(_DECISIVE_ENDINGS)) if path.is_dir() else [path]
    )
    digest = hashlib.sha256()
    for file in filter(Path.is_file, files):
        size = file.stat().st_size
        digest.update(os.fsencode(f"{file.name}\0{size}\0"))
        with file.open("rb", buffering=0) as stream:
            for offset in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS_READ)):
                digest.update(os.pread(stream.fileno(), _BLOCK_BYTES, offset))
    return digest.hexdigest()
