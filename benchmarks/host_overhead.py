"""How busy the host keeps a GPU, measured without one.

    python benchmarks/host_overhead.py build/release/bin/outrider

It serves a model on `--device dummy`, which computes nothing and takes 5 ms for each step, and streams chat replies to
clients that send their next request as soon as one ends. Arguments after `--` go to the server.
"""

import argparse
import contextlib
import json
import re
import selectors
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

STEP_SECONDS = 0.005
TARGETS = {1: 0.98, 256: 0.95}


class Reading(NamedTuple):
    seconds: float
    steps: float
    tokens: float
    engine_seconds: float  # On a core, for the thread that launches steps.
    server_seconds: float  # For all threads.


@contextlib.contextmanager
def serve(command: list[str]) -> Iterator[tuple[int, int]]:
    """Gives the server's process and port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, "--port", str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/v1/models"):
                    break
                time.sleep(0.1)
            yield server.pid, port
        finally:
            server.terminate()


def read_counters(pid: int, port: int) -> Reading:
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        metrics = response.read().decode()
    now = time.monotonic()
    steps, tokens = (
        sum(map(float, re.findall(rf"^vllm:{name}\S* (\S+)$", metrics, re.MULTILINE)))
        for name in ("iteration_tokens_total_count", "generation_tokens_total")
    )
    threads = [
        ((task / "comm").read_text().strip(), int((task / "schedstat").read_text().split()[0]) / 1e9)
        for task in Path(f"/proc/{pid}/task").iterdir()
    ]
    engines = sum(seconds for name, seconds in threads if name == "outrider-engine")
    return Reading(now, steps, tokens, engines, sum(seconds for _, seconds in threads))


class Clients:
    """They only drain their sockets, so that the cores are left to the server."""

    def __init__(self, port: int, count: int, tokens: int) -> None:
        self.port, self.tokens, self.sent = port, tokens, 0
        self.streams = selectors.DefaultSelector()
        for index in range(count):
            self.send(tokens * (index + 1) // count)  # So that they end at different times.

    def send(self, tokens: int) -> None:
        self.sent += 1
        messages = [{"role": "user", "content": f"Tell me story number {self.sent}."}]
        body = json.dumps({"messages": messages, "max_tokens": max(tokens, 1), "ignore_eos": True, "stream": True})
        head = f"POST /v1/chat/completions HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        stream = socket.create_connection(("127.0.0.1", self.port))
        stream.sendall(f"{head}\r\n\r\n{body}".encode())
        self.streams.register(stream, selectors.EVENT_READ, stream)

    def run(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for key, _ in self.streams.select(1):
                received = key.data.recv(1 << 16)
                if received.startswith(b"HTTP/") and b" 200 " not in received[:16]:
                    raise RuntimeError(received.decode())
                if not received:
                    self.streams.unregister(key.data)
                    key.data.close()
                    self.send(self.tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("flags", nargs="*")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="its weights are not read")
    parser.add_argument("--clients", type=int, nargs="+", default=list(TARGETS))
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--stages", type=int, default=1, help="each takes the whole time for a step")
    parser.add_argument("--output-len", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=20)
    args = parser.parse_args()
    command = [args.program, "serve", args.model, "--device", "dummy", "--load-format", "dummy", "--log-level", "error"]
    command += ["-dp", str(args.replicas), "-pp", str(args.stages)]
    for count in args.clients:
        with serve([*command, *args.flags]) as (pid, port):
            clients = Clients(port, count, args.output_len)
            clients.run(2)
            before = read_counters(pid, port)
            clients.run(args.seconds)
            more = Reading(*(now - then for now, then in zip(read_counters(pid, port), before, strict=True)))
        target = f" (target: {TARGETS[count]:.0%})" if count in TARGETS and args.replicas == args.stages == 1 else ""
        busy = more.steps * STEP_SECONDS / more.seconds / args.replicas
        engine, server = (seconds / more.steps * 1e6 for seconds in (more.engine_seconds, more.server_seconds))
        print(
            f"With {count} at once, each device is busy for {busy:.1%}{target}. "
            f"A step gives {more.tokens / more.steps:.1f} tokens, and takes {engine:.0f} µs of the engine's thread "
            f"and {server:.0f} µs of all threads."
        )


if __name__ == "__main__":
    main()
