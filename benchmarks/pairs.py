"""The throughput of one kind of request over another's, on a machine whose speed wanders.

The two take turns in short rounds, in the order A B B A, and each kind is a JSON object of request fields. It may have
a "server", and "{client}" or "{round}" in its "model" is replaced by that number.
"""

import argparse
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from client import post, tokenize

DEFAULT_SERVER = "http://127.0.0.1:8000"


def tokens_per_second(kind: dict[str, Any], prompts: list[list[int]], length: int, round_number: int) -> float:
    def complete(client: int) -> None:
        # The salt keeps the second kind from finding the first one's prompts cached.
        body = {"prompt": prompts[client], "max_tokens": length, "temperature": 0, "ignore_eos": True}
        body |= kind | {"cache_salt": str(time.time())}
        if "model" in kind:
            body["model"] = kind["model"].format(client=client, round=round_number)
        post(f"{kind.get('server', DEFAULT_SERVER)}/v1/completions", body)

    began = time.monotonic()
    with ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(complete, range(len(prompts))))
    return len(prompts) * length / (time.monotonic() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="where prompts are taken from")
    parser.add_argument("kinds", type=json.loads, nargs=2)
    parser.add_argument("--clients", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--input-len", type=int, default=16)
    parser.add_argument("--output-len", type=int, default=32)
    args = parser.parse_args()
    corpus = iter(tokenize(args.kinds[0].get("server", DEFAULT_SERVER), args.text.read_text()))
    ratios = []
    for number in range(args.rounds):
        prompts = [[next(corpus) for _ in range(args.input_len)] for _ in range(args.clients)]
        order = (0, 1) if number % 2 == 0 else (1, 0)
        rates = {which: tokens_per_second(args.kinds[which], prompts, args.output_len, number) for which in order}
        ratios.append(rates[0] / rates[1])
    print(f"{statistics.median(ratios):.3f}x, the median of", " ".join(f"{ratio:.2f}" for ratio in ratios))


if __name__ == "__main__":
    main()
