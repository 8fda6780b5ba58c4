"""`outrider chat` and `complete`. What a model cannot be made to say comes from a scripted server."""

import contextlib
import http.server
import json
import os
import pty
import select
import shutil
import signal
import socket
import subprocess
import termios
import threading

import psutil
import pytest
import safetensors.numpy
from support.server import Server, binary, wait_until

GREEDY = ["--override-generation-config", '{"temperature": 0}']
ENVIRONMENT = {"no_proxy": "*", "OPENAI_API_KEY": "", "TERM": "xterm", "LC_ALL": "C"}
HANG = object()


def run(*arguments, stdin="", env=None, stdout=subprocess.PIPE):
    return subprocess.run(
        [binary(), *map(str, arguments)],
        input=stdin,
        stdout=stdout,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="surrogateescape",
        env=os.environ | ENVIRONMENT | (env or {}),
        timeout=120,
    )


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def saying(text):
    return [delta(content=text), delta("stop")]


class Scripted(http.server.ThreadingHTTPServer):
    """Answers each POST with the next script: a list of events or their text, or an error's status and message."""

    def __init__(self, *scripts):
        super().__init__(("127.0.0.1", 0), ScriptedHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.scripts = list(scripts)
        self.requests = []
        self.abandoned = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def history(self):
        return [message["content"] for message in self.requests[-1]["messages"]]


class ScriptedHandler(http.server.BaseHTTPRequestHandler):
    def begin(self, status, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def do_GET(self):
        self.begin(200, "application/json")
        self.wfile.write(b'{"data": [{"id": "first"}, {"id": "second"}]}')

    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        script = self.server.scripts.pop(0)
        if isinstance(script, tuple):
            self.begin(script[0], "application/json")
            self.wfile.write(json.dumps({"error": {"message": script[1]}}).encode())
            return
        self.begin(200, "text/event-stream")
        for event in script:
            if event is HANG:
                with contextlib.suppress(ConnectionError):
                    self.rfile.read()
                self.server.abandoned.set()
                return
            if not isinstance(event, str):
                event = f": comment\r\ndata: {json.dumps(event, ensure_ascii=False)}\r\n\r\n"
            for byte in event.encode():
                self.wfile.write(bytes([byte]))

    def log_message(self, *_):
        pass


class Terminal:
    """Runs a command on a pseudo-terminal."""

    def __init__(self, *arguments):
        self.master, slave = pty.openpty()
        # Under nohup, or in a shell's background, some signals would stay ignored.
        command = ["env", "--default-signal", "setsid", "--ctty", binary(), *map(str, arguments)]
        self.process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=os.environ | ENVIRONMENT)
        os.close(slave)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)

    def expect(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.master], [], [], 60)[0], self.unread
            self.unread += os.read(self.master, 4096)
        before, _, self.unread = self.unread.partition(text.encode())
        return before

    def type(self, keys, after="> "):
        self.expect(after)
        # The editor draws before it reads, and a control key that comes in between means something else.
        wait_until(lambda: psutil.Process(self.process.pid).status() == psutil.STATUS_SLEEPING, "the editor to read")
        os.write(self.master, keys.encode())


@pytest.fixture(scope="module")
def server(tiny):
    with Server(tiny, "--api-key", "secret", *GREEDY) as running:
        running.http.headers["Authorization"] = "Bearer secret"
        yield running


@pytest.fixture(params=["server", "model"])
def target(request, server, tiny):
    return ["--url", f"{server.url}/v1", "--api-key", "secret"] if request.param == "server" else [tiny, *GREEDY]


def saved_output(path, *arguments, **options):
    with path.open("wb") as file:
        result = run(*arguments, stdout=file, **options)
    assert result.returncode == 0, result.stderr
    return path.read_bytes().decode()


def test_a_chat_gets_what_the_api_gives_for_its_history(server, target, tmp_path):
    messages, expected = [{"role": "system", "content": "Be brief."}], ""
    for prompt in ["Hello", "Grüße"]:
        messages.append({"role": "user", "content": prompt})
        reply = server.post("/v1/chat/completions", {"messages": messages, "max_tokens": 8}).json()
        messages.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})
        expected += messages[-1]["content"] + "\n"
    flags = ["--system-prompt", "Be brief.", "--max-tokens", 8]
    assert saved_output(tmp_path / "out", "chat", *target, *flags, stdin="\ufeffHello\r\n\n  \nGrüße") == expected


