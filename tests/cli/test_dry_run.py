"""`outrider serve --dry-run` foresees a real start: its figures, and its errors."""

import json
import os
import re
import shutil
import socket
import subprocess

import pytest
from checkpoint.mock_hub import REPOSITORY, MockHub
from support.adapters import save_adapter
from support.models import edit_config, tiny_model
from support.refusal import refusal
from support.server import DATA, Server, binary

pytestmark = pytest.mark.filterwarnings("ignore")
# Which of these a large model gets depends on the memory that is free at the moment.
LACKS_MEMORY = "not enough memory|too few for one request"


def dry_run(model, *flags, env=None):
    command = [binary(), "serve", model, "--dry-run", *flags]
    environment = os.environ | (env or {})
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, env=environment)


def plan(model, *flags, **options):
    result = dry_run(model, *flags, **options)
    assert result.returncode == 0, result.stderr
    return dict(re.split(r"  +", line) for line in result.stdout.splitlines())


def sizes(rows):
    """Without what depends on the moment or the model's name."""
    return [rows[name] for name in ("Weights", "Draft", "KV cache", "Longest request")]


def kibibytes(text):
    number, unit = text.split()[:2]
    return float(number) * {"KiB": 1, "MiB": 1024}[unit]


@pytest.fixture(scope="module")
def draft(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("draft"), seed=1, hidden_size=48)


