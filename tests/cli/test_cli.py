import re
import socket
import subprocess

import pytest
from support.server import binary


def run(*arguments):
    return subprocess.run([binary(), *map(str, arguments)], capture_output=True, text=True, timeout=60)


def test_version_and_help():
    assert re.fullmatch(r"outrider \d+\.\d+\.\d+\n", run("--version").stdout)
    assert "serve" in run("--help").stdout
    result = run("serve", "no/such-model", "--help")
    assert result.returncode == 0 and "--max-model-len SIZE" in result.stdout


def flags_in(*arguments):
    return set(re.findall(r"^  (--[\w.-]+)", run("serve", *arguments).stdout, re.MULTILINE))


def test_the_help_is_one_screen_and_its_groups_hold_every_option():
    screen = run("serve", "--help").stdout
    assert len(screen.splitlines()) <= 24 and max(map(len, screen.splitlines())) <= 80
    groups = re.search(r"one of:([^.]*)", screen)[1].replace(",", " ").split()
    parts = [flags_in(f"--help={group}") for group in groups]
    assert set().union(*parts) == flags_in("--help=all") and sum(map(len, parts)) == len(flags_in("--help=all"))
    assert flags_in("--help=LoRA") == flags_in("--help=lora")
    assert flags_in("--help=max_model") == {"--max-model-len"}


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ru", ["run", "run-batch"]),
        ("serve m --max-model", ["--max-model-len"]),
        ("serve m --no-enable-prefix", ["--no-enable-prefix-caching"]),
        ("run m --temp", ["--temperature"]),
        ("run m --qu", ["--quantization", "--quick"]),
        ("list --n", ["--names"]),
        ("serve m --quantization int", ["int4", "int8"]),
        ("serve m --quantization = int", ["int4", "int8"]),
        ("rm ac", ["acme/tiny"]),
        ("serve m --config ac", []),
    ],
)
def test_bash_completes(line, offered, tmp_path, monkeypatch):
    for name in ("models--acme--tiny", "models--acme--$(echo x)"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    script = """eval "$("$0" completion bash)"; COMP_WORDS=("$0" "$@") COMP_CWORD=$#; _outrider; echo ${COMPREPLY[@]}"""
    result = subprocess.run(["bash", "-c", script, binary(), *line.split()], capture_output=True, text=True, timeout=60)
    assert (sorted(result.stdout.split()), result.stderr) == (offered, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no command"),
        (["run"], "no model"),
        (["pull"], "no model"),
        (["rm"], "no model"),
        (["rm", "no/such-model", "--download-dir", ""], "--download-dir is empty"),
        (["run", "m", "--temperature", "hot"], "--temperature must be a number"),
        (["run", "m", "--seed", 1.5], "--seed must be a whole number"),
        (["serve", "--help=nonsense"], "no group or option matches 'nonsense'"),
        (["completion", "cmd"], "name the shell"),
        (["sevre"], "unknown command 'sevre'"),
        (["serve"], "no model"),
        (["serve", "m", "--prot", 1], "did you mean --port?"),
        (["serve", "m", "--enable-prompt-embeds"], "--enable-prompt-embeds is refused"),
    ],
)
def test_a_usage_error_is_one_line(arguments, message):
    result = run(*arguments)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "") and message in line


@pytest.mark.parametrize(
    ("command", "own"),
    [(["chat", "m"], "--max-tokens=x"), (["run-batch"], "--discard-stale=1"), (["doctor"], "--device=tpu")],
)
def test_a_commands_own_flags_are_refused_with_the_others(command, own):
    result = run(*command, own, "--one", 1, "--two")
    assert result.returncode == 2 and all(name in result.stderr for name in (own.split("=")[0], "--one", "--two"))


def test_a_commands_own_numbers_may_have_underscores(tiny):
    arguments = ["complete", tiny, "-q", "Hi", "--override-generation-config.temperature", 0, "--max-tokens"]
    spelled, plain = (run(*arguments, count) for count in ("1_0", "10"))
    assert spelled.returncode == 0 and spelled.stdout == plain.stdout


def test_a_taken_port_fails_before_the_model_is_read(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run("serve", tmp_path, "--port", port)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and f"127.0.0.1:{port}" in line and "--port" in line


def test_a_folder_without_a_model_ends_with_one_error(tmp_path):
    result = run("serve", tmp_path, "--port", 0)
    last = result.stderr.splitlines()[-1]
    assert result.returncode == 1 and result.stderr.count("outrider: error:") == 1
    assert last.startswith("outrider: error:") and "config.json" in last


@pytest.mark.parametrize("mode", [["--port", 0], ["--dry-run"]])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tool-call-parser", "hermse"], "hermse"),
        (["--reasoning-parser", "qwen2"], "qwen2"),
        (["--reasoning-config.reasoning_end_str", "]"], "needs both"),
        (["--reasoning-parser", "qwen3", "--reasoning-config.reasoning_end_str", "[/T]"], "must end"),
        (["--ssl-certfile", "missing.pem"], "missing.pem"),
        (["--ssl-keyfile", "key.pem"], "need --ssl-certfile"),
        (["--otlp-traces-endpoint", "ftp://127.0.0.1"], "--otlp-traces-endpoint"),
    ],
)
def test_a_bad_option_stops_the_start_and_the_dry_run(tiny, mode, flags, message):
    result = run("serve", tiny, *mode, *flags)
    assert result.returncode == 1 and message in result.stderr.splitlines()[-1]


def test_an_unknown_parser_stops_a_chat_without_a_server(tiny):
    result = run("chat", tiny, "--reasoning-parser", "qwen2", "-q", "Hi")
    assert (result.returncode, result.stdout) == (1, "") and "qwen2" in result.stderr
