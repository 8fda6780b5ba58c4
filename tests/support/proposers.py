"""A speculative config of each method, for a given target model."""

import json

from support.heads import Target, random_head
from support.models import tiny_model


def head(method):
    return lambda target, folder: {"model": str(random_head(method, target, folder))}


def block_draft(name):
    def make(target, folder):
        from support import block_heads  # Its library takes seconds to import.

        model = Target(target)
        head = getattr(block_heads, name)(model, taps=[0, model.layers // 2, model.layers - 1])
        return {"model": str(head.save(folder))}

    return make


BLOCK_DRAFTS = {
    "dflash2": block_draft("DFlash2"),
    "dspark": block_draft("DSpark"),
    "p_eagle": block_draft("ParallelEagle"),
}
PROPOSERS = {
    "ngram": lambda target, folder: {"method": "ngram"},
    "suffix": lambda target, folder: {"method": "suffix"},
    "draft_model": lambda target, folder: {"model": str(tiny_model(folder, "qwen2", seed=1, num_hidden_layers=1))},
    **{method: head(method) for method in ("medusa", "mlp_speculator", "eagle", "eagle3")},
    **BLOCK_DRAFTS,
}


def speculation_flags(config, **more):
    return "--speculative-config", json.dumps(config | more)
