"""Holds many streams open on a running server, and prints what each costs in memory and how quick /health stays.

    outrider serve HuggingFaceTB/SmolLM2-135M-Instruct &
    python benchmarks/streams.py --pid $!

Use a fresh server on this machine: one that has been busy keeps freed memory, and streams would seem to cost nothing.
The KV cache becomes resident as it fills. It is taken to be the process's largest mapping, and left out.
"""

import argparse
import asyncio
import json
import multiprocessing
import re
import resource
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import Event
from typing import NamedTuple
from urllib.parse import urlsplit

from client import post

KIB = 1024
MIB = 1024 * KIB


class Memory(NamedTuple):
    cache_size: int
    in_cache: int
    beyond_cache: int


def resident_memory(pid: int) -> Memory:
    pattern = r"^Size: +(\d+) kB$.*?^Rss: +(\d+) kB$"
    found = re.findall(pattern, Path(f"/proc/{pid}/smaps").read_text(), re.MULTILINE | re.DOTALL)
    *others, (cache_size, in_cache) = sorted((int(size) * KIB, int(resident) * KIB) for size, resident in found)
    return Memory(cache_size, in_cache, sum(resident for _, resident in others))


def worst_health_latency(server: str, stop: Event) -> float:
    """Each probe opens a connection of its own, as Kubernetes does."""
    worst = 0.0
    while not stop.wait(0.02):
        began = time.perf_counter()
        with urllib.request.urlopen(f"{server}/health", timeout=60):
            worst = max(worst, time.perf_counter() - began)
    return worst


async def read_stream(server: str, number: int, max_tokens: int, opened: asyncio.Semaphore) -> None:
    body = json.dumps({"prompt": f"Story {number}:", "max_tokens": max_tokens, "ignore_eos": True, "stream": True})
    head = f"POST /v1/completions HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    address = urlsplit(server)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    try:
        writer.write(f"{head}\r\n\r\n{body}".encode())
        if b" 200 " not in (status := await reader.readline()):
            raise RuntimeError(f"stream {number} got {status + await reader.read()!r}")
        opened.release()
        while await reader.read(64 * KIB):
            pass
        raise RuntimeError(f"stream {number} ended too soon; raise --max-tokens")
    finally:
        writer.close()


async def memory_with_streams(args: argparse.Namespace) -> Memory:
    opened = asyncio.Semaphore(0)
    async with asyncio.TaskGroup() as group:
        streams = [group.create_task(read_stream(args.url, i, args.max_tokens, opened)) for i in range(args.streams)]
        for _ in streams:
            await opened.acquire()
        await asyncio.sleep(args.seconds)
        memory = resident_memory(args.pid)
        for stream in streams:
            stream.cancel()
    return memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pid", type=int, required=True, help="the server's process")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--max-tokens", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=20, help="how long all streams stay open")
    args = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    post(f"{args.url}/v1/completions", {"prompt": "Hello", "max_tokens": 2})  # Makes the weights resident.
    before = resident_memory(args.pid)
    # A process of its own, so that reading the streams does not count as the server's delay.
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(1) as pool:
        stop = manager.Event()
        latency = pool.submit(worst_health_latency, args.url, stop)
        try:
            after = asyncio.run(memory_with_streams(args))
        finally:
            stop.set()

    each = (after.beyond_cache - before.beyond_cache) / args.streams
    print(f"KV cache: {after.in_cache / MIB:.0f} of {after.cache_size / MIB:.0f} MiB resident")
    print(f"Beyond it, for each of {args.streams} streams: {each / KIB:.1f} KiB (target: under 100)")
    print(f"Slowest /health: {latency.result() * 1000:.1f} ms (target: under 50)")


if __name__ == "__main__":
    main()
