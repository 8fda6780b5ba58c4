"""Embeddings a second, beside ONNX Runtime and OpenVINO, which take turns with Outrider on the same paragraphs.

All three tokenize, pool by the mean and normalize. The peers get the paragraphs sorted by length, which spares them
most padding, and the batch size that suits each best. It needs `pip install onnx onnxruntime openvino`.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-not-found]
import openvino  # type: ignore[import-not-found]
import torch
from outrider import LLM
from transformers import AutoModel, AutoTokenizer

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
Embed = Callable[[list[str]], Any]


class Encoder(torch.nn.Module):
    """The exporter passes arguments by position, which Transformers' models do not take."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained(name, add_pooling_layer=False)

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(INPUTS, inputs, strict=True))).last_hidden_state


def export(name: str, file: Path) -> None:
    sample = AutoTokenizer.from_pretrained(name)(["a b c", "d"], padding=True, return_tensors="pt")
    axes = {key: {0: "batch", 1: "tokens"} for key in INPUTS}
    inputs = tuple(sample[key] for key in INPUTS)
    torch.onnx.export(Encoder(name).eval(), inputs, file, input_names=INPUTS, dynamic_axes=axes, dynamo=False)


def embed_in_batches(run: Callable[[Any], Any], tokenizer: Any, length: int, size: int, texts: list[str]) -> Any:
    ids = tokenizer(texts, truncation=True, max_length=length)["input_ids"]
    order = sorted(range(len(texts)), key=lambda index: len(ids[index]))
    vectors: dict[int, Any] = {}
    for first in range(0, len(order), size):
        chosen = order[first : first + size]
        padded = np.zeros((len(chosen), len(ids[chosen[-1]])), np.int64)
        mask = np.zeros_like(padded)
        for row, index in enumerate(chosen):
            padded[row, : len(ids[index])], mask[row, : len(ids[index])] = ids[index], 1
        states = run(dict(zip(INPUTS, (padded, mask, np.zeros_like(mask)), strict=True)))[0]
        sums = (mask[:, None].astype(np.float32) @ states)[:, 0]
        vectors.update(zip(chosen, sums / np.linalg.norm(sums, axis=1, keepdims=True), strict=True))
    return [vectors[index] for index in range(len(texts))]


def rate(embed: Embed, texts: list[str]) -> float:
    time.sleep(0.3)  # The last engine's threads may still be spinning.
    began = time.monotonic()
    embed(texts)
    return len(texts) / (time.monotonic() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="with a paragraph on each line")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--paragraphs", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    lines = map(str.strip, args.text.read_text().splitlines())
    texts = [line for line in lines if line and not line.startswith("=")][: args.paragraphs]

    llm = LLM(args.model, dtype=args.dtype, threads=args.threads)
    engines: dict[str, Embed] = {
        "Outrider": lambda texts: [
            output.outputs.embedding for output in llm.embed(texts, truncate_prompt_tokens=-1, use_tqdm=False)
        ]
    }
    with tempfile.TemporaryDirectory() as folder:
        export(args.model, file := Path(folder, "model.onnx"))
        precision = {"INFERENCE_PRECISION_HINT": "f32" if args.dtype == "float32" else "bf16"}
        settings = precision | {"INFERENCE_NUM_THREADS": args.threads, "ENABLE_HYPER_THREADING": True}
        peers = {"OpenVINO": openvino.Core().compile_model(file, "CPU", settings)}
        if args.dtype == "float32":  # It has no bfloat16 on x86.
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = args.threads
            peers["ONNX Runtime"] = partial(onnxruntime.InferenceSession(file, options).run, None)
    tokenizer, length = AutoTokenizer.from_pretrained(args.model), llm.model_config.max_model_len
    for name, run in peers.items():
        sizes = [partial(embed_in_batches, run, tokenizer, length, size) for size in (1, 4, 16)]
        engines[name] = max(sizes, key=lambda embed: max(rate(embed, texts) for _ in range(2)))

    own = np.array(engines["Outrider"](texts))
    rounds = [{name: rate(embed, texts) for name, embed in engines.items()} for _ in range(args.rounds)]
    for name, embed in engines.items():
        cosine = (np.array(embed(texts)) * own).sum(1).min()
        lead = statistics.median(rates["Outrider"] / rates[name] for rates in rounds)
        speed = statistics.median(rates[name] for rates in rounds)
        print(f"{name:13} {speed:6.1f} a second; Outrider's lead {lead:.2f}x; least cosine with it {cosine:.6f}")


if __name__ == "__main__":
    main()
