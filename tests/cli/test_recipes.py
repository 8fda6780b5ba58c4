"""vLLM's published launch commands pass a dry run with only the program's name changed.

A small model stands in for each one. With OUTRIDER_TEST_RECIPE_CONFIGS, a folder such as the samples' model_configs,
the commands whose family is there run on its real config instead, and may fail only for memory."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from support.server import binary

LINES = Path(__file__).with_name("recipes.txt").read_text().splitlines()
COMMANDS = [shlex.split(line) for line in LINES if not line.startswith("#")]
# The flags of features that are lacking, and how many values each takes.
LACKING = {
    **dict.fromkeys(["--enable-eplb", "--headless", "--data-parallel-hybrid-lb"], 0),
    **dict.fromkeys(["--data-parallel-size-local", "--data-parallel-start-rank"], 1),
    **dict.fromkeys(["--decode-context-parallel-size", "-dcp", "--nnodes", "--node-rank", "--kv-transfer-config"], 1),
    **dict.fromkeys(["--speculative-config", "--speculative-config.method"], 1),
}
# These name a method for other hardware, or one that only vLLM applies as it loads.
OTHER_QUANTIZATIONS = {"ascend", "int8_per_channel_weight_only"}
REAL_CONFIGS = {
    r"Qwen3\.[568]-.*-A\d+B": "Qwen3.6-35B-A3B-NVFP4",
    r"Qwen3\.[568]": "Qwen3.5-27B",
    "gemma-4-E": "gemma-4-E2B-it",
    "gemma-4-26B": "gemma-4-26B-A4B",
    "gemma-4": "Gemma-4-31B-IT-NVFP4",
    "GLM-5": "GLM-5.2",
    "DeepSeek-V4": "DeepSeek-V4-Flash",
    r"Kimi-K2\.": "Kimi-K2.5",
    "MiniMax-M2": "MiniMax-M2.7",
    "Nemotron-3": "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
}


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand_in")
    config = {"architectures": ["Glm4MoeForCausalLM"], "model_type": "glm4_moe", "max_position_embeddings": 2**20}
    config |= {"n_routed_experts": 8, "moe_intermediate_size": 128, "head_dim": 32}
    config |= {"num_hidden_layers": 2, "hidden_size": 512, "intermediate_size": 512, "vocab_size": 512}
    (folder / "config.json").write_text(json.dumps(config | {"num_attention_heads": 16, "num_key_value_heads": 1}))
    return folder


@pytest.fixture(autouse=True)
def in_vllms_checkout(tmp_path, monkeypatch):
    """Some commands name a template of its."""
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/tool_chat_template_gemma4.jinja").write_text("{{ messages }}")
    monkeypatch.chdir(tmp_path)


def real_config(name):
    folder = os.environ.get("OUTRIDER_TEST_RECIPE_CONFIGS")
    matches = (config for pattern, config in REAL_CONFIGS.items() if re.search(pattern, name, re.IGNORECASE))
    return folder and (config := next(matches, None)) and Path(folder, config)


def without_lacking(flags):
    """The other flags, and the names of those that were taken out."""
    rest, lacking = [], []
    words = iter(flags)
    for word in words:
        name, has_value, _ = word.partition("=")
        if (spelling := name.replace("_", "-")) not in LACKING:
            rest.append(word)
            continue
        lacking.append(spelling)
        if LACKING[spelling] and not has_value:
            next(words)
    return rest, lacking


def refusal_of(model, flags):
    command = [binary(), "serve", model, *flags, "--dry-run"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    return result.stderr[result.stderr.index("outrider: error:") :] if result.returncode != 0 else None


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0].rpartition("/")[2])
def test_a_recipe_passes_or_waits_for_a_feature_that_it_names(stand_in, command):
    name, *flags = command
    real = real_config(name)
    refusal = refusal_of(real or stand_in, flags)
    if refusal is None or (real and "memory" in refusal):
        return
    if methods := OTHER_QUANTIZATIONS.intersection(flags):
        assert methods.pop() in refusal
        pytest.xfail("another method of quantization")
    rest, lacking = without_lacking(flags)
    assert lacking, refusal
    assert re.search("is refused|method|offline", refusal, re.IGNORECASE), refusal
    remaining = refusal_of(real or stand_in, rest)
    assert remaining is None or (real and "memory" in remaining), remaining
    pytest.xfail(" ".join(sorted(lacking)))
