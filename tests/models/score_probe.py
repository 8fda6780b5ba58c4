"""Runs score_probe, which loads a model in a few milliseconds and scores a prompt with it."""

import json
import os
import subprocess

from support.server import binary

OPTIONS = {"dtype": "float32", "threads": 1, "skip_tokenizer_init": True, "speculative_config": {"method": "none"}}


class ScoreProbe:
    def __init__(self, log):
        self.process = subprocess.Popen(
            [binary().with_name("score_probe")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"},  # A changed setting may shorten the context.
        )

    def ask(self, model, prompt=None, **options):
        """Without a prompt, only the config is read."""
        job = {"options": {"model": str(model)} | OPTIONS | options} | ({"prompt": prompt} if prompt else {})
        print(json.dumps(job), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"the probe ended with {self.process.wait()} on {job}"
        return json.loads(line)

    def close(self):
        self.process.communicate()
