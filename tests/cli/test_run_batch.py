import contextlib
import fcntl
import http.server
import json
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import threading

import httpx
import pytest
from support.server import Server, binary, free_port, wait_until

HELLO = [{"role": "user", "content": "Hello"}]
NO_PROXY = {"no_proxy": "*"}


def request(custom_id, url="/v1/completions", **body):
    body = {"prompt": f"Line {custom_id}", "max_tokens": 4} | body if url == "/v1/completions" else body
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def lines_of(requests):
    return b"".join((item if isinstance(item, bytes) else json.dumps(item).encode()) + b"\n" for item in requests)


def records_of(data):
    return [json.loads(line) for line in data.splitlines()]


def choices_of(records):
    return [(record["custom_id"], record["response"]["body"]["choices"]) for record in records]


class Batch:
    def __init__(self, folder, model):
        self.input, self.output, self.model = folder / "in.jsonl", folder / "out.jsonl", model

    def write(self, requests):
        self.input.write_bytes(lines_of(requests))

    def command(self, *flags):
        return [binary(), "run-batch", *map(str, ["-i", self.input, "-o", self.output, "--model", self.model, *flags])]

    def run(self, *flags, status=0, **options):
        options |= {"env": os.environ | NO_PROXY, "timeout": 120}
        result = subprocess.run(self.command(*flags), capture_output=True, **options)
        self.log, self.stdout = result.stderr.decode(), result.stdout
        assert result.returncode == status, self.log

    def records(self):
        return records_of(self.output.read_bytes())


@pytest.fixture
def batch(tmp_path, tiny):
    return Batch(tmp_path, tiny)


def test_results_are_the_servers_in_the_order_of_the_input(batch, tiny):
    requests = [request(f"c{i}", max_tokens=40 - i, seed=i, ignore_eos=True) for i in range(20)]
    requests += [request("chat", "/v1/chat/completions", model=str(tiny), messages=HELLO, max_tokens=5, temperature=0)]
    batch.write(requests)
    batch.run("--max-num-seqs", 4, "--api-key", "unused", "--max-num-queued-reqs", 1, "--max-num-queued-tokens", 1)
    with Server(tiny) as server:
        expected = [(item["custom_id"], server.post(item["url"], item["body"]).json()["choices"]) for item in requests]
    records = batch.records()
    assert choices_of(records) == expected and len({record["id"] for record in records}) == len(requests)
    assert list(records[0]) == ["id", "custom_id", "response", "error"] and records[0]["error"] is None
    assert list(records[0]["response"]) == ["status_code", "request_id", "body"]
    assert sorted(path.name for path in batch.input.parent.iterdir()) == ["in.jsonl", "out.jsonl"]


def test_every_route_answers_and_is_seeded_by_its_id(batch):
    requests = [
        request("responses", "/v1/responses", input="Hello", max_output_tokens=16),
        request("messages", "/v1/messages", messages=HELLO, max_tokens=16),
        request("batch", "/v1/chat/completions/batch", messages=[HELLO, HELLO], max_tokens=16),
    ]

    def answers(order):
        batch.write(order)
        batch.output.unlink(missing_ok=True)
        batch.run("--seed", 3)
        bodies = {record["custom_id"]: record["response"]["body"] for record in batch.records()}
        return bodies["responses"]["output"][0]["content"], bodies["messages"]["content"], bodies["batch"]["choices"]

    assert answers(requests) == answers([request("first"), *reversed(requests)])


