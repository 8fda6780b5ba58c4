"""Measures how a server's CPU time and memory grow when a job is ten times its usual size. The target is ten times.

    python benchmarks/growth.py
    python benchmarks/growth.py --only prompt,messages --tokenizer Qwen3-8B/ --template llama3.jinja

Each job gets a fresh server with a tiny random model, so nearly all that is measured lies outside the model. Its
attention has a short window, since full attention is quadratic by nature; one job shows that. The small tokenizers are
trained on the docs. Memory is the peak's rise during the job, and includes the KV cache.
"""

import argparse
import base64
import contextlib
import ctypes
import io
import json
import math
import os
import random
import re
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

ROOT = Path(__file__).resolve().parents[1]
PROSE = re.sub(r"[^A-Za-z]+", " ", " ".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md"))))
CONFIG = {
    "architectures": ["MistralForCausalLM"],
    "model_type": "mistral",
    "vocab_size": 512,
    "eos_token_id": 0,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,  # In a prompt, the last one has almost nothing to do.
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "max_position_embeddings": 1 << 18,
    "sliding_window": 16,
}
RECURRENT = CONFIG | {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "head_dim": 32,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 1,
    "sliding_window": None,
}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
SEEING = {
    "model_type": "idefics3",
    "text_config": CONFIG | {"model_type": "llama", "num_hidden_layers": 1, "sliding_window": None},
    "vision_config": TOWER | {"image_size": 16, "patch_size": 4},
}
TEMPLATE = "{{ (tools or []) | tojson }}{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>"
PARSERS = ("--reasoning-parser", "qwen3", "--enable-auto-tool-choice", "--tool-call-parser", "hermes")
COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]

Body = dict[str, Any]