@pytest.fixture(scope="module")
def adapter(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    save_adapter(tiny, folder)
    return folder


@pytest.fixture
def bare(tiny, tmp_path):
    shutil.copy(tiny / "config.json", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "flags",
    [
        ["--max-model-len", 128],
        ["-q", "int4", "--kv-cache-dtype", "fp8", "--num-gpu-blocks-override", 9, "--max-model-len", "auto"],
        ["--speculative-model", "DRAFT", "--kv-cache-memory-bytes", "3M", "--block-size", 32, "--threads", 1],
    ],
)
def test_the_figures_are_those_of_a_real_start(tiny, draft, flags):
    flags = [draft if flag == "DRAFT" else flag for flag in flags]
    rows = plan(tiny, *flags)
    with Server(tiny, *flags) as server:
        log = server.log()
    dtype, total, kernels, threads = re.search(r" in (\w+) \((.*)\): (\S+) kernels, (\d+) thread", log).groups()
    cache, blocks, longest = re.search(r"KV cache: (.*) for (.*); the longest request is (.*)", log).groups()
    planned = kibibytes(rows["Weights"]) + (kibibytes(rows["Draft"]) if draft in flags else 0)
    assert planned == pytest.approx(kibibytes(total), abs=0.11) and rows["Weights"].endswith(dtype)
    assert re.fullmatch(rf"{cache} in \w+, for {blocks}", rows["KV cache"])
    assert (rows["Longest request"], rows["Kernels"], rows["Threads"]) == (longest, kernels, threads)


@pytest.mark.parametrize(
    "flags",
    [
        ["--max-model-len", 2000],
        ["--num-gpu-blocks-override", 4],
        ["--hf-overrides.num_hidden_layers", 5],
        ["--load-format", "pt"],
        ["--tool-call-parser", "hermez"],
        ["--tokenizer", "/no/such/folder"],
        ["--chat-template", "{% if %}"],
        ["--speculative-config.method", "eagle", "--speculative-config.model", "DRAFT"],
        ["--lora-modules", "a=/no/such/folder"],
        ["--lora-modules", "ADAPTER", "ADAPTER"],
        ["--lora-modules", "ADAPTER", "--max-lora-rank", 2],
    ],
)
def test_the_error_is_that_of_a_real_start(tiny, draft, adapter, flags):
    flags = [{"DRAFT": draft, "ADAPTER": f"a={adapter}"}.get(flag, flag) for flag in flags]
    result = dry_run(tiny, *flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.splitlines()[-1] == refusal(tiny, *flags)


def test_a_config_is_enough(tiny, bare, draft, adapter):
    flags = ["--max-model-len", 128, "--speculative-model", draft, "--lora-modules", f"a={adapter}", "--max-loras", 3]
    rows = plan(bare, *flags)
    assert sizes(rows) == sizes(plan(tiny, *flags)) and "3 in one step" in rows["Adapters"]
    (bare / "model.safetensors.index.json").write_text("{}")
    assert "only its config is checked" in dry_run(bare).stderr


def test_damaged_weights_are_not_taken_for_absent_ones(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    os.truncate(folder / "model.safetensors", 20_000)
    assert dry_run(folder).stderr.splitlines()[-1] == refusal(folder)


@pytest.mark.parametrize("role", ["model", "draft", "adapter"])
def test_no_weights_are_downloaded(tiny, draft, adapter, tmp_path, role):
    def arguments(source):
        uses = {"draft": [tiny, "--speculative-model", source], "adapter": [tiny, "--lora-modules", f"a={source}"]}
        return [*uses.get(role, [source]), "--max-model-len", 128]

    folder = {"model": tiny, "draft": draft, "adapter": adapter}[role]
    hub = MockHub({path.name: path.read_bytes() for path in folder.iterdir()})
    try:
        env = {"HF_ENDPOINT": hub.origin, "HF_HUB_OFFLINE": "0"}
        rows = plan(*arguments(REPOSITORY), "--download-dir", tmp_path, env=env)
    finally:
        hub.close()
    assert hub.gets("config.json") and not hub.gets(".safetensors")
    assert sizes(rows) == sizes(plan(*arguments(folder)))


def test_no_port_is_taken(tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert dry_run(tiny, "--port", taken.getsockname()[1]).returncode == 0


@pytest.mark.skipif(not DATA.exists(), reason="needs the samples")
def test_published_configs():
    parameters = 134_515_008
    weights = kibibytes(plan(DATA / "model_configs/SmolLM2-135M")["Weights"])
    assert weights == pytest.approx(2 * parameters / 1024, rel=0.01)
    assert "the model needs 1.3 TiB" in dry_run(DATA / "model_configs/DeepSeek-V3").stderr


# In billions, without any vision tower.
PARAMETERS = {
    "gemma-2-2b-it": 2.61,
    "gemma-3-1b-it": 1.0,
    "gemma-3-multimodal": 27.0,
    "gemma-4-26B-A4B": 25.2,
    "gemma-4-E2B-it": 4.63,
    "Qwen3-VL-4B-Instruct": 4.02,
    "Phi-3-mini-128k-instruct": 3.82,
    "Mixtral-8x7B": 46.7,
    "Qwen3-30B-A3B": 30.5,
}


@pytest.mark.parametrize("folder", sorted(DATA.glob("model_configs/*")), ids=lambda folder: folder.name)
def test_every_published_config_passes_or_lacks_only_memory(folder):
    result = dry_run(folder, "--load-format", "dummy")
    assert result.returncode == 0 or re.search(LACKS_MEMORY, result.stderr), result.stderr
    if folder.name in PARAMETERS:
        sizes = [float(size) for size in re.findall(r"([\d.]+) GiB", result.stdout + result.stderr)]
        assert pytest.approx(2e9 * PARAMETERS[folder.name] / 2**30, rel=0.03) in sizes


@pytest.mark.parametrize("folder", sorted(DATA.glob("model_configs/*")), ids=lambda folder: folder.name)
def test_every_published_quantization_is_understood(folder, tmp_path):
    """Whether or not its family is."""
    config = json.loads((folder / "config.json").read_text())
    config = config.get("text_config", {}) | config
    if "quantization_config" not in config:
        pytest.skip("it has none")
    model = tiny_model(tmp_path, hidden_size=384, intermediate_size=1024)
    plain = kibibytes(plan(model, "--load-format", "dummy", "--dtype", "bfloat16")["Weights"])
    edit_config(model, **{key: config[key] for key in ("quantization_config", "expert_dtype") if key in config})
    assert kibibytes(plan(model, "--load-format", "dummy", "--dtype", "bfloat16")["Weights"]) < 0.65 * plain
