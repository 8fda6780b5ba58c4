"""Keeps a server under mixed load, and exits with 1 if it gives a wrong reply, stalls or grows.

    python benchmarks/soak.py                        # a tiny random Qwen3.5, recurrent and with images, for 30 minutes
    python benchmarks/soak.py --model HuggingFaceTB/SmolLM2-135M-Instruct --rate 2 -- --quantization int8

Clients come in bursts. They use every API, with streams, schemas and adapters that are loaded and unloaded meanwhile;
some send bad requests and some disconnect. The caches are small, so that requests are preempted, and prompts go to the
host's memory and to disk. A second server answers each request again, alone and without drafts or a prefix cache. Flags
after -- go to both.

Memory is level only after about 2,000 requests, so a short run needs a higher --rate.
"""

import argparse
import collections
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from soak_load import BAD_REQUESTS, CONTEXT, TIMEOUT_SECONDS, Body, ask, disconnect, draw_request, send

ROOT = Path(__file__).resolve().parents[1]
MIB = 1 << 20
BASE = "base"
ADAPTERS = ("plain", "dora", "drafted")
LARGEST_BURST = 16
PERIODS = 5  # The first is the warm-up.
BUSY_FLAGS = ["--num-gpu-blocks-override", "48", "--enable-lora", "--max-loras", "2", "--max-cpu-loras", "2"]
BUSY_FLAGS += ["--allow-runtime-lora-updating", "--speculative-config.adaptive", "false"]
BUSY_FLAGS += ["--kv-offloading-size", "0.002", "--kv-offloading-disk-size", "16M"]
BUSY_FLAGS += ["--mm-processor-cache-gb", "0.001", "--mm-encoder-cache-bytes", "512K"]
SOLO_FLAGS = ["--max-num-seqs", "1", "--no-enable-prefix-caching", "--speculative-config", '{"method": "none"}']
SHOWN_METRICS = {
    "preemptions": "vllm:num_preemptions_total",
    "cached tokens": "vllm:prefix_cache_hits_total",
    "restored tokens": "vllm:external_prefix_cache_hits_total",
    "accepted draft tokens": "vllm:spec_decode_num_accepted_tokens_total",
}
# In a process of its own, so that PyTorch's memory goes with it.
MAKE_FILES = """
import pathlib, sys
from support.adapters import save_adapter
from support.vision import tiny_vision_model
folder = pathlib.Path(sys.argv[1])
model = sys.argv[2] or folder / "model"
if not sys.argv[2]:
    tiny_vision_model(model, "qwen3_5")
for seed, name in enumerate(sys.argv[3:]):
    save_adapter(model, folder / name, seed, use_dora=name == "dora")
"""


class Usage(NamedTuple):
    resident: int
    threads: int
    files: int

    def __str__(self) -> str:
        return f"{self.resident / MIB:.1f} MiB resident, {self.threads} threads, {self.files} open files"


class Server(NamedTuple):
    port: int
    process: subprocess.Popen[bytes]

    def get(self, path: str) -> str:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=TIMEOUT_SECONDS) as response:
            return str(response.read().decode())

    def metric(self, name: str) -> float:
        return sum(float(line.split()[-1]) for line in self.get("/metrics").splitlines() if line.startswith(name + "{"))

    def usage(self) -> Usage:
        process = Path(f"/proc/{self.process.pid}")
        resident = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return Usage(resident, len(os.listdir(process / "task")), len(os.listdir(process / "fd")))


@contextmanager
def serve(command: list[str]) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryFile() as log, subprocess.Popen([*command, "--port", str(port)], stderr=log) as process:
        server = Server(port, process)
        try:
            while process.poll() is None:
                with suppress(OSError):
                    server.get("/health")
                    break
                time.sleep(0.1)
            yield server
        finally:
            if process.poll() is not None:
                log.seek(0)
                sys.exit(f"{log.read().decode()[-4000:]}\nFAILED: the server ended with status {process.returncode}")
            process.terminate()


class StallWatch:
    """The longest time in which a stream was open and no client got anything."""

    def __init__(self) -> None:
        self.longest = 0.0
        self._lock = threading.Lock()
        self._streams = 0
        self._last = time.monotonic()

    def tick(self, opened: int = 0) -> None:
        with self._lock:
            now = time.monotonic()
            if self._streams > 0:
                self.longest = max(self.longest, now - self._last)
            self._last = now
            self._streams += opened

    @contextmanager
    def stream(self) -> Iterator[None]:
        self.tick(1)
        try:
            yield
        finally:
            self.tick(-1)


