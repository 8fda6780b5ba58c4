"""vLLM's variables reach every command, and one error names all that is refused."""

import json
import os
import subprocess

import pytest
from checkpoint.mock_hub import REPOSITORY, MockHub
from support.server import Server, binary, free_port

COMMANDS = {
    "serve": ["serve", "--port", 0],
    "dry run": ["serve", "--dry-run"],
    "chat": ["chat", "-q", "Hello"],
    "run-batch": ["run-batch", "-i", "in.jsonl", "-o", "out.jsonl"],
    "latency": ["bench", "latency"],
    "speculation": ["bench", "speculation", "--prompts", "prompts.txt"],
}


@pytest.fixture
def hub(tiny):
    server = MockHub({path.name: path.read_bytes() for path in tiny.iterdir()})
    yield server
    server.close()


@pytest.fixture
def env(hub, tmp_path):
    return {"HF_ENDPOINT": hub.origin, "HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": str(tmp_path / "cache")}


def failure(arguments, env):
    command = [binary(), *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)
    assert result.returncode != 0 and result.stderr.count("error:") == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_one_error_names_everything(command, env, tmp_path):
    (tmp_path / "config.yaml").write_text("enable-prompt-embeds: true\n")
    flags = [
        "--config",
        tmp_path / "config.yaml",
        "--no-such-flag",
        1,
        "--load-format",
        "tensorizer",
        "--block-size",
        9999,
    ]
    variables = {"VLLM_USE_MODELSCOPE": "True", "VLLM_DP_SIZE": "2", "VLLM_PORT": "tcp://10.0.0.1:8000"}
    message = failure([*command, "--model", REPOSITORY, *flags], env | variables)
    names = ["prompt-embeds", "no-such-flag", "load-format", "block-size", "VLLM_USE_MODELSCOPE", "VLLM_DP_SIZE"]
    assert "6 things must change" in message and all(name in message for name in names)


def test_unknown_parsers_are_among_them(env):
    message = failure(
        ["serve", REPOSITORY, "--tool-call-parser", "one", "--reasoning-parser", "two", "--headless"], env
    )
    assert "3 things must change" in message and all(name in message for name in ["one", "two", "--headless"])


def test_so_are_a_benchmarks_own_flags(env):
    assert "3 things" in failure(["bench", "latency", "--batch-size", 0, "--num-iters", "x", "--headless"], env)
    assert "3 things" in failure(["bench", "serve", "--port", "x", "--one", 1, "--two"], env)


@pytest.mark.parametrize(
    "arguments",
    [
        ["serve", "TINY", "--tokenizer", REPOSITORY],
        ["serve", "TINY", "--speculative-model", REPOSITORY],
        ["serve", "TINY", "--lora-modules", f"a={REPOSITORY}"],
        ["serve", f"{REPOSITORY}:Q4_K_M"],
        ["bench", "serve", "--model", REPOSITORY],
    ],
    ids=["tokenizer", "draft", "adapter", "gguf", "bench serve"],
)
def test_no_id_of_modelscope_is_taken_to_the_other_hub(tiny, hub, env, arguments):
    arguments = [tiny if word == "TINY" else word for word in arguments]
    assert "VLLM_USE_MODELSCOPE" in failure([*arguments, "--port", free_port()], env | {"VLLM_USE_MODELSCOPE": "true"})
    assert hub.requests == []


def test_a_redirected_model_is_served_under_its_first_name(tiny, hub, env, tmp_path):
    (tmp_path / "redirects.json").write_text(json.dumps({REPOSITORY: str(tiny)}))
    env |= {"VLLM_MODEL_REDIRECT_PATH": str(tmp_path / "redirects.json"), "VLLM_USE_MODELSCOPE": "1"}
    with Server(REPOSITORY, env=env | {"VLLM_PORT": "tcp://10.0.0.1:8000", "VLLM_USE_V1": "0"}) as server:
        reply = server.post("/v1/completions", {"model": REPOSITORY, "prompt": "Hello", "max_tokens": 1})
        assert reply.json()["model"] == REPOSITORY
        assert "no effect here: VLLM_USE_V1\n" in server.log()
    assert hub.requests == []
