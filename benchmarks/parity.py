"""Sends the same requests to two servers, and prints where their answers differ in status, content type or shape.

A shape is the fields with their JSON types, a stream's order of events, or the metrics with their labels. Either side
may be a recording that --record made. Serve SmolLM2-135M-Instruct on both, with these flags:

    --served-model-name m --max-model-len 512 --enable-auto-tool-choice --tool-call-parser hermes
"""

import argparse
import itertools
import json
import re
import urllib.error
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

REQUESTS = Path(__file__).with_name("parity_requests.jsonl")

GREEDY = {"model": "m", "temperature": 0}
HELLO = [{"role": "user", "content": "Hello"}]
# A request's fields are laid over these, unless it gives its whole body as "raw".
DEFAULT_FIELDS: dict[str, dict[str, Any]] = {
    "/v1/completions": GREEDY | {"prompt": "One, two,", "max_tokens": 3},
    "/v1/chat/completions": GREEDY | {"messages": HELLO, "max_tokens": 3},
    "/v1/chat/completions/batch": GREEDY | {"messages": [HELLO, HELLO], "max_tokens": 3},
    "/v1/responses": GREEDY | {"input": "Hello", "max_output_tokens": 3},
    "/v1/messages": GREEDY | {"messages": HELLO, "max_tokens": 3},
}
# The keys of these objects are tokens, and say nothing about the shape.
TOKEN_MAPS = ("logprobs.top_logprobs[]", "prompt_logprobs[]")
JSON_TYPES = {dict: "object", list: "array", str: "string", int: "number", float: "number", bool: "boolean"}

# What is found at each place of an answer.
Shape = dict[str, set[str]]


class Answer(TypedDict):
    status: int
    content_type: str
    body: str


class Difference(NamedTuple):
    place: str
    first: str
    second: str

    @property
    def is_loss(self) -> bool:
        """Whether the second lacks more than a null, so that a client written for the first could miss it."""
        return not set(self.first.split("|")) <= {"absent", "null", *self.second.split("|")}

    def __str__(self) -> str:
        return f"{'!' if self.is_loss else ' '} {self.place}: {self.first} / {self.second}"


def ask(server: str, case: dict[str, Any]) -> Answer:
    method, path = case["route"].split()
    body = case.get("raw", json.dumps(DEFAULT_FIELDS.get(path, {}) | case.get("fields", {})))
    headers = {"Content-Type": "application/json"} | case.get("headers", {})
    request = urllib.request.Request(server + path, body.encode() if method == "POST" else None, headers, method=method)
    try:
        response = urllib.request.urlopen(request, timeout=600)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        content_type = response.headers.get("Content-Type", "").partition(";")[0]
        return {"status": response.status, "content_type": content_type, "body": response.read().decode()}


def answers_of(source: str, cases: list[dict[str, Any]]) -> dict[str, Answer]:
    if "://" in source:
        return {case["name"]: ask(source.rstrip("/"), case) for case in cases}
    recording: dict[str, Answer] = json.loads(Path(source).read_text())
    return recording