class Soak:
    def __init__(self, server: Server, solo: Server, adapters: dict[str, Body], seed: int, has_images: bool) -> None:
        self.server = server
        self._has_images = has_images
        self.stalls = StallWatch()
        self.counts = collections.Counter[str]()
        self._solo = solo
        self._adapters = adapters
        self._random = random.Random(seed)
        self._loaded: list[str] = []
        self._unloads = collections.Counter[str]()

    def run(self, seconds: float, rate: float) -> Usage:
        """Returns what the server holds once it is idle again."""
        end = time.monotonic() + seconds
        pending: collections.deque[Future[str]] = collections.deque()
        with ThreadPoolExecutor(2 * LARGEST_BURST) as pool:
            while time.monotonic() < end and self.server.process.poll() is None:
                burst = self._random.randint(1, LARGEST_BURST)
                for _ in range(burst):
                    name = self._random.choice([BASE, *self._loaded])
                    draw = random.Random(self._random.getrandbits(64))
                    pending.append(pool.submit(self._visit, draw, name, self._unloads[name]))
                if self._random.random() < 0.5:
                    self._change_an_adapter()
                time.sleep(self._random.uniform(0, 2 * burst / rate))
                while len(pending) > LARGEST_BURST:  # A slow server lowers the rate.
                    self._count(pending.popleft())
            for outcome in pending:
                self._count(outcome)
        time.sleep(2)  # For the last disconnects to be noticed.
        return self.server.usage()

    def _count(self, outcome: Future[str]) -> None:
        if error := outcome.exception():
            print(f"{type(error).__name__}: {error}", file=sys.stderr)
        self.counts["faults" if error else outcome.result()] += 1

    def _change_an_adapter(self) -> None:
        name = self._random.choice(ADAPTERS)
        body: Body = {"lora_name": name}
        if name in self._loaded and self._random.random() < 0.5:
            route = "/v1/unload_lora_adapter"
            self._loaded.remove(name)
            self._unloads[name] += 1
        else:
            route = "/v1/load_lora_adapter"
            body |= self._adapters[name] | {"load_inplace": name in self._loaded}
            self._loaded = sorted({*self._loaded, name})
        if (status := ask(self.server.port, route, body)[0]) != 200:
            raise RuntimeError(f"{route} gave status {status} for {body}")
        self.counts["adapter changes"] += 1

    def _visit(self, draw: random.Random, model: str, unloads: int) -> str:
        kind = draw.choices(["equal replies", "disconnects", "bad requests"], [7, 2, 1])[0]
        if kind == "bad requests":
            path, content, expected = draw.choice(BAD_REQUESTS)
            with send(self.server.port, path, content) as connection:
                if (status := connection.getresponse().status) != expected:
                    raise RuntimeError(f"{path} gave status {status}, not {expected}, for {content[:200]!r}")
            return kind
        path, body = draw_request(draw, model, self._has_images)
        if kind == "disconnects":
            disconnect(self.server.port, path, body, draw)
            return kind
        with self.stalls.stream() if body.get("stream") else nullcontext():
            status, reply = ask(self.server.port, path, body, self.stalls.tick)
        if status == 404 and self._unloads[model] != unloads:
            return "requests for an adapter that had just gone"
        _, alone = ask(self._solo.port, path, body)
        if status != 200 or not reply or reply != alone:
            raise RuntimeError(f"{path} {json.dumps(body)}\n gave status {status} and {reply}\n but alone {alone}")
        return kind


def judge(soak: Soak, args: argparse.Namespace) -> list[str]:
    """Runs the load and prints its figures. Returns what went wrong."""
    usages = []
    for period in range(1, PERIODS + 1):
        usages.append(soak.run(60 * args.minutes / PERIODS, args.rate))
        print(f"After {args.minutes * period / PERIODS:g} minutes: {usages[-1]}", flush=True)
    warm, last = usages[0], usages[-1]
    print(f"Longest stall: {soak.stalls.longest:.2f} s")
    print(", ".join(f"{count:,} {what}" for what, count in soak.counts.most_common()))
    print(", ".join(f"{soak.server.metric(name):,.0f} {what}" for what, name in SHOWN_METRICS.items()))
    problems = {
        "some replies were wrong": soak.counts["faults"] > 0,
        "no reply was checked": soak.counts["equal replies"] == 0,
        "it stalled": soak.stalls.longest > args.longest_stall,
        "its memory grew": last.resident > warm.resident * (1 + args.most_growth),
        "it has more threads": last.threads > warm.threads,
        "it has more open files": last.files > warm.files,
        "blocks were not given back": soak.server.metric("vllm:kv_cache_usage_perc") > 0,
        "requests never ended": json.loads(soak.server.get("/load"))["server_load"] > 0,
    }
    return [problem for problem, has_occurred in problems.items() if has_occurred]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", default=str(ROOT / "build/dev/bin/outrider"))
    parser.add_argument("--model", default="", help="one with a chat template; it gets random adapters, and no images")
    parser.add_argument("--minutes", type=float, default=30, help="of which the first fifth is the warm-up")
    parser.add_argument("--rate", type=float, default=10, help="requests a second")
    parser.add_argument("--longest-stall", type=float, default=5, help="the seconds that are allowed")
    parser.add_argument("--most-growth", type=float, default=0.1, help="of resident memory, as a share")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("flags", nargs="*", help="for `outrider serve`")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        making = [sys.executable, "-W", "ignore", "-c", MAKE_FILES, folder, args.model, *ADAPTERS]
        subprocess.run(making, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}, check=True)
        model = args.model or f"{folder}/model"
        adapters: dict[str, Body] = {name: {"lora_path": f"{folder}/{name}"} for name in ADAPTERS}
        adapters["drafted"]["speculative_model"] = model
        command = [args.binary, "serve", model, "--served-model-name", BASE, "--max-model-len", str(CONTEXT)]
        command += args.flags
        modules = ["--lora-modules", *(f"{name}={folder}/{name}" for name in ADAPTERS)]
        busy = [*command, *BUSY_FLAGS, "--kv-offloading-dir", f"{folder}/cache"]
        with serve(busy) as server, serve(command + SOLO_FLAGS + modules) as solo:
            problems = judge(Soak(server, solo, adapters, args.seed, has_images=not args.model), args)
    if problems:
        sys.exit(f"FAILED: {'; '.join(problems)}")
    print("Passed")


if __name__ == "__main__":
    main()