class Job(NamedTuple):
    name: str
    usual_size: int
    route: str
    body: Callable[[int], Body]
    flags: Sequence[str | Path] = ()
    config: Body = CONFIG


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def train_tokenizer(kind: str, folder: Path) -> Path:
    settings: Body = {
        "vocab_size": 257 if kind == "bytes" else 500,
        "special_tokens": ["<end>"],
        "show_progress": False,
    }
    tokenizer = Tokenizer(models.Unigram() if kind == "Unigram" else models.BPE(unk_token="<end>"))
    if kind in ("bytes", "byte-level BPE"):
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        settings["initial_alphabet"] = pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.UnigramTrainer(unk_token="<end>", **settings) if kind == "Unigram" else None
    tokenizer.train_from_iterator([PROSE[:30_000], "aaaaaaaa " * 100], trainer or trainers.BpeTrainer(**settings))
    if kind == "SentencePiece BPE":  # As Llama 2's, it takes the whole text as one word.
        tokenizer.pre_tokenizer = None
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def prose(size: int, source: str = PROSE) -> str:
    return (source * (size // len(source) + 1))[:size]


def tool(number: int) -> Body:
    properties = {f"{name}{number}": {"type": "string"} for name in ("city", "day", "unit")}
    parameters = {"type": "object", "properties": properties, "required": [f"city{number}"]}
    return {"type": "function", "function": {"name": f"f{number}", "description": "A tool", "parameters": parameters}}


def tokenizer_jobs(name: str, flags: Sequence[str | Path]) -> Iterator[Job]:
    for text, source in ("no spaces", PROSE.replace(" ", "")), ("one letter", "a"):

        def body(size: int, source: str = source) -> Body:
            return {"prompt": prose(size, source)}

        yield Job(f"prompt: bytes with {text}, {name}", 100_000, "/tokenize", body, flags)


def template_job(name: str, template: str | Path) -> Job:
    def body(size: int) -> Body:
        roles = ("user", "assistant")
        return {"messages": [{"role": roles[turn % 2], "content": prose(400)} for turn in range(size + 1)]}

    return Job(f"messages: {name}", 100, "/tokenize", body, ("--chat-template", template))


def context_jobs() -> Iterator[Job]:
    def prompt(size: int) -> Body:
        return {"prompt": prose(size), "max_tokens": 1}

    def reply(**fields: Any) -> Callable[[int], Body]:
        streamed = {"messages": HELLO, "stream": True, "ignore_eos": True, "seed": 0}
        return lambda size: streamed | {"max_tokens": size} | fields

    def recital(opening: str) -> Callable[[int], Body]:
        """The model is made to say this, and then random words."""
        body = reply(tools=[tool(0)], guided_regex=f"{re.escape(opening)}[a-z ]*")
        return lambda size: body(size) | {"min_tokens": size}

    full = ("--hf-overrides", '{"sliding_window": null}')
    penalties = {"repetition_penalty": 1.1, "frequency_penalty": 0.1}
    yield Job("context: prompt tokens", 3200, COMPLETIONS, prompt)
    yield Job("context: prompt tokens, full attention", 3200, COMPLETIONS, prompt, full)
    yield Job("reply: streamed tokens", 3200, CHAT, reply())
    yield Job("reply: with penalties and stop strings", 3200, CHAT, reply(stop=["never this", "nor" * 3], **penalties))
    yield Job("reply: with log-probabilities", 3200, CHAT, reply(logprobs=True, top_logprobs=5))
    for method in "ngram", "suffix":
        flags = ("--speculative-config", json.dumps({"method": method, "adaptive": False}))
        yield Job(f"reply: with {method} speculation", 3200, CHAT, reply(), flags)
    yield Job("reply: with a thinking budget", 3200, CHAT, reply(thinking_token_budget=100), PARSERS)
    unbound = (*PARSERS, "--structured-outputs-config.enable_in_reasoning")
    yield Job("reply: parsed as reasoning", 3200, CHAT, recital("<think>"), unbound)
    call = recital('<tool_call>{"name": "f0", "arguments": {"city0": "')
    yield Job("reply: parsed as a tool call", 3200, CHAT, call, unbound)


def request_jobs() -> Iterator[Job]:
    def queue(size: int) -> Body:
        return {"prompt": [f"{number} {prose(40)}" for number in range(size)], "max_tokens": 4}

    def tools(choice: str) -> Callable[[int], Body]:
        return lambda size: {"messages": HELLO, "tools": list(map(tool, range(size))), "tool_choice": choice}

    def stops(size: int) -> Body:
        strings = [random.Random(number).randbytes(8).hex() for number in range(size)]
        return {"prompt": "Hello", "stop": strings, "max_tokens": 1000, "ignore_eos": True}

    def schema(required: bool) -> Callable[[int], Body]:
        def body(size: int) -> Body:
            properties = {f"field{number}": {"type": "string"} for number in range(size)}
            form = {"type": "object", "properties": properties, "required": list(properties) if required else []}
            return {"prompt": "Hello", "guided_json": form}

        return body

    yield Job("queue: prompts", 1000, COMPLETIONS, queue)
    yield Job("queue: prompts, 8 at a time", 1000, COMPLETIONS, queue, ("--max-num-seqs", "8"))
    yield Job("tools: offered", 50, CHAT, tools("auto"), PARSERS)
    yield Job("tools: one required", 50, CHAT, tools("required"), PARSERS)
    yield Job("stop: strings, over 1,000 tokens", 100, COMPLETIONS, stops)
    yield Job("schema: required properties", 200, COMPLETIONS, schema(required=True))
    yield Job("schema: optional properties", 50, COMPLETIONS, schema(required=False))


def picture(side: int, seed: int) -> Body:
    file = io.BytesIO()
    Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(3 * side * side)).save(file, "JPEG")
    url = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def feature_jobs(scratch: Path) -> Iterator[Job]:
    def texts(size: int) -> list[str]:
        return [f"{number} {prose(40)}" for number in range(size)]

    def prompt(size: int) -> Body:
        return {"prompt": prose(size), "max_tokens": 1}

    def images(count: int, side: int) -> Body:
        return {"messages": [{"role": "user", "content": [picture(side, seed) for seed in range(count)]}]}

    def beams(width: int, tokens: int) -> Body:
        return {"prompt": "Hello", "use_beam_search": True, "n": width, "max_tokens": tokens, "ignore_eos": True}

    def rollout(size: int) -> Body:
        return {"token_ids": [1], "max_tokens": size, "sampling_params": {"top_k": 20, "ignore_eos": True}}

    def rules(size: int) -> Body:
        lines = [f'r{number}: "{number}" r{number + 1}?' for number in range(size)]
        return {"prompt": "Hello", "guided_grammar": "\n".join(["start: r0", *lines, f'r{size}: "."'])}

    embeds = ("--convert", "embed")
    tiles = ("--mm-processor-kwargs", '{"do_image_splitting": false, "max_image_size": {"longest_edge": 16}}')
    tiers = ("--kv-offloading-size", "0.1", "--kv-offloading-dir", scratch / "tier")
    masks = ("--return-sampling-mask", "--logprobs-mode", "processed_logprobs")
    yield Job("images: in one prompt", 50, CHAT, lambda size: images(size, 32), tiles, SEEING)
    yield Job("images: pixels of one", 1_000_000, CHAT, lambda size: images(1, math.isqrt(size)), tiles, SEEING)
    yield Job("pooling: texts to embed", 1000, "/v1/embeddings", lambda size: {"input": texts(size)}, embeds)
    yield Job("pooling: documents", 1000, "/rerank", lambda size: {"query": "Hi", "documents": texts(size)}, embeds)
    yield Job("beams: width", 50, COMPLETIONS, lambda size: beams(size, 32))
    yield Job("beams: tokens", 800, COMPLETIONS, lambda size: beams(4, size))
    yield Job("recurrent: prompt tokens", 3200, COMPLETIONS, prompt, config=RECURRENT)
    yield Job("layout: prompt tokens, two stages", 3200, COMPLETIONS, prompt, ("-pp", "2", "--threads", "2"))
    yield Job("layout: prompt tokens, second tier", 3200, COMPLETIONS, prompt, tiers)
    yield Job("rollout: tokens with masks", 3200, "/inference/v1/generate", rollout, masks)
    yield Job("grammar: Lark rules", 500, COMPLETIONS, rules)


def send(url: str, body: Body) -> None:
    data = json.dumps({"max_tokens": 16} | body).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as reply:
            if b'data: {"error"' in (text := reply.read()):
                raise SystemExit(text[-500:].decode(errors="replace"))
    except urllib.error.HTTPError as error:
        raise SystemExit(error.read().decode()) from None


@contextlib.contextmanager
def serve(command: Sequence[str | Path], warm_up: str) -> Iterator[tuple[str, int]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)]) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/health"):
                    break
                time.sleep(0.05)
            send(url + warm_up, {"prompt": "Warm up", "input": "Warm up", "max_tokens": 1})
            yield url, server.pid
        finally:
            server.kill()


