"""How much sooner a long prompt gives its first token from the cache's second tier than cold.

    python benchmarks/second_tier.py build/release/bin/outrider TEXT

The cache holds one such prompt, so a second evicts the first. Before the restart, the entries are dropped from the page
cache. Arguments after `--` go to the server.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from host_overhead import serve

from client import post, tokenize


def first_token(port: int, prompt: list[int]) -> tuple[float, Any]:
    began = time.monotonic()
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 20}
    reply = post(f"http://127.0.0.1:{port}/v1/completions", body)
    return time.monotonic() - began, reply["choices"][0]["logprobs"]


def drop_from_page_cache(folder: Path) -> None:
    os.sync()
    for path in folder.glob("*/*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("text", type=Path, help="where prompts are taken from")
    parser.add_argument("flags", nargs="*")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--input-len", type=int, default=8000)
    args = parser.parse_args()
    length = args.input_len
    with tempfile.TemporaryDirectory() as folder:
        command = [args.program, "serve", args.model, "--log-level", "warning", "--max-model-len", str(length + 1)]
        command += ["--num-gpu-blocks-override", str(length // 16 + 1), "--kv-offloading-size", "4"]
        command += ["--kv-offloading-dir", folder, *args.flags]
        with serve(command) as (_, port):
            tokens = tokenize(f"http://127.0.0.1:{port}", args.text.read_text())
            cold, expected = first_token(port, tokens[:length])
            first_token(port, tokens[length : 2 * length])
            results = {"after eviction": first_token(port, tokens[:length])}
        drop_from_page_cache(Path(folder))
        with serve(command) as (_, port):
            results["after a restart"] = first_token(port, tokens[:length])
    print(f"Cold, {length} tokens take {cold:.1f} s.")
    for when, (seconds, scores) in results.items():
        bits = "the same" if scores == expected else "OTHER"
        print(f"{when.capitalize()}: {seconds:.2f} s, which is {cold / seconds:.0f} times sooner, with {bits} bits.")


if __name__ == "__main__":
    main()