def test_a_bad_line_is_reported_and_loses_no_other(batch):
    faults = [
        (b'{"custom_id": "cut', "not valid JSON at column"),
        (b"[1]", "not a JSON object"),
        (b"{}\r{}", "not CR"),
        (b"[" * 1000, "nested"),
        (b'{"custom_id": "caf\xe9"}', "not valid UTF-8"),
        (json.dumps(request("nul")).encode() + b"\0more", "NUL byte"),
        (request(None), "custom_id"),
        (request(True), "a string or a number"),
        (request("good"), "that of line 1"),
        (request("url", "/v1/moderations"), "/v1/moderations"),
        (request("method") | {"method": "GET"}, "POST"),
        (request("body") | {"body": "text"}, "body"),
        (request("stream", stream=True), "cannot stream"),
        (request("\x9b\x1b", temperature=-1), "temperature"),
        (request("model", model="other"), "does not exist"),
    ]
    batch.write([request("good"), b"", *(line for line, _ in faults), request("last")])
    batch.run()
    first, *failed, last = batch.records()
    assert first["error"] is None and last["error"] is None
    assert [record["response"]["status_code"] for record in failed] == [400] * (len(faults) - 1) + [404]
    for number, ((_, cause), record) in enumerate(zip(faults, failed, strict=True), start=3):
        (report,) = [line for line in batch.log.splitlines() if f"Line {number} " in line]
        assert cause in report and cause in json.dumps(record["error"]) and record["response"]["body"] is None
    assert "\x1b" not in batch.log and "\x9b" not in batch.log


def test_a_numeric_id_is_echoed_as_sent(batch):
    ids = [b"1", b'"1"', b"1.0", b"1.10", b"-0", b"1E3", b"%d" % 10**30, b"%d" % (10**30 + 1)]
    rest = json.dumps({"url": "/v1/completions", "body": {"prompt": '"custom_id": 5', "max_tokens": 1}}).encode()
    batch.write([rest[:-1] + b', "custom_id" : %s }' % spelling for spelling in ids])
    batch.run()
    first = batch.output.read_bytes()
    assert re.findall(rb'"custom_id":(.*?),"response":{"status_code":200', first) == ids
    batch.run()
    assert batch.output.read_bytes() == first


def test_a_background_response_is_waited_for(batch):
    body = {"input": "Hi", "max_output_tokens": 4, "temperature": 0}
    batch.write([request(str(flag), "/v1/responses", **body, background=flag) for flag in (False, True)])
    batch.run()
    plain, background = (record["response"]["body"] for record in batch.records())
    assert background["output"][0]["content"] == plain["output"][0]["content"]


def test_half_a_surrogate_pair_is_a_replacement_character(batch):
    lines = [request(name, prompt=f"cut {end}", temperature=0, echo=True) for name, end in enumerate("\ufffd\ud83d")]
    batch.write(lines)
    batch.run()
    (_, meant), (_, given) = choices_of(batch.records())
    assert given == meant and given[0]["text"].startswith("cut \ufffd")


def test_joined_inputs_and_an_output_that_an_editor_saved(batch):
    batch.write([request("a")])
    batch.run()
    kept = batch.records()
    batch.output.write_text(batch.output.read_text(), encoding="utf-8-sig", newline="\r\n")
    batch.input.write_bytes(b"".join(b"\xef\xbb\xbf" + lines_of([request(name)]) for name in "ba"))
    batch.run()
    assert (
        batch.records()[1:] == kept
        and not batch.records()[0]["error"]
        and b"\xef\xbb\xbf{" not in batch.output.read_bytes()
    )


def test_mended_and_added_lines_are_run_and_the_rest_kept(batch):
    batch.write([request("a", n=0), request("b"), b"{"])
    batch.run()
    kept = batch.records()[1]
    batch.input.write_bytes(b"\xef\xbb\xbf" + lines_of([request("new"), request("a"), b" ", request("b")])[:-1])
    batch.input.write_bytes(batch.input.read_bytes().replace(b"\n", b"\r\n").replace(b'": ', b'":'))
    batch.run()
    records = batch.records()
    assert [record["custom_id"] for record in records if not record["error"]] == ["new", "a", "b"]
    assert records[2] == kept and len(records) == 3


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_goes_on_to_the_same_results(batch, stop):
    # The reports of the bad lines fill a pipe, which holds the run until the signal has been sent.
    good = [request(str(i), prompt="Same", max_tokens=8) for i in range(20)]
    batch.write([*good[:10], *[request("x" * 99, "/none")] * 600, *good[10:]])
    flags = ["--seed", 7, "--max-num-seqs", 1]
    batch.run(*flags)
    expected = choices_of(record for record in batch.records() if not record["error"])
    assert len({json.dumps(choices) for _, choices in expected}) > 1
    batch.output.unlink()

    with subprocess.Popen(batch.command(*flags), stderr=subprocess.PIPE) as process:
        wait_until(lambda: batch.output.exists() and b"/none" in batch.output.read_bytes(), "some results")
        process.send_signal(stop)
        process.communicate(timeout=60)
    assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
    early = [line for line in batch.output.read_bytes().splitlines() if line.endswith(b'"error":null}')]
    batch.run(*flags)
    assert choices_of(record for record in batch.records() if not record["error"]) == expected
    assert 0 < len(early) <= 10 and set(early) < set(batch.output.read_bytes().splitlines())


