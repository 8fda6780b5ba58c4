"""The requests of soak.py, and a client that can leave at any moment."""

import base64
import http.client
import io
import json
import random
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from PIL import Image

Body = dict[str, Any]
Essence = dict[tuple[int, str], list[Any]]

TIMEOUT_SECONDS = 300
CONTEXT = 512
WORDS = ["the", "sea", "a", "cat", "prime", "winter", "Oslo", "été", "数字", "42", "and", "then", "\n"]
# What a reply says, in any of the APIs. Ids, times and counts of drafts or cached tokens may differ.
SAID = {"text", "content", "delta", "token_ids", "tokens", "token_logprobs", "logprob", "finish_reason", "stop_reason"}
SAID |= {"output_tokens"}  # A reply may end at once, with no text.
# A path, a body and the status that it must get.
BAD_REQUESTS = [
    ("/v1/completions", b'{"prompt": "cut sho', 400),
    ("/v1/completions", b'{"prompt": "a", "temperature": -1}', 400),
    ("/v1/completions", b'{"prompt": [99999999]}', 400),
    ("/v1/completions", json.dumps({"prompt": "long " * CONTEXT * 2}).encode(), 400),
    ("/v1/completions", b'{"prompt": "a", "guided_regex": "(a"}', 400),
    ("/v1/completions", b'{"prompt": "a", "model": "nobody"}', 404),
    ("/v1/chat/completions", b'{"messages": "hello"}', 400),
    ("/v1/messages", b'{"messages": []}', 400),
    ("/v1/nowhere", b"{}", 404),
]


def draw_text(draw: random.Random) -> str:
    """One of a few openings, for the prefix cache, and an ending of its own."""
    opening = random.Random(draw.randrange(8)).choices(WORDS, k=draw.randrange(50))
    return " ".join(opening + draw.choices(WORDS, k=draw.randint(1, 8)))


def draw_form(draw: random.Random) -> Body:
    """There are so few that the cache of grammars has them all after the warm-up."""
    size = draw.randint(1, 8)
    fields = {"count": {"type": "integer", "minimum": 0, "maximum": size}, "name": {"enum": WORDS[:size]}}
    schema = {"type": "array", "items": {"type": "object", "properties": fields, "required": list(fields)}}
    forms: list[Body] = [{"json": schema}, {"regex": f"([ab]{{{size}}} and then )+done"}, {"choice": WORDS[size:]}]
    return {"structured_outputs": draw.choice(forms)}


def draw_image(draw: random.Random) -> Body:
    """Half are among a few, for the caches, and half are new."""
    noise = random.Random(draw.choice([draw.randrange(6), draw.getrandbits(64)]))
    size = (noise.randint(16, 64), noise.randint(16, 64))
    file = io.BytesIO()
    Image.frombytes("RGB", size, noise.randbytes(3 * size[0] * size[1])).save(
        file, noise.choice(["PNG", "JPEG", "WEBP"])
    )
    return {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()},
    }


def draw_request(draw: random.Random, model: str, has_images: bool) -> tuple[str, Body]:
    text, length = draw_text(draw), draw.randint(1, 100)
    messages = [{"role": "user", "content": text}]
    common: Body = {"model": model, "stream": draw.random() < 0.6, "temperature": 0}
    sampling: list[Body] = [{}, {"temperature": 1}, {"temperature": 0.8, "top_k": 4, "n": 3, "presence_penalty": 0.5}]
    limits: list[Body] = [{}, {"stop": ["e", "ab"]}, {"allowed_token_ids": [64, 65, 66]}, draw_form(draw)]
    openai = common | draw.choice(sampling) | draw.choice(limits)
    openai |= {"max_tokens": length, "seed": draw.getrandbits(31), "return_token_ids": True}
    requests: list[tuple[str, Body]] = [
        ("/v1/completions", openai | {"prompt": text, "logprobs": 0}),
        ("/v1/chat/completions", openai | {"messages": messages, "logprobs": True}),
        ("/v1/responses", common | {"input": text, "max_output_tokens": length}),
        ("/v1/messages", common | {"messages": messages, "max_tokens": length}),
        ("/tokenize", {"model": model, "messages": messages}),
    ]
    if has_images and draw.random() < 0.25:
        parts = [draw_image(draw), {"type": "text", "text": text}]
        return "/v1/chat/completions", openai | {"messages": [{"role": "user", "content": parts}], "logprobs": True}
    return draw.choices(requests, [4, 4, 1, 1, 0.5])[0]


def gather(value: Any, essence: Essence, choice: int = 0, key: str = "") -> None:
    """Adds what an event says, such that it does not matter how a stream was cut into events."""
    if isinstance(value, dict):
        if value.get("error"):
            raise RuntimeError(f"the reply is an error: {value['error']}")
        for name, member in value.items():
            gather(member, essence, value.get("index", choice), name)
    elif isinstance(value, list):
        for element in value:
            gather(element, essence, choice, key)
    elif key in SAID and value not in (None, ""):
        essence.setdefault((choice, key), []).extend(value if isinstance(value, str) else [value])


@contextmanager
def send(port: int, path: str, content: bytes, share: float = 1) -> Iterator[http.client.HTTPConnection]:
    """Sends that share of the body."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)) as connection:
        headers = {"Content-Type": "application/json", "Content-Length": str(len(content))}
        connection.request("POST", path, content[: round(share * len(content))], headers)
        yield connection


def ask(port: int, path: str, body: Body, on_event: Callable[[], None] = lambda: None) -> tuple[int, Essence]:
    essence: Essence = {}
    with send(port, path, json.dumps(body).encode()) as connection:
        response = connection.getresponse()
        for line in response if response.status == 200 else []:
            if line.startswith((b"{", b"data: {")):
                on_event()
                gather(json.loads(line.removeprefix(b"data: ")), essence)
        return response.status, essence


def disconnect(port: int, path: str, body: Body, draw: random.Random) -> None:
    """Leaves within the request, just after it or within the reply, in order or with a reset."""
    moment = draw.choice(["request", "waiting", "reply", "reply"])
    with send(port, path, json.dumps(body).encode(), draw.random() if moment == "request" else 1) as connection:
        if draw.random() < 0.5:
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if moment == "reply":
            with connection.getresponse() as response:
                response.read(draw.randrange(1500))
