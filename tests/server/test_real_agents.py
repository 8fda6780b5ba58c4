"""Claude Code and Codex CLI themselves each mend a file. OUTRIDER_TEST_CLAUDE and OUTRIDER_TEST_CODEX name their
programs, and without those the tests are skipped. test_agents.py sends requests of their shapes."""

import os
import subprocess

import pytest
from support.conversations import call_text
from support.scripted import scripted_model
from support.server import Server

BEFORE = 'greeting = "Helo,\\twörld"\n'
AFTER = 'greeting = "Hello,\\twörld"\n'
PATCH = f"*** Begin Patch\n*** Update File: greet.py\n@@\n-{BEFORE}+{AFTER}*** End Patch\n"
DONE = "The typo is mended."
TASK = "Mend the typo in greet.py."
FLAGS = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--max-model-len", 32768)


def program(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "greet.py").write_text(BEFORE)
    return folder


def run(command, project, **settings):
    """In a home of its own, with none of this user's keys or settings."""
    home = project.parent / "home"
    home.mkdir(exist_ok=True)
    environment = {"HOME": str(home), "PATH": os.defpath} | settings
    options = {"cwd": project, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 300}
    result = subprocess.run(command, env=environment, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_claude(claude, server, project):
    command = [claude, "-p", TASK, "--model", "m", "--permission-mode", "acceptEdits"]
    quiet = dict.fromkeys(["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"], "1")
    return run(command, project, ANTHROPIC_BASE_URL=server.url, ANTHROPIC_API_KEY="none", **quiet)


def run_codex(codex, server, project, name):
    settings = [
        "model_provider=local",
        f'model_providers.local={{name="local",base_url="{server.url}/v1"}}',
        "analytics.enabled=false",
        "check_for_update_on_startup=false",
    ]
    command = [codex, "exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "--model", name]
    return run([*command, *(f"--config={setting}" for setting in settings), TASK], project)


def assert_mended(printed, project, server, turns):
    assert (printed.strip(), (project / "greet.py").read_text()) == (DONE, AFTER)
    metrics = server.metrics()
    assert metrics["vllm:request_success_total"] >= turns and "ejected" not in server.log()
    # Only the first prompt is new, and the one after a search has added tools.
    assert metrics["vllm:prefix_cache_hits_total"] > 0.5 * metrics["vllm:prompt_tokens_total"]


def test_claude_code(tmp_path, project):
    claude, path = program("OUTRIDER_TEST_CLAUDE"), str(project / "greet.py")
    replies = [
        "I will look first.\n" + call_text("Read", file_path=path),
        call_text("Edit", file_path=path, old_string='"Helo,', new_string='"Hello,'),
        call_text("Bash", command="cat greet.py"),
        DONE,
    ]
    with Server(scripted_model(tmp_path / "model", replies), "--served-model-name", "m", *FLAGS) as server:
        assert_mended(run_claude(claude, server, project), project, server, len(replies))


# For a name that it knows, Codex offers apply_patch as a custom tool with a grammar, and a search of further tools.
@pytest.mark.parametrize("name", ["m", "gpt-5.5"])
def test_codex(tmp_path, project, name):
    codex = program("OUTRIDER_TEST_CODEX")
    replies = ["I will look first.\n" + call_text("exec_command", cmd="cat greet.py")]
    if name == "m":
        replies += [call_text("exec_command", cmd="sed -i s/Helo/Hello/ greet.py"), DONE]
    else:
        replies += [call_text("tool_search", query="agent", limit=1), call_text("apply_patch", input=PATCH), DONE]
    with Server(scripted_model(tmp_path / "model", replies), "--served-model-name", name, *FLAGS) as server:
        assert_mended(run_codex(codex, server, project, name), project, server, len(replies))