def test_an_output_cut_anywhere_is_completed(batch):
    batch.write([request(name) for name in "abc"])
    batch.run("--seed", 1)
    whole, expected = batch.output.read_bytes(), choices_of(batch.records())
    first = whole.index(b"\n")
    for size in [0, 1, 30, first, first + 1, first + 9, len(whole) - 2, len(whole) - 1]:
        batch.output.write_bytes(whole[:size])
        batch.run("--seed", 1)
        assert choices_of(batch.records()) == expected and batch.output.read_bytes().endswith(b"}\n")
        assert size < first or batch.output.read_bytes().startswith(whole[:first])


def test_an_output_of_something_else_is_left_alone(batch, tmp_path):
    def refuses(cause, *flags):
        before = batch.output.read_bytes()
        batch.run(*flags, status=1)
        assert cause in batch.log and "--discard-stale" in batch.log and batch.output.read_bytes() == before

    batch.write([request("a"), request("b")])
    for foreign in [b"my notes", lines_of([{"id": "vllm-1", "custom_id": "a"}])]:
        batch.output.write_bytes(foreign)
        refuses("was not written by")
    batch.run("--discard-stale")
    finished = batch.records()

    batch.model = shutil.copytree(batch.model, tmp_path / "moved")
    batch.run("--max-model-len", 50)
    assert batch.records() == finished
    refuses("another model", "--seed", 1)
    batch.write([request("a"), request("b", prompt="Changed")])
    refuses('"b" that the input lacks or has changed')
    batch.run("--discard-stale")
    assert [new == old for new, old in zip(batch.records(), finished, strict=True)] == [True, False]

    weights = batch.model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-40000] + bytes(40000))
    refuses("another model")


def test_faults_of_the_files_are_found_before_the_model_is_read(batch, tmp_path):
    def fails(cause, *flags, status=1, **options):
        batch.run(*flags, status=status, **options)
        (line,) = batch.log.splitlines()
        assert cause in line

    batch.model = tmp_path
    fails("cannot read")
    batch.input.write_text(json.dumps(request("a")), encoding="utf-16-le")
    fails("not text in UTF-8")
    batch.input.write_bytes("{}\n{}".encode("utf-16")[:-1])
    fails("its line 2 is not")
    batch.input.write_text(json.dumps([request("a")], indent=2))
    fails("JSON array")
    batch.write([request("a")])
    fails("cannot write", "-o", tmp_path / "missing/out.jsonl")
    fails("Is a directory", "-o", tmp_path)
    fails("make room", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)))
    assert not batch.output.exists()
    with batch.output.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        fails("another run")
    os.link(batch.input, tmp_path / "link")
    fails("the same file", "-o", tmp_path / "link", status=2)


def test_a_disk_that_fills_loses_nothing(batch):
    batch.write([request(str(i)) for i in range(40)])
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))}
    batch.run("--packed-cache-size", 0, status=1, **limit)
    assert batch.log.count("error:") == 1 and "make room" in batch.log
    early = batch.output.read_bytes().splitlines()[:-1]
    batch.run()
    assert len(batch.records()) == 40 and early and set(early) < set(batch.output.read_bytes().splitlines())


