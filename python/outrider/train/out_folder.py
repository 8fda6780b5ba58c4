"""What the output folder may already hold. A job replaces nothing but a draft head, and that only if asked."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from safetensors import SafetensorError, safe_open

from outrider import _core
from outrider.train.work_folder import WORK_NAME

_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".gguf", ".pt", ".pth")
_RESULT_NAMES = ("config.json", "model.safetensors", "held_out.jsonl", "training.json")
# What one method or another has, and no whole model.
_HEAD_TENSORS = {"fc.weight", "blocks.0.layers.0.weight", "0.0.linear.weight", "proj.0.weight"}
_HEAD_KEYS = {"draft_vocab_size", "truncated_vocab_size", "medusa_num_heads", "n_predict", "speculators_config"}
_HEAD_TYPES = ("eagle", "medusa", "mlp_speculator")
_REMEDY = "name a new or empty folder as --out"


def check_out(out: Path, overwrite: bool, prompts: Sequence[Path], folders: Mapping[str, Path]) -> None:
    """`folders` are those that the job reads, by the argument that names each."""
    if not out.is_dir():
        return
    _check_inputs_survive(out, prompts, folders)
    if all(entry.name == WORK_NAME for entry in out.iterdir()):
        return
    if foreign := _foreign_file(out):
        raise ValueError(f"{out} is not empty, and its {foreign.name} is not a draft head's; {_REMEDY}")
    if overwrite:
        return
    if (out / "config.json").exists() or (out / "model.safetensors").exists():
        raise ValueError(f"{out} already holds a draft head; {_REMEDY}, or pass --overwrite to replace that head")
    raise ValueError(f"{out} is not empty; {_REMEDY}")


def _check_inputs_survive(out: Path, prompts: Sequence[Path], folders: Mapping[str, Path]) -> None:
    for flag, folder in folders.items():
        if flag != "--init" and folder.samefile(out):
            raise ValueError(f"{out} is the folder of {flag}, which the head would ruin; {_REMEDY}")
    doomed = [out / name for name in (*_RESULT_NAMES, WORK_NAME) if (out / name).exists()]
    for flag, path in [*folders.items(), *(("--prompts", file) for file in prompts)]:
        real = Path(os.path.realpath(path))
        if any(place.exists() and place.samefile(other) for place in (real, *real.parents) for other in doomed):
            raise ValueError(f"training into {out} would destroy {flag} {path}; move that elsewhere, or {_REMEDY}")


def _foreign_file(out: Path) -> Path | None:
    config = out / "config.json"
    is_marked = _is_head_config(config)
    weights = sorted(file for file in out.iterdir() if file.name.endswith(_WEIGHT_SUFFIXES))
    for file in weights:
        if not (_has_head_tensors(file) if file.suffix == ".safetensors" else is_marked):
            return file
    # The config of a published EAGLE head is a plain model's, so that only its weights tell.
    return config if config.exists() and not is_marked and not weights else None


def _is_head_config(file: Path) -> bool:
    try:
        config = dict(json.loads(_core.read_text_file(file)))
    except (ValueError, TypeError):
        return False
    return config.get("model_type") in _HEAD_TYPES or not _HEAD_KEYS.isdisjoint(config)


def _has_head_tensors(file: Path) -> bool:
    try:
        with safe_open(file, "pt") as tensors:
            names = tensors.keys()
    except (OSError, SafetensorError):
        return False
    return any(name.removeprefix("model.").removeprefix("speculator.") in _HEAD_TENSORS for name in names)
