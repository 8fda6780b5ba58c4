"""Briefly trains a LoRA adapter with PEFT on JSON Lines of questions and answers, such as GSM8K's.

It is a real fine-tune to measure draft heads on. Lines are taken from the start of the file.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

EXAMPLES_PER_STEP = 2
PEAK_RATE = 1e-3
NOT_SCORED = -100


def loss_on_answer(model: Any, tokenizer: Any, line: str) -> Any:
    example = json.loads(line)
    messages = [{"role": "user", "content": example["question"]}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    answer = tokenizer.encode(example["answer"] + tokenizer.eos_token, add_special_tokens=False)
    return model(torch.tensor([prompt + answer]), labels=torch.tensor([[NOT_SCORED] * len(prompt) + answer])).loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("examples", type=Path)
    parser.add_argument("out")
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    base = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear")
    model = peft.get_peft_model(base, config)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], PEAK_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, args.steps)
    lines = iter(args.examples.read_text().splitlines())
    for step in range(args.steps):
        loss = torch.stack([loss_on_answer(model, tokenizer, next(lines)) for _ in range(EXAMPLES_PER_STEP)]).mean()
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        print(f"step {step + 1}: loss {loss.item():.3f}", flush=True)
    model.save_pretrained(args.out)


if __name__ == "__main__":
    main()