def fields_of(value: Any, place: str) -> Iterator[tuple[str, str]]:
    yield place, JSON_TYPES.get(type(value), "null")
    if isinstance(value, list):
        for item in value:
            yield from fields_of(item, f"{place}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from fields_of(item, f"{place}.{'*' if place.endswith(TOKEN_MAPS) else key}")


def kind_of_chunk(chunk: Any) -> str:
    """Names an event of the completion APIs, which have no names of their own."""
    if chunk is None:
        return "done"
    if "error" in chunk:
        return "error"
    return "chunk" if chunk.get("choices") else "usage"


def events_of(stream: str) -> Iterator[tuple[str, Any]]:
    for block in stream.split("\n\n"):
        lines = dict(re.findall(r"^(event|data): ?(.*)$", block, re.MULTILINE))
        if "data" in lines:
            data = None if lines["data"] == "[DONE]" else json.loads(lines["data"])
            yield lines.get("event") or kind_of_chunk(data), data


def stream_places(stream: str) -> Iterator[tuple[str, str]]:
    events = list(events_of(stream))
    yield "events", " ".join(kind for kind, _ in itertools.groupby(kind for kind, _ in events))
    for kind, data in events:
        yield from fields_of(data, f"<{kind}>")


def metric_places(text: str) -> Iterator[tuple[str, str]]:
    for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", text, re.MULTILINE):
        yield name, kind
    for name, labels in re.findall(r"^([\w:]+)\{(.*)\}", text, re.MULTILINE):
        family = re.sub(r"_(bucket|count|sum)$", "", name)
        for label in re.findall(r'(\w+)="(?:[^"\\]|\\.)*"', labels):
            yield f"{family}.{label}", "label"


def shape_of(answer: Answer) -> Shape:
    readers = {
        "application/json": lambda body: fields_of(json.loads(body), "body"),
        "text/event-stream": stream_places,
        "text/plain": metric_places,
    }
    shape: Shape = defaultdict(set)
    if answer["body"] and (reader := readers.get(answer["content_type"])):
        for place, found in reader(answer["body"]):
            shape[place].add(found)
    return dict(shape)


def parent_of(place: str) -> str:
    return place.removesuffix("[]") if place.endswith("[]") else place.rpartition(".")[0]


def differences(first: Answer, second: Answer) -> Iterator[Difference]:
    if first["status"] != second["status"]:
        yield Difference("status", str(first["status"]), str(second["status"]))
        return
    if first["content_type"] != second["content_type"]:
        yield Difference("content type", first["content_type"] or "none", second["content_type"] or "none")
        return
    shapes = shape_of(first), shape_of(second)
    for place in sorted(shapes[0].keys() | shapes[1].keys()):
        found = ["|".join(sorted(shape.get(place, {"absent"}))) for shape in shapes]
        # What lies inside a field that one side lacks is no further difference.
        parents = [shape.get(parent_of(place), set()) - {"null"} for shape in shapes]
        if found[0] != found[1] and bool(parents[0]) == bool(parents[1]):
            yield Difference(place, *found)


def report(first: dict[str, Answer], second: dict[str, Answer]) -> None:
    names = [name for name in first if name in second]
    cases_by_difference: dict[Difference, list[str]] = defaultdict(list)
    for name in names:
        for difference in differences(first[name], second[name]):
            cases_by_difference[difference].append(name)
    differences_by_cases: dict[str, list[Difference]] = defaultdict(list)
    for difference, cases in cases_by_difference.items():
        differences_by_cases[", ".join(cases)].append(difference)
    for heading, found in differences_by_cases.items():
        print(heading, *found, sep="\n  ")

    same_status = sum(first[name]["status"] == second[name]["status"] for name in names)
    losing = {name for difference, cases in cases_by_difference.items() if difference.is_loss for name in cases}
    differing = {name for cases in cases_by_difference.values() for name in cases}
    print(f"\nOf {len(names)} requests, {same_status} agree in status.")
    print(f"{len(names) - len(losing)} also agree wherever the first has a value; ! marks the exceptions.")
    print(f"{len(names) - len(differing)} have the very same shape.")
    if unpaired := first.keys() ^ second.keys():
        print("Only one side has:", ", ".join(sorted(unpaired)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", help="a server's URL, or a recording")
    parser.add_argument("second", nargs="?", help="the same; each difference is printed as FIRST / SECOND")
    parser.add_argument("--record", type=Path, help="where to save the answers of the first")
    parser.add_argument("--requests", type=Path, default=REQUESTS)
    args = parser.parse_args()
    if not args.second and not args.record:
        parser.error("give a second server or recording to compare with, or --record")
    cases = [json.loads(line) for line in args.requests.read_text().splitlines()]
    first = answers_of(args.first, cases)
    if args.record:
        args.record.write_text(json.dumps(first, indent=1))
    if args.second:
        report(first, answers_of(args.second, cases))


if __name__ == "__main__":
    main()
