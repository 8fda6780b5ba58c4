"""The throughput of one `LLM.generate` over that of `outrider bench throughput`, on prompts of the same lengths."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time

from outrider import LLM, SamplingParams


def engine_seconds(args: argparse.Namespace) -> float:
    with tempfile.NamedTemporaryFile() as report:
        command = [sys.executable, "-m", "outrider", "bench", "throughput", "--model", args.model, "--device", "cpu"]
        for name in ("num_prompts", "input_len", "output_len", "quantization"):
            command += [f"--{name.replace('_', '-')}", str(getattr(args, name))]
        subprocess.run([*command, "--output-json", report.name], check=True, stdout=subprocess.DEVNULL)
        return float(json.load(report)["elapsed_time"])


def python_seconds(args: argparse.Namespace) -> float:
    llm = LLM(args.model, quantization=args.quantization, device="cpu")
    vocabulary = range(len(llm.get_tokenizer()))
    prompts = [random.choices(vocabulary, k=args.input_len) for _ in range(args.num_prompts)]
    began = time.monotonic()
    llm.generate(prompts, SamplingParams(max_tokens=args.output_len, ignore_eos=True))
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--num-prompts", type=int, default=10_000)
    parser.add_argument("--input-len", type=int, default=2)
    parser.add_argument("--output-len", type=int, default=2)
    parser.add_argument("--quantization", default="int8")
    args = parser.parse_args()
    engine, python = engine_seconds(args), python_seconds(args)
    print(f"{engine / python:.3f}x: {python:.1f} s from Python, {engine:.1f} s in the engine alone")


if __name__ == "__main__":
    main()
