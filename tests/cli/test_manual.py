"""The manual's commands run, page by page, in a folder where each model and file that they name is a tiny one.

`serve` is a dry run, so that nothing listens beyond loopback. A command for a running server gets the last model that
its page served."""

import json
import re
import shlex
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
import transformers
from gguf import GGMLQuantizationType
from support import quantized
from support.adapters import save_adapter
from support.encoders import tiny_pooler
from support.gguf_files import save_gguf
from support.heads import random_head
from support.models import tiny_model
from support.server import ROOT, Server, binary
from support.vision import picture, tiny_vision_model

pytestmark = [pytest.mark.unsanitized, pytest.mark.filterwarnings("ignore")]

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT_MODELS = ["HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen3-8B"]
TEXT_MODELS += ["Qwen/Qwen3-0.6B", "openai/gpt-oss-20b", "my-model", "OTHER"]
GGUF_FILES = ["SmolLM2-1.7B-Instruct-Q4_K_M.gguf", "OWNER/NAME-GGUF/FILE.gguf", "OWNER/NAME-GGUF/NAME-Q4_K_M.gguf"]
# These follow the command's own, and keep it short.
MORE_FLAGS = {
    "serve": ["--dry-run"],
    "run": ["--max-tokens", "4"],
    "chat": ["--max-tokens", "4"],
    "quantize": ["--calibration-tokens", "256"],
    "doctor": ["--filter", "rows/none"],
    "bench speculation": ["--max-tokens", "4"],
    "--kv-offloading-dir": ["--kv-offloading-size", "0.01", "--kv-offloading-dir", "blocks"],
}


def commands_of(page):
    """From the program's name on, and so without variables, pipes or a launcher."""
    text = page.read_text().replace("\\\n", " ")
    found = re.findall(r"^ {4,}(?:\S.*? )??(?:outrider|scripts/run|(?=curl)) ?([a-z].*)", text, re.MULTILINE)
    commands = [shlex.split(line, comments=True) for line in found]
    return [[word for word in words if word not in ("YOUR_FLAGS", "[OPTIONS]")] for words in commands]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    model = tiny_model(folder / "MODEL", **quantized.SHAPE | {"num_hidden_layers": 4})
    for name in [*TEXT_MODELS, *GGUF_FILES]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name in TEXT_MODELS:
        (folder / name).symlink_to(model)
    for name in GGUF_FILES:
        save_gguf(model, folder / name, {"": GGMLQuantizationType.F32})
    tiny_vision_model(folder / "HuggingFaceTB/SmolVLM-256M-Instruct", "idefics3")
    tiny_pooler(folder / "sentence-transformers/all-MiniLM-L6-v2", "bert")
    ranker = transformers.AutoModelForSequenceClassification
    tiny_pooler(folder / "cross-encoder/ms-marco-MiniLM-L6-v2", "bert", ranker, num_labels=1)
    for name in ("sql", "sql-adapter", "org/chat-adapter"):
        save_adapter(model, folder / name)
    random_head("eagle3", model, folder / "my-head")
    picture(40, 30).save(folder / "photo.jpg")
    (folder / "my-template.jinja").write_text("{{ messages }}")
    request = {"custom_id": "q1", "url": "/v1/completions", "body": {"prompt": "Hi", "max_tokens": 2}}
    for name in ("prompts.jsonl", "sql.jsonl", "requests.jsonl"):
        (folder / name).write_text(json.dumps(request | {"method": "POST"}))
    (folder / "hub/models--HuggingFaceTB--SmolLM2-1.7B-Instruct").mkdir(parents=True)
    certify = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key.pem -out chain.pem"
    subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
    return folder


def succeed(words):
    more = [flag for start, flags in MORE_FLAGS.items() if start in (*words, " ".join(words[:2])) for flag in flags]
    more = [] if words[:2] == ["bench", "serve"] else more
    result = subprocess.run([binary(), *words, *more], input=b"Hello\n", capture_output=True, timeout=120)
    assert result.returncode == 0, f"{shlex.join(words)}\n{result.stderr.decode(errors='replace')}"


def ask_server(model, words):
    with Server(model) as server:
        if words[0] == "curl":
            path = urlsplit("//" + words[1].removeprefix("http://")).path
            server.http.post(path, json=json.loads(words[words.index("-d") + 1])).raise_for_status()
        else:
            succeed([*words, *(["--base-url", server.url] if words[0] == "bench" else ["--url", server.url + "/v1"])])


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=lambda page: page.name)
def test_the_commands_of_a_page_run(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files", symlinks=True))
    monkeypatch.setenv("HF_HUB_CACHE", "hub")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    served = "MODEL"
    for words in commands_of(page):
        if words[0] == "train-draft":  # tests/train does the training.
            from outrider.train.arguments import parse_arguments

            shutil.copytree("my-head", parse_arguments(words[1:]).out)
        elif words[0] == "curl" or words[:2] == ["bench", "serve"] or re.match("(chat|complete) -", " ".join(words)):
            ask_server(served, words)
        else:
            served = words[1] if words[0] == "serve" else served
            succeed(words)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings], path