def test_runs_that_race_leave_one_whole_output(batch):
    batch.write([request(str(i), max_tokens=30 - i) for i in range(30)])
    runs = [subprocess.Popen(batch.command(), stderr=subprocess.PIPE, text=True) for _ in range(3)]
    for process in runs:
        log = process.communicate(timeout=120)[1]
        assert process.returncode == 0 or "another run" in log
    assert [record["custom_id"] for record in batch.records()] == [str(i) for i in range(30)]


def test_sorting_keeps_a_link_and_permissions(batch, tmp_path):
    batch.write([request("slow"), b"quick"])
    (tmp_path / "real").touch(0o640)
    batch.output.symlink_to("real")
    batch.run()
    assert batch.output.is_symlink() and batch.output.stat().st_mode & 0o777 == 0o640
    assert [record["custom_id"] for record in batch.records()] == ["slow", None]


def test_an_empty_input_passes_and_one_of_only_errors_fails(batch):
    batch.write([])
    batch.run()
    assert batch.records() == []
    batch.write([b"a,b"])
    batch.run(status=1)
    assert len(batch.records()) == 1


def test_pipes(batch, tmp_path):
    flags = ["-i", "/dev/stdin", "-o", "/dev/stdout", "--output-tmp-dir", tmp_path]
    batch.run(*flags, input=("\ufeff" + lines_of([request("a"), request("b")]).decode()).encode("utf-16-be"))
    assert [name for name, _ in choices_of(records_of(batch.stdout))] == ["a", "b"] and not list(tmp_path.iterdir())


def test_urls_and_a_refused_upload_that_loses_nothing(batch, tmp_path):
    uploads = []

    class Store(http.server.BaseHTTPRequestHandler):
        def answer(self, status, body=b""):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.answer(
                200 if self.path == "/in" else 404, lines_of([request("a"), request("b")]).decode().encode("utf-16")
            )

        def do_PUT(self):
            uploads.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(403 if "expired" in self.path else 200)

    with http.server.HTTPServer(("127.0.0.1", 0), Store) as store:
        threading.Thread(target=store.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{store.server_port}"
        batch.run("-i", f"{url}/absent", status=1)
        assert "404" in batch.log
        flags = ["-i", f"{url}/in", "--output-tmp-dir", tmp_path, "-o"]
        batch.run(*flags, f"{url}/out?signature=expired", status=1)
        assert "403" in batch.log and "signature" not in batch.log
        batch.run(*flags, f"{url}/out?signature=fresh")
        store.shutdown()
    assert uploads[0] == uploads[1] and len(choices_of(records_of(uploads[0]))) == 2 and not list(tmp_path.iterdir())


def test_a_terminal_gets_a_bar(batch):
    batch.write([request("a"), request("b")])
    master, slave = pty.openpty()
    with subprocess.Popen(batch.command(), stderr=slave, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(slave)
        shown = b""
        with contextlib.suppress(OSError), open(master, "rb", buffering=0) as terminal:
            while piece := terminal.read(4096):
                shown += piece
    assert process.returncode == 0 and b"] 0%, 0 of 2\x1b[K\r" in shown


def test_metrics_are_served_while_a_batch_runs(batch):
    port = free_port()
    flags = ["--enable-metrics", "--url", "127.0.0.1", "--port", port]
    batch.write([request("endless", max_tokens=1000, ignore_eos=True, n=4000)])
    command = batch.command(*flags, "--max-num-seqs", 1)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

    def is_running():
        with contextlib.suppress(httpx.ConnectError):
            return re.search(r"vllm:num_requests_running{.*} 1", client.get("/metrics").text)

    with client, subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_running, "the metrics to show the request")
            assert client.post("/v1/completions", json={"prompt": "a"}).status_code == 404
            assert client.get("/metrics", headers={"Host": "rebound.example"}).status_code == 403
        finally:
            process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    batch.write([request("short")])
    batch.run(*flags)
