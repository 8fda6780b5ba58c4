"""What `run-batch` takes for the same model, and so never mixing two models' answers."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import huggingface_hub
import pytest
from checkpoint.mock_hub import REPOSITORY, MockHub
from gguf import GGMLQuantizationType
from support.adapters import save_adapter
from support.gguf_files import save_gguf
from support.models import edit_config, load_reference, tiny_model
from support.server import binary

V1 = Path(__file__).with_name("batch_v1")
CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2, "logprobs": True, "temperature": 0}
FILES = ["--model", "model", "--lora-modules", "a=adapter", "--chat-template", "chat.jinja", "--tokenizer", "tokenizer"]
FILES += ["--generation-config", "defaults", "--hf-config-path", "configs"]


class Folder:
    def __init__(self, path):
        self.path, self.output, self.env = path, path / "out.jsonl", {"no_proxy": "*"}

    def ask(self, *bodies):
        lines = [{"custom_id": i, "url": "/v1/chat/completions", "body": CHAT | body} for i, body in enumerate(bodies)]
        (self.path / "requests.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))

    def start(self, *flags, **options):
        command = [binary(), "run-batch", "-i", "requests.jsonl", "-o", "out.jsonl", "--threads=1", *map(str, flags)]
        env = os.environ | self.env
        return subprocess.run(command, cwd=self.path, env=env, capture_output=True, text=True, timeout=120, **options)

    def run(self, *flags, **options):
        result = self.start(*flags, **options)
        assert result.returncode == 0, result.stderr
        return self.output.read_bytes().splitlines()

    def refuses(self, *flags, cause="another model", **options):
        before = self.output.read_bytes()
        result = self.start(*flags, **options)
        return result.returncode == 1 and cause in result.stderr and self.output.read_bytes() == before

    def afresh(self, *flags):
        self.output.unlink()
        return self.run(*flags)


def answers(lines):
    return [json.loads(line)["response"]["body"]["choices"] for line in lines]


@contextlib.contextmanager
def changed(path):
    """By one byte that keeps the file valid, with the same size and time."""
    original, status = path.read_bytes(), path.stat()
    at = len(original) - 4 if path.suffix in (".safetensors", ".gguf") else original.index(b" ")
    path.write_bytes(original[:at] + (b"\t" if original[at] != 9 else b" ") + original[at + 1 :])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    yield
    path.write_bytes(original)


@pytest.fixture(scope="module")
def originals(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("originals")
    for name in ("model", "tokenizer", "configs", "defaults"):
        shutil.copytree(tiny, path / name)
    save_adapter(tiny, path / "adapter")
    save_adapter(tiny, path / "retrained", seed=1)
    (path / "chat.jinja").write_text("Say {{ messages[0].content }}")
    return path


@pytest.fixture
def folder(originals, tmp_path):
    folder = Folder(shutil.copytree(originals, tmp_path / "here"))
    folder.ask({}, {"model": "a"})
    return folder


def test_one_byte_of_any_file_makes_another_model(folder):
    (folder.path / "adapter/chat_template.jinja").write_text("An adapter's own")
    (folder.path / "model/additional_chat_templates").mkdir()
    (folder.path / "model/additional_chat_templates/tool_use.jinja").write_text("With tools")
    first = folder.run(*FILES)
    patterns = ["model/**/*.*", "adapter/adapter_*", "adapter/*.jinja", "chat.jinja", "tokenizer/tok*"]
    for pattern in [*patterns, "configs/config.json", "defaults/generation_config.json"]:
        assert (paths := list(folder.path.glob(pattern)))
        for path in paths:
            with changed(path):
                assert folder.refuses(*FILES), path
    assert folder.run(*FILES) == first


def test_files_that_are_only_moved_or_joined_by_others_resume(folder):
    first = folder.run(*FILES)
    names = {word: f"{word}2" for word in FILES if (folder.path / word).exists()}
    for old, new in (names | {"adapter": "adapter2"}).items():
        shutil.move(folder.path / old, folder.path / new)
        for path in [folder.path / new, *(folder.path / new).glob("*")]:
            os.utime(path, (1, 1))
    for name in ("README.md", "optimizer.pt", "training_args.bin"):
        (folder.path / "model2" / name).write_text("No part of the model")
    modules = ["--lora-modules", "b=retrained", json.dumps({"name": "a", "path": "adapter2"})]
    assert folder.run(*(names.get(word, word) for word in FILES), *modules) == first


def test_shards_and_gguf_files_are_read_whole(folder, tiny):
    folder.ask({})
    (folder.path / "model/model.safetensors").unlink()
    load_reference(tiny).save_pretrained(folder.path / "model", max_shard_size="200KB")
    save_gguf(tiny_model(folder.path / "source"), folder.path / "a.gguf", {"": GGMLQuantizationType.F32})
    for model, file in [("model", max((folder.path / "model").glob("model-*"))), ("a.gguf", folder.path / "a.gguf")]:
        first = folder.run("--model", model, "--discard-stale")
        with changed(file):
            assert folder.refuses("--model", model)
    (folder.path / "a.gguf").rename(folder.path / "b.gguf")
    assert folder.run("--model", "b.gguf") == first


@pytest.mark.parametrize("flags", [["--lora-modules", "a=a"], ["--enable-lora", "--lora-resolver-cache-dir", "."]])
def test_only_a_retrained_adapters_answers_are_made_again(folder, flags):
    (folder.path / "adapter").rename(folder.path / "a")
    first = folder.run("--model", "model", *flags)
    shutil.copytree(folder.path / "retrained", folder.path / "a", dirs_exist_ok=True)
    second = folder.run("--model", "model", *flags, "--discard-stale")
    assert second[0] == first[0]
    assert answers(first) != answers(second) == answers(folder.afresh("--model", "model", *flags))


def test_a_template_in_a_pipe_is_known_by_its_text(folder):
    folder.ask({})
    flags = ["--model", "model", "--chat-template", "/dev/stdin"]
    first = folder.run(*flags, input=(folder.path / "chat.jinja").read_text())
    assert folder.refuses(*flags, input="Ask {{ messages[0].content }}")
    assert answers(first) == answers(folder.afresh("--model", "model", "--chat-template", "chat.jinja"))


def test_the_options_that_change_answers_count_and_no_others(folder):
    flags = ["--model", "model", "--lora-modules", "a=adapter"]
    first = folder.run(*flags)
    for decisive in [
        "--dtype=float16",
        "--kv-cache-dtype=fp8",
        "--load-format=dummy",
        "--generation-config=vllm",
        "--tensor-parallel-size=2",
        "--response-role=bot",
        "--return-tokens-as-token-ids",
        "--exclude-tools-when-tool-choice-none",
        "--guided-decoding-disable-any-whitespace",
        "--lora-target-modules=q_proj",
        "--spec-decoding-acceptance-method=typical_acceptance_sampler",
    ]:
        assert folder.refuses(*flags, decisive), decisive
    others = "--max-num-seqs=3 --block-size=8 --max-loras=1 --spec-method=suffix --served-model-name=m --port=1"
    assert (
        folder.run(*flags, *others.split(), "--dtype=auto", "--load-format=safetensors", "--max-model-len=99") == first
    )


def test_the_contexts_length_counts_where_it_shows(folder):
    folder.ask({}, {"max_tokens": None, "ignore_eos": True})
    first = folder.run("--model", "model", "--max-model-len", 40)
    assert folder.run("--model", "model", "--max-model-len", 40) == first
    assert folder.refuses("--model", "model", "--max-model-len", 50, cause="another --max-model-len")
    second = folder.run("--model", "model", "--max-model-len", 50, "--discard-stale")
    assert second[0] == first[0] and json.loads(second[1])["response"]["body"]["usage"]["total_tokens"] == 50

    folder.ask({})
    edit_config(folder.path / "model", rope_parameters={"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1e4})
    folder.afresh("--model", "model", "--max-model-len", 2000)
    assert folder.refuses("--model", "model", "--max-model-len", 3000)


def test_a_hub_model_is_known_by_its_files_and_not_by_its_branch(folder, tiny):
    files = {path.name: path.read_bytes() for path in tiny.iterdir()}
    folder.ask({})
    with contextlib.closing(MockHub(files | {"config.json": b'{"model_type": "unheard_of"}'})) as hub:
        folder.env |= {"HF_ENDPOINT": hub.origin, "HF_HUB_CACHE": str(folder.path / "hub"), "HF_HUB_OFFLINE": "0"}
        folder.env |= {"HF_HOME": str(folder.path / "home"), "HF_TOKEN": ""}
        assert "unheard_of" in folder.start("--model", REPOSITORY).stderr and not hub.gets("model.safetensors")

        def push(digit, changes):
            """A cached branch moves when the Python client fetches it."""
            hub.files, hub.revisions = files | changes, {"main": digit * 40}
            cache = {"endpoint": hub.origin, "cache_dir": folder.path / "hub", "token": False}
            huggingface_hub.snapshot_download(REPOSITORY, allow_patterns="config.json", **cache)

        push("1", {})
        first = folder.run("--model", REPOSITORY)
        push("2", {"README.md": b"New"})
        assert folder.run("--model", REPOSITORY) == first == folder.run("--model", "model")
        with changed(weights := folder.path / "model/model.safetensors"):
            push("3", {weights.name: weights.read_bytes()})
        assert folder.refuses("--model", REPOSITORY)


# Release 0.1.0 wrote batch_v1/results.jsonl in the folder of `released`, with these flags. It refused the numeric id.
V1_FLAGS = ["--model", "model", "--load-format", "dummy", "--tokenizer", "tokenizer", "--lora-modules", "a=adapter"]
V1_FLAGS += ["--chat-template", "chat.jinja", "--seed", "7", "--tool-strict-level", "function"]
V1_STAGED = "35ddd51223a811d0"  # The end of the name under which it kept the same for `-o sink`.


@pytest.fixture
def released(tmp_path):
    config = json.loads((V1 / "config.json").read_text())
    tiny_model(tmp_path / "tokenizer", **{key: value for key, value in config.items() if isinstance(value, int)})
    save_adapter(tmp_path / "tokenizer", tmp_path / "adapter")
    (tmp_path / "model").mkdir()
    shutil.copy(V1 / "config.json", tmp_path / "model")
    (tmp_path / "model/model.safetensors").write_bytes(bytes(range(251)) * 2000)  # Only ever sampled.
    (tmp_path / "chat.jinja").write_text("{{ messages[0].content }}")
    shutil.copy(V1 / "requests.jsonl", tmp_path)
    shutil.copy(V1 / "results.jsonl", tmp_path / "out.jsonl")
    return Folder(tmp_path)


def test_an_output_of_version_1_resumes_whole(released):
    old = released.output.read_bytes().splitlines()
    assert released.refuses(*V1_FLAGS, "--seed", 8)
    new = released.run(*V1_FLAGS)
    assert new[:3] == old[:3] and new[3].startswith(b'{"id":"outrider-v2-') and new[3].endswith(b'"error":null}')
    assert released.run(*V1_FLAGS) == new

    # The answer that was added shows that the adapter has changed, which the older ones cannot.
    save_adapter(released.path / "tokenizer", released.path / "adapter", seed=1)
    assert released.refuses(*V1_FLAGS)
    assert not set(released.run(*V1_FLAGS, "--discard-stale")) & set(new)


def test_a_name_is_known_by_where_a_redirect_leads(released):
    shutil.copytree(released.path / "model", released.path / "other")
    redirects = released.path / "redirects.txt"
    released.env["VLLM_MODEL_REDIRECT_PATH"] = str(redirects)
    redirects.write_text("model other")
    with changed(released.path / "other/config.json"):
        assert released.refuses(*V1_FLAGS)
    released.afresh(*V1_FLAGS)
    with changed(released.path / "other/config.json"):
        assert released.refuses(*V1_FLAGS)


def test_results_of_version_1_that_wait_for_a_pipe_are_delivered(released):
    old = released.output.read_bytes().splitlines()
    staged = released.output.rename(released.path / f"outrider-batch-{os.geteuid()}-{V1_STAGED}.jsonl")
    (released.path / "sink").symlink_to("/dev/stdout")
    new = released.start(*V1_FLAGS, "-o", "sink", "--output-tmp-dir", ".").stdout.encode().splitlines()
    assert new[:3] == old[:3] and len(new) == 4 and not staged.exists()
