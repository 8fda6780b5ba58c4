"""Where the files are that a job reads."""

import json
from pathlib import Path
from typing import Any

from outrider import _core
from outrider.train.arguments import Arguments


def find_folders(arguments: Arguments) -> dict[str, Path]:
    """By the argument that names each."""
    engine = arguments.engine
    names = {"MODEL": arguments.model, "--adapter": arguments.adapter, "--init": arguments.init}
    hub = engine.get("download_dir", ""), engine.get("hf_token", "")
    return {
        flag: _core.find_folder(name, engine.get("revision", "") if flag == "MODEL" else "", *hub)
        for flag, name in names.items()
        if name
    }


def read_logit_cap(engine: dict[str, Any]) -> float:
    """From the config that an engine with these keywords is served with."""
    name = engine.get("hf_config_path") or engine["model"]
    hub = (engine.get(keyword, "") for keyword in ("revision", "download_dir", "hf_token"))
    overrides = engine.get("hf_overrides", "")
    return _core.read_logit_cap(
        _core.find_folder(str(name), *hub), overrides if isinstance(overrides, str) else json.dumps(overrides)
    )