def test_each_prompt_is_completed_on_its_own(server, target, tmp_path):
    text = server.post("/v1/completions", {"prompt": "--stats", "max_tokens": 8}).json()["choices"][0]["text"] + "\n"
    flags = ["complete", *target, "--max_tokens=8"]
    assert saved_output(tmp_path / "out", *flags, "-q", "--stats") == text
    assert saved_output(tmp_path / "out", *flags, stdin="--stats\n--stats\n") == 2 * text


@pytest.mark.parametrize(
    ("command", "piped", "quick", "sent"),
    [
        ("chat", b"One\n\n  two\n", "Summarize", "One\n\n  two\n\nSummarize"),
        ("complete", "\ufeffUn café\r\n😀\r\n".encode("utf-16-le"), "Summary:", "Un café\n😀\n\nSummary:"),
        ("chat", b"a" * 200_000, "", "a" * 200_000),
        ("chat", b"\xef\xbb\xbf\r\n", "Hello", "Hello"),
    ],
    ids=["chat", "complete", "alone", "blank"],
)
def test_piped_input_goes_before_the_quick_prompt(command, piped, quick, sent):
    with Scripted(saying("Yes")) as server:
        result = run(command, "--url", server.url, "-q", quick, stdin=piped.decode(errors="surrogateescape"))
    assert result.returncode == 0 and result.stdout == "Yes\n"
    assert (server.history() if command == "chat" else [server.requests[0]["prompt"]]) == [sent]


def test_piped_input_that_is_not_text_is_not_sent():
    with Scripted() as server:
        result = run("chat", "--url", server.url, "-q", "Summarize", stdin="A\ncaf\udce9\n")
    assert result.returncode == 1 and "input is not valid UTF-8 at line 2" in result.stderr and not server.requests


def test_a_slow_command_is_waited_for_and_a_silent_pipe_is_not(tmp_path):
    (tmp_path / "file").write_text("Filed")
    with Scripted(*[saying("Yes")] * 5) as server, contextlib.ExitStack() as stack:

        def start(quick, shell="{}"):
            command = ["sh", "-c", shell.format('"$@"'), "sh", binary(), "chat", "--url", server.url, "-q", quick]
            pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL}
            return stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=os.environ | ENVIRONMENT, **pipes))

        slow, silent = start("slow", "cat | {}"), start("silent")
        others = [start("file", "{} <file"), start("closed", "{} <&-"), start("null", "{} </dev/null")]
        assert b"Waiting" in slow.stderr.readline()
        slow.communicate(b"Late", timeout=60)
        assert [process.wait(60) for process in (slow, silent, *others)] == [0] * 5
        assert b"only -q is sent" in silent.stderr.read()
    sent = {request["messages"][0]["content"] for request in server.requests}
    assert sent == {"Late\n\nslow", "silent", "Filed\n\nfile", "closed", "null"}


def test_stats_and_a_cut_reply_are_told_apart_from_the_reply(target):
    result = run("complete", *target, "-q", "Hello", "--max-tokens", 3, "--stats")
    assert "TTFT: " in result.stderr and "(3 tokens in" in result.stderr and "--max-tokens" in result.stderr
    assert "TTFT" not in result.stdout


def test_a_prompt_too_long_or_not_utf8_loses_no_other(tiny):
    stdin = "x" * 500 + "\ncaf\udce9\nHello\n"
    result = run("chat", tiny, "--max-model-len", 64, "--max-tokens", 1, stdin=stdin, env={"VLLM_API_KEY": "k"})
    assert result.returncode == 1 and "2 of 3 prompts" in result.stderr
    assert "prompt 1: " in result.stderr and "prompt 2: the prompt is not valid UTF-8" in result.stderr


def test_the_key_comes_from_the_flag_or_else_the_environment(server):
    command = ["chat", "--url", f"{server.url}/v1/", "--max-tokens", 1, "-q", "Hello"]
    assert run(*command, env={"OPENAI_API_KEY": "secret"}).returncode == 0
    refused = run(*command, "--api-key", "wrong", env={"OPENAI_API_KEY": "secret"})
    assert refused.returncode == 1 and "--api-key" in refused.stderr


def test_a_wrong_path_or_name_is_explained(server):
    command = ["chat", "--api-key", "secret", "-q", "Hello", "--url"]
    assert "should end in /v1" in run(*command, server.url).stderr
    assert "`nobody` does not exist" in run(*command, f"{server.url}/v1", "--model-name", "nobody").stderr


