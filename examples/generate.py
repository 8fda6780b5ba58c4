"""Continues several prompts at once. Usage: generate.py MODEL"""

import sys

from outrider import LLM, SamplingParams

llm = LLM(sys.argv[1])
prompts = ["The capital of France is", "The future of AI is"]
for output in llm.generate(prompts, SamplingParams(temperature=0, max_tokens=12)):
    print(f"{output.prompt!r} -> {output.outputs[0].text!r}")
