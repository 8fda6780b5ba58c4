"""Seconds to the first token for one image, of servers and of Transformers, which take turns.

Each round has a new image, so that nothing is cached. The servers must be idle, and serve the same model.
"""

import argparse
import base64
import io
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from client import post

QUESTION = {"type": "text", "text": "Describe this image."}


def photograph(width: int, height: int) -> str:
    coarse = np.random.default_rng().integers(0, 256, (height // 16, width // 16, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC).save(file, "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


# Both return the prompt's length.
def ask_server(server: str, url: str) -> int:
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}, QUESTION]}]
    return int(post(f"{server}/v1/chat/completions", {"messages": messages, "max_tokens": 1})["usage"]["prompt_tokens"])


def ask_transformers(model: Any, processor: Any, url: str) -> int:
    messages = [{"role": "user", "content": [{"type": "image", "url": url}, QUESTION]}]
    inputs = processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    model.generate(**inputs.to(model.dtype), max_new_tokens=1)
    return int(inputs["input_ids"].shape[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("servers", nargs="+", help="Outrider's address, and then any peers'")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="bfloat16", help="for Transformers")
    parser.add_argument("--size", type=int, nargs=2, default=(1024, 768))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    model = AutoModelForImageTextToText.from_pretrained(args.model, dtype=getattr(torch, args.dtype))
    engines: dict[str, Callable[[str], int]] = {server: partial(ask_server, server) for server in args.servers}
    processor = AutoProcessor.from_pretrained(args.model)  # type: ignore[no-untyped-call]
    engines["Transformers"] = partial(ask_transformers, model, processor)

    seconds: dict[str, list[float]] = {name: [] for name in engines}
    tokens = {}
    for _ in range(args.rounds):
        url = photograph(*args.size)
        for name, ask in engines.items():
            time.sleep(0.3)  # The last engine's threads may still be spinning.
            began = time.monotonic()
            tokens[name] = ask(url)
            seconds[name].append(time.monotonic() - began)
    for name, own in seconds.items():
        lead = statistics.median(one / first for one, first in zip(own, seconds[args.servers[0]], strict=True))
        print(f"{name:24} {statistics.median(own):6.2f} s for {tokens[name]} tokens; Outrider's lead {lead:.2f}x")


if __name__ == "__main__":
    main()
