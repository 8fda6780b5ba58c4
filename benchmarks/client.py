"""What the benchmark scripts need of a running server."""

import json
import urllib.request
from typing import Any


def post(url: str, body: dict[str, Any]) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=3600) as response:
        return json.load(response)


def tokenize(server: str, text: str) -> list[int]:
    tokens: list[int] = post(f"{server}/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]
    return tokens
