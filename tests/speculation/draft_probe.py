"""Runs draft_probe, which shows the logits behind each of an engine's draft guesses."""

import itertools
import json
import os
import random
import subprocess
from pathlib import Path

import torch

PROGRAM = Path(__file__).resolve().parents[2] / os.environ.get("OUTRIDER_BUILD_DIR", "build/dev") / "bin/draft_probe"
BLOCK = 16


def prompt(length, seed=0):
    return random.Random(seed).choices(range(256), k=length)


def start(target, draft, waves=(), chain=3, method=None, **options):
    """Each request is seeded by its number."""
    speculation = {"model": str(draft), "adaptive": False, "num_speculative_tokens": chain} if draft else {}
    if method:
        speculation["method"] = method
    defaults = {"dtype": "float32", "max_model_len": 256, "block_size": BLOCK, "num_gpu_blocks_override": 64}
    seeds = itertools.count()
    job = {
        "options": {"model": str(target), "speculative_config": speculation} | defaults | options,
        "waves": [[{"max_tokens": 16, "seed": next(seeds)} | request for request in wave] for wave in waves],
    }
    env = {name: value for name, value in os.environ.items() if name == "OUTRIDER_FORCE_ASYNC"}
    return subprocess.run([PROGRAM], input=json.dumps(job), env=env, capture_output=True, text=True, timeout=60)


def run(*arguments, **options):
    done = start(*arguments, **options)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert not any(reply["error"] for reply in report["replies"])
    return report


def replies(*arguments, **options):
    return run(*arguments, **options)["replies"]


def refusal(*arguments, **options):
    """The one message that the program ended with."""
    done = start(*arguments, **options)
    assert done.returncode == 1, done.stderr
    (message,) = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    return message


def rounds(reply):
    """For each step that drafted: the committed tokens, the chain of guesses and their logits."""
    starts = [index for index, guess in enumerate(reply["guesses"]) if guess["depth"] == 0]
    for first, end in itertools.pairwise([*starts, None]):
        guesses = reply["guesses"][first:end]
        committed = guesses[0]["position"]
        assert [guess["position"] for guess in guesses] == list(range(committed, committed + len(guesses)))
        chain = [guess["token"] for guess in guesses]
        yield reply["tokens"][:committed], chain, torch.tensor([guess["logits"] for guess in guesses])


def lucky(head, tokens, **request):
    """A request with two tokens to choose from, for which even a random head is often right."""
    return {"prompt": tokens, "allowed": head.columns[head.columns < 256][[5, 50]].tolist(), "temperature": 1} | request


def check_logits(head, reply, **options):
    assert len(reply["guesses"]) >= 6
    for tokens, chain, logits in rounds(reply):
        torch.testing.assert_close(logits, head.logits(tokens, chain, **options), atol=2e-4, rtol=0)


def acceptance_when_overfitted(head, folder, chain, save=None):
    """Trains the head on one greedy reply, with its oracle's own loss, and has the engine draft that reply with it."""
    request = {"prompt": prompt(12), "max_tokens": 1 + 4 * (chain + 1)}
    (longer,) = replies(
        head.target.folder, None, [[request | {"max_tokens": request["max_tokens"] + 4}]], method="none"
    )
    optimizer = torch.optim.Adam(head.trained(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        head.loss(longer["tokens"], 12).backward()
        optimizer.step()
    (reply,) = replies(head.target.folder, (save or head.save)(folder), [[request]], chain=chain)
    return reply["accepted"] / (reply["accepted"] + reply["rejected"])