@pytest.mark.parametrize("flags", [[], ["--model-name", "m"]])
def test_an_unreachable_server_suggests_naming_a_model(flags):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = run("chat", "--url", f"http://me:hidden@127.0.0.1:{deaf.getsockname()[1]}/v1", *flags, stdin="a\nb\n")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "`outrider chat MODEL`" in line and "hidden" not in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["m"], "'m' does not go with --url"), (["--max-tokens", "0"], "--max-tokens must be"), (["-q"], "-q needs")],
)
def test_usage_errors(server, arguments, message):
    result = run("chat", "--url", server.url, *arguments)
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_is_shown_apart_and_not_sent_back(field):
    with Scripted([delta(**{field: "Hmm"}), *saying("Four")], saying("Yes")) as server:
        result = run("chat", "--url", server.url, stdin="Two and two?\nSure?\n")
    assert (result.stdout, result.stderr) == ("Four\nYes\n", "<think>\nHmm\n</think>\n")
    assert server.history() == ["Two and two?", "Four", "Sure?"] and server.requests[0]["model"] == "first"


@pytest.mark.parametrize("ending", ["\n", "\r", "\r\n"])
def test_events_may_be_written_in_any_way_that_the_standard_allows(ending):
    first, last = (json.dumps(event, indent=1).replace("\n", "\ndata:") for event in saying("Four"))
    text = f"\ufeffdata:{first}\n\nretry: 5\n\ndata:\n\nid: 7\ndatabase: x\ndata: {last}\n\n"
    with Scripted([text.replace("\n", ending)]) as server:
        result = run("chat", "--url", server.url, "-q", "Two and two?")
    assert (result.returncode, result.stdout) == (0, "Four\n")


def test_control_characters_are_spelled_out():
    raw, shown = "\x1b[2J\r\x9b\b\x7f\té\n", "\\x1b[2J\\x0d\\x9b\\x08\\x7f\té\n"
    with Scripted([delta(reasoning=raw), *saying(raw)], (400, raw)) as server:
        result = run("chat", "--url", server.url, stdin="a\nb\n")
    assert result.stdout == shown + "\n" and result.stderr.count(shown) == 2
    assert server.history() == ["a", raw, "b"]


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ((400, "the context is full"), "the context is full"),
        ([delta(content="Hal"), {"error": {"message": "the engine died"}}], "the engine died"),
        ([delta(content="Hal")], "before it was finished"),
    ],
)
def test_a_failed_turn_keeps_the_history_and_says_why(failure, message):
    with Scripted(saying("A"), failure, saying("C")) as server:
        result = run("chat", "--url", server.url, stdin="a\nb\nc\n")
    assert result.returncode == 1 and message in result.stderr and server.history() == ["a", "A", "c"]


def test_at_a_terminal_ctrl_c_stops_a_reply_and_ctrl_d_ends():
    with Scripted([delta(content="Once"), HANG], saying("B")) as server, Terminal("chat", "--url", server.url) as tty:
        tty.type("a\n")
        tty.type("\x03", after="Once")
        assert server.abandoned.wait(60)
        tty.type("b\n")
        tty.type("\x04")
        assert tty.process.wait(60) == 0 and server.history() == ["a", "Once", "b"]


def test_at_a_terminal_lines_are_edited_recalled_joined_and_cleared():
    with Scripted(*[saying("R")] * 4) as server, Terminal("chat", "--url", server.url) as tty:
        tty.type("discarded")
        tty.type("\x03", after="discarded")
        for keys in ["üße\x01Gr\n", "\x1b[A!\n", '"""one\n']:
            tty.type(keys)
        tty.type('two"""\n', after=". ")
        tty.type("/clear\n")
        assert server.history() == ["Grüße", "R", "Grüße!", "R", "one\ntwo"]
        tty.type("anew\n")
        tty.expect("> ")
        assert server.history() == ["anew"]


@pytest.mark.parametrize("line_end", ["\r", "\n", "\r\n"])
def test_a_paste_is_one_message_that_can_be_edited_and_recalled(line_end):
    text = "/usr/bin/größe fails:\n\n" + "\tif (x) return;\n" * 100
    with Scripted(saying("R"), saying("R")) as server, Terminal("chat", "--url", server.url) as tty:
        tty.expect("\x1b[?2004h")
        tty.type("\x1b[200~" + text.replace("\n", line_end) + "\x1b[201~Why?\r")
        tty.expect("R\r\n")
        tty.type("\x1b[A\r")
        tty.expect("R\r\n")
        tty.expect("> ")
        assert server.history() == [text + "Why?", "R", text + "Why?"]