def spent(pid: int) -> Cost:
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    (peak,) = re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    parsers = [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]
    seconds = time.clock_gettime(clock.value) + sum(spent(int(child)).seconds for child in parsers)
    return Cost(seconds, int(peak) / 1024)


def measure(command: Sequence[str | Path], job: Job, size: int) -> Cost:
    (Path(command[2]) / "config.json").write_text(json.dumps(job.config))
    with serve([*command, *job.flags], "/v1/embeddings" if "embed" in job.flags else COMPLETIONS) as (url, pid):
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Forgets the peak of the start.
        before = spent(pid)
        send(url + job.route, job.body(size))
        after = spent(pid)
    return Cost(after.seconds - before.seconds, after.mebibytes - before.mebibytes)


def all_jobs(args: argparse.Namespace, scratch: Path) -> Iterator[Job]:
    for kind in "byte-level BPE", "SentencePiece BPE", "Unigram":
        yield from tokenizer_jobs(kind, ("--tokenizer", train_tokenizer(kind, scratch / kind)))
    for folder in args.tokenizer:
        yield from tokenizer_jobs(folder.name, ("--tokenizer", folder, "--hf-overrides", '{"vocab_size": 262144}'))
    yield template_job("a plain template", TEMPLATE)
    yield from (template_job(path.stem, path) for path in args.template)
    yield from context_jobs()
    yield from request_jobs()
    yield from feature_jobs(scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--outrider", type=Path, default=ROOT / "build/dev/bin/outrider", help="the program")
    parser.add_argument("--tokenizer", type=Path, nargs="*", default=[], help="folders of further tokenizers")
    parser.add_argument("--template", type=Path, nargs="*", default=[], help="files of further chat templates")
    parser.add_argument("--only", default="", help="the beginnings of the jobs' names, separated by commas")
    args = parser.parse_args()
    os.environ["VLLM_LOGGING_LEVEL"] = "ERROR"

    print("| Job | Size | CPU ms | At ten times | Ratio | MiB | At ten times |\n|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        model = train_tokenizer("bytes", Path(scratch) / "model")
        settings = {
            "bos_token": "<end>",
            "eos_token": "<end>",
            "chat_template": TEMPLATE,
            "additional_special_tokens": ["<image>"],
        }
        (model / "tokenizer_config.json").write_text(json.dumps(settings))
        command = [args.outrider, "serve", model, "--load-format", "dummy", "--threads", "1"]
        for job in all_jobs(args, Path(scratch)):
            if not job.name.startswith(tuple(args.only.split(","))):
                continue
            usual, large = (measure(command, job, times * job.usual_size) for times in (1, 10))
            seconds = f"{usual.seconds * 1000:,.0f} | {large.seconds * 1000:,.0f} | {large.seconds / usual.seconds:.1f}"
            memory = f"{usual.mebibytes:.1f} | {large.mebibytes:.1f}"
            print(f"| {job.name} | {job.usual_size:,} | {seconds} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
