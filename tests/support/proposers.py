"""A speculative config of each method, for a given target model."""

import json

from support.heads import random_head
from support.models import tiny_model


def head(method):
    return lambda target, folder: {"model": str(random_head(method, target, folder))}


PROPOSERS = {
    "ngram": lambda target, folder: {"method": "ngram"},
    "suffix": lambda target, folder: {"method": "suffix"},
    "draft_model": lambda target, folder: {"model": str(tiny_model(folder, "qwen2", seed=1, num_hidden_layers=1))},
    **{method: head(method) for method in ("medusa", "mlp_speculator", "eagle", "eagle3")},
}


def speculation_flags(config, **more):
    return "--speculative-config", json.dumps(config | more)