def test_a_paste_during_a_reply_is_one_message_too():
    with Scripted([delta(content="Once"), HANG], saying("B")) as server, Terminal("chat", "--url", server.url) as tty:
        tty.type("a\n")
        assert b"\x1b[?2004l" not in tty.expect("Once")
        modes = termios.tcgetattr(tty.master)
        modes[3] |= termios.NOFLSH  # Ctrl-C, which ends this reply, would otherwise discard the paste.
        termios.tcsetattr(tty.master, termios.TCSANOW, modes)
        os.write(tty.master, b"\x1b[200~one\r\ntwo\x1b[201~\x03")
        assert b"200~" not in tty.expect("> one")
        tty.type("\r", after="two")
        tty.expect("B")
        assert server.history() == ["a", "Once", "one\ntwo"]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
@pytest.mark.parametrize("is_replying", [False, True])
def test_a_signal_leaves_the_terminal_as_it_was(number, is_replying):
    with Scripted([delta(content="Once"), HANG]) as server, Terminal("chat", "--url", server.url) as tty:
        tty.type("a\n" if is_replying else "a")
        tty.expect("Once" if is_replying else "a")
        assert not termios.tcgetattr(tty.master)[3] & termios.ECHO
        tty.process.send_signal(number)
        tty.expect("\x1b[?2004l")
        assert termios.tcgetattr(tty.master)[3] & termios.ECHO and tty.process.wait(60) in (-number, 128 + number)


@pytest.mark.parametrize(("pasted", "sent"), [('"""Doc."""\rpass', '"""Doc."""\npass'), ('"""\ra\rb\r"""\r', "a\nb")])
def test_a_paste_with_fences_is_sent_by_enter(pasted, sent):
    with Scripted(saying("Reply")) as server, Terminal("chat", "--url", server.url) as tty:
        tty.type(f"\x1b[200~{pasted}\x1b[201~\r")
        tty.expect("Reply")
        assert server.history() == [sent]
        tty.type("")
        tty.process.terminate()
        tty.expect("\x1b[?2004l")
        assert tty.process.wait(60) == 128 + signal.SIGTERM


def test_commands_at_a_terminal_never_reach_the_model():
    with Scripted(*[saying("R")] * 2) as server, Terminal("chat", "--url", server.url) as tty:
        tty.type("/help\n")
        tty.expect("/system TEXT")
        tty.type("/halp\n")
        tty.expect("/halp is no command")
        for line in ["/system  Be brief. ", "/tmp is full", "/system", " /help", "/bye"]:
            tty.type(line + "\n")
        assert tty.process.wait(60) == 0
    assert server.requests[0]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert server.history() == ["/tmp is full", "R", " /help"]


def test_sampling_flags_are_sent_and_each_prompt_has_its_own_seed():
    flags = ["--temperature", 0.5, "--top-k", 7, "--top_p=0.9", "--presence-penalty", -1, "--seed", 2**40]
    with Scripted(saying("A"), saying("B")) as server:
        assert run("chat", "--url", server.url, *flags, stdin="a\nb\n").returncode == 0
    wanted = {"temperature": 0.5, "top_k": 7, "top_p": 0.9, "presence_penalty": -1}
    assert all(wanted.items() <= request.items() and "min_p" not in request for request in server.requests)
    assert [request["seed"] for request in server.requests] == [2**40, 2**40 + 1]


def test_ctrl_c_stops_a_model_in_this_process(tiny, tmp_path):
    # With all logits equal, the model says its first token for ever.
    model = shutil.copytree(tiny, tmp_path / "endless")
    weights = safetensors.numpy.load_file(model / "model.safetensors")
    safetensors.numpy.save_file({name: 0 * weight for name, weight in weights.items()}, model / "model.safetensors")
    flags = ["--hf-overrides", '{"max_position_embeddings": 100000}', "--max-num-seqs", 1, *GREEDY]
    with Terminal("chat", model, *flags) as tty:
        for _ in range(2):  # The second reply can begin only if the first has left the engine.
            tty.type("Hello\n")
            tty.type("\x03", after="!!")
            tty.expect("[Stopped.]")
        tty.type("\x04")
        assert tty.process.wait(60) == 0
