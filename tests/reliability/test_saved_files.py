"""However a file was saved, it gives the result of the clean one, or a message that names the cause."""

import json
import shutil
import subprocess

import pytest
from support.adapters import save_adapter
from support.server import binary

WAYS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "UTF-16 from PowerShell": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "UTF-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
PIPED_WAYS = WAYS | {"CR": lambda text: text.replace("\n", "\r").encode()}
TEMPLATE = "{% for m in messages %}\n« {{ m.content }} »\n{% endfor %}\n{{ greeting }} 🙂:\n"
CONFIG = "# Réglages\nserved-model-name: modèle\ndefault-chat-template-kwargs:\n  greeting: Voilà\n"
MESSAGES = [{"role": "user", "content": "Un café"}]
REQUESTS = "".join(
    json.dumps({"custom_id": model, "url": "/v1/chat/completions", "body": body}, ensure_ascii=False) + "\n"
    for model in ("modèle", "adapter")
    for body in [{"model": model, "messages": MESSAGES, "seed": 0, "return_token_ids": True}]
)
PROMPTS = "Un café\nA river\n"


class Setup:
    """A model, an adapter and all that a user writes around them."""

    def __init__(self, folder):
        self.folder = folder

    def save(self, way, *patterns):
        for path in [path for pattern in patterns for path in self.folder.glob(pattern)]:
            path.write_bytes(way(path.read_text()))

    def run(self, *arguments, **options):
        command = [binary(), *arguments, "--threads", "1"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, timeout=120, **options)

    def batch(self):
        files = ["--config", "serve.yaml", "--chat-template", "chat.jinja", "--lora-modules", "adapter=adapter"]
        return self.run("run-batch", "-i", "requests.jsonl", "-o", "/dev/stdout", "--model", "model", *files)

    def replies(self):
        result = self.batch()
        assert result.returncode == 0, result.stderr
        bodies = [json.loads(line)["response"]["body"] for line in result.stdout.splitlines()]
        return [(body["prompt_token_ids"], body["choices"]) for body in bodies]

    def error(self):
        result = self.batch()
        assert result.returncode != 0
        return result.stderr.decode()


@pytest.fixture(scope="module")
def clean(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    shutil.copytree(tiny, folder / "model")
    save_adapter(tiny, folder / "adapter")
    (folder / "model/generation_config.json").write_text('{\n  "top_k": 3,\n  "max_new_tokens": 5\n}\n')
    for name, text in {"serve.yaml": CONFIG, "chat.jinja": TEMPLATE, "requests.jsonl": REQUESTS}.items():
        (folder / name).write_text(text)
    return Setup(folder)


@pytest.fixture(scope="module")
def expected(clean):
    replies = clean.replies()
    assert [len(choices[0]["token_ids"]) for _, choices in replies] == [5, 5]
    return replies


@pytest.fixture
def setup(clean, tmp_path):
    return Setup(shutil.copytree(clean.folder, tmp_path / "copy"))


@pytest.mark.parametrize("way", WAYS)
def test_configs_templates_and_requests(setup, expected, way):
    setup.save(WAYS[way], "serve.yaml", "requests.jsonl", "*/*.json")
    if way != "blank lines":  # They would be part of the prompt.
        setup.save(WAYS[way], "chat.jinja")
    assert setup.replies() == expected


@pytest.mark.parametrize("way", PIPED_WAYS)
def test_piped_prompts(clean, way):
    def complete(prompts):
        return clean.run("complete", "model", "--override-generation-config", '{"temperature": 0}', input=prompts)

    result = complete(PIPED_WAYS[way](PROMPTS))
    assert result.returncode == 0 and result.stdout == complete(PROMPTS.encode()).stdout


@pytest.mark.parametrize(
    ("name", "way", "cause"),
    [
        ("requests.jsonl", lambda text: text.encode("utf-16-be"), "UTF-16 with a byte-order mark"),
        ("requests.jsonl", lambda text: text.encode("cp1252"), "save the file as UTF-8"),
        ("serve.yaml", lambda text: text.encode("cp1252"), "line 2: it is not UTF-8"),
        ("serve.yaml", lambda text: text.encode("utf-16")[:-1], "save it as UTF-8"),
        ("chat.jinja", lambda text: text.encode("cp1252", "ignore"), "not valid UTF-8"),
        ("chat.jinja", lambda text: text.encode("utf-16-le"), "chat.jinja is not text in UTF-8"),
        ("model/generation_config.json", lambda text: text.replace("5", "5,").encode(), "remove the comma"),
        ("model/generation_config.json", lambda text: text.replace("3,", "3, // Few").encode(), "no comments"),
        ("model/generation_config.json", lambda text: text.replace("3", "Infinity").encode(), "no NaN or Infinity"),
        ("model/generation_config.json", lambda text: text.replace('"', "'").encode(), "double quotes"),
        ("adapter/adapter_config.json", lambda text: text.replace("false", "False").encode(), "write true, false"),
        ("adapter/adapter_config.json", lambda text: f"```json\n{text}\n```".encode(), "remove the lines with ```"),
    ],
)
def test_the_message_names_the_cause(setup, name, way, cause):
    setup.save(way, name)
    assert cause in setup.error()
