"""The CPU time of grammars beside XGrammar's: compiling, and each token's mask in a first reply and in a second one.

pip install --no-deps --target /tmp/peer xgrammar apache-tvm-ffi
PYTHONPATH=/tmp/peer .venv/bin/python benchmarks/grammars.py
"""

import argparse
import datetime
import json
import random
import statistics
import string
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import pydantic
import xgrammar  # type: ignore[import-not-found]
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

PROSE = (
    "the harbour was quiet when the first boats came in and nobody on the quay had yet heard about the storm that had "
    "closed the northern road for the second time since the beginning of autumn"
)


class Item(pydantic.BaseModel):
    name: str
    quantity: int = pydantic.Field(ge=1)
    price: float


class Order(pydantic.BaseModel):
    customer: str
    day: datetime.date
    status: Literal["open", "paid", "sent"]
    items: list[Item]
    note: str | None


ITEMS = [{"name": name, "quantity": len(name), "price": 1.25 * len(name)} for name in ("rope", "brass lantern", "tar")]
ORDER = json.dumps({"customer": "Ada Byron", "day": "2024-02-29", "status": "paid", "items": ITEMS, "note": PROSE})


def cases() -> Iterator[tuple[str, str, Any, str]]:
    """Each has a name, the kind of form, the form, and a reply."""
    yield "A pydantic model", "json", Order.model_json_schema(), ORDER
    yield "A string of at most 500 characters", "json", {"type": "string", "maxLength": 500}, json.dumps(PROSE)
    yield "`[a-z ]{1,200}`", "json", {"type": "string", "pattern": "^[a-z ]{1,200}$"}, json.dumps(PROSE)
    yield "`[a-z ]{1,200}` as a regex", "regex", "[a-z ]{1,200}", PROSE
    content = {"type": "json_schema", "json_schema": Order.model_json_schema()}
    tags = [{"type": "tag", "begin": f"<call>f{i}", "content": content, "end": "</call>"} for i in range(20)]
    tag = {"type": "structural_tag", "format": {"type": "triggered_tags", "triggers": ["<call>"], "tags": tags}}
    yield "Free text, and a call of one of 20 tools", "structural_tag", tag, f"{PROSE}<call>f7{ORDER}</call>"
    generator = random.Random(0)
    for size in (5000, 10_000, 20_000):
        words = ["".join(generator.choices(string.ascii_lowercase, k=12)) for _ in range(size)]
        yield f"An enum of {size:,} words", "json", {"enum": words}, json.dumps(words[-1])


def ours(probe: subprocess.Popen[str], kind: str, form: Any, text: str) -> tuple[float, list[float]]:
    assert probe.stdin and probe.stdout
    probe.stdin.write(json.dumps({kind: form, "texts": [text, text]}) + "\n")
    probe.stdin.flush()
    answer = json.loads(probe.stdout.readline())
    assert answer["writable"] == [True, True]
    return answer["compile_seconds"], answer["mask_seconds"]


def theirs(vocabulary: Any, kind: str, form: Any, tokens: list[int]) -> tuple[float, list[float]]:
    compiler = xgrammar.GrammarCompiler(vocabulary, max_threads=1)
    compile_form = getattr(compiler, "compile_" + {"json": "json_schema"}.get(kind, kind))
    start = time.process_time()
    grammar = compile_form(form if kind == "regex" else json.dumps(form))
    compile_seconds, mask_seconds = time.process_time() - start, []
    mask = xgrammar.allocate_token_bitmask(1, vocabulary.vocab_size)
    for _ in range(2):
        matcher = xgrammar.GrammarMatcher(grammar)
        for token in tokens:
            start = time.thread_time()
            matcher.fill_next_token_bitmask(mask)
            assert matcher.accept_token(token)
            mask_seconds.append(time.thread_time() - start)
    return compile_seconds, mask_seconds


def cells(compile_seconds: float, mask_seconds: list[float]) -> list[str]:
    half = len(mask_seconds) // 2
    figures = compile_seconds, statistics.mean(mask_seconds[:half]), statistics.mean(mask_seconds[half:])
    return [f"{float(f'{1000 * seconds:.2g}'):,g}" for seconds in figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--probe", default=Path(__file__).parents[1] / "build/dev/bin/grammar_probe")
    arguments = parser.parse_args()
    folder = snapshot_download(arguments.model, allow_patterns=["tokenizer*.json", "config.json"])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
    print("| Milliseconds, ours / XGrammar's | Compiling | A token of the first reply | Of the second |")
    print("|---|---|---|---|")
    with subprocess.Popen([arguments.probe, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as probe:
        ours(probe, "regex", "a", "a")  # The vocabulary is indexed once for all grammars.
        for name, kind, form, text in cases():
            tokens = [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]
            pairs = zip(
                cells(*ours(probe, kind, form, text)), cells(*theirs(vocabulary, kind, form, tokens)), strict=True
            )
            print(f"| {name} | {' | '.join(map(' / '.join, pairs))} |", flush=True)


if __name__ == "__main__":
    main()
