"""A served model's perplexity on a text: consecutive windows, of which the second half is scored."""

import argparse
import math
from pathlib import Path

from client import post, tokenize


def window_scores(server: str, tokens: list[int]) -> list[float]:
    body = {"prompt": tokens, "max_tokens": 0, "echo": True, "logprobs": 0}
    scores: list[float] = post(f"{server}/v1/completions", body)["choices"][0]["logprobs"]["token_logprobs"]
    return scores[len(tokens) // 2 + 1 :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--server", default="http://127.0.0.1:8000")
    parser.add_argument("--windows", type=int, default=16)
    parser.add_argument("--size", type=int, default=512)
    args = parser.parse_args()
    tokens = tokenize(args.server, args.text.read_text())
    if len(tokens) < args.windows * args.size:
        parser.error(f"{args.text} has only {len(tokens)} tokens")
    scores: list[float] = []
    for window in range(args.windows):
        scores += window_scores(args.server, tokens[window * args.size : (window + 1) * args.size])
        print(f"{window + 1:3} {math.exp(-sum(scores) / len(scores)):.4f}", flush=True)


if __name__ == "__main__":
    main()
