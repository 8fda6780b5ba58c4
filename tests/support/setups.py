"""Draws a whole engine set-up from a seed, and makes its files."""

import random
from dataclasses import dataclass

import torch
from support.adapters import save_adapter
from support.models import DEFAULTS, load_reference, tiny_model
from support.proposers import PROPOSERS, speculation_flags
from support.replies import AS_ON_A_GPU, NO_SPECULATION
from transformers.pytorch_utils import Conv1D

CONTEXT = 160
# Beside these, each adapter has a random rank and a random set of modules.
ADAPTER_KINDS = [{}, {"use_dora": True}, {"use_rslora": True}, {"added_tokens": 5}]


@dataclass(frozen=True)
class Setup:
    seed: int
    # These may show in a reply's bits.
    family: str
    dtype: str
    quantization: str
    cache_dtype: str
    ranks: int
    whole_experts: bool
    host_experts: int
    # These may not.
    proposer: str
    adaptive: bool
    longest_draft: int | None
    draft_on_one_rank: bool
    adapter_slots: int
    chunking: tuple
    block_size: int
    cache_tokens: int
    most_sequences: int
    prefix_caching: bool
    threads: int
    overlaps_steps: bool
    stages: int
    replicas: int
    second_tier: str

    @classmethod
    def draw(cls, seed):
        def deal(name, options):
            """As from a deck that is shuffled whenever it runs out, so that a few seeds reach every option."""
            shuffles, card = divmod(seed, len(options))
            return random.Random(f"{name} {shuffles}").sample(list(options), len(options))[card]

        decks = {
            "family": DEFAULTS,
            "dtype": ["float32", "bfloat16", "float16"],
            "quantization": ["none", "none", "int8", "int4", "fp8"],
            "cache_dtype": ["auto", "auto", "fp8", "fp8_e5m2", "int8"],
            "ranks": [1, 1, 1, 1, 2, 3],
            "proposer": [*PROPOSERS, "itself", "none"],
            "adaptive": [False, False, True],
            "longest_draft": [1, 3, None],  # No random head guesses more than 3.
            "draft_on_one_rank": [False, True],
            "adapter_slots": [1, 2, 8],
            "chunking": [
                (),
                ("--max-num-batched-tokens", 9),
                ("--max-num-batched-tokens", 50),
                ("--long-prefill-token-threshold", 13),
                ("--no-enable-chunked-prefill",),
            ],
            "block_size": [1, 4, 7, 16, 32],
            "cache_tokens": [CONTEXT, CONTEXT + 40, 2 * CONTEXT],
            "most_sequences": [9, 256],
            "prefix_caching": [True, True, True, False],
            "threads": [1, 1, 2],
            "overlaps_steps": [False, True],
            "whole_experts": [False, True],
            "host_experts": [0, 0, 1, 9],
            "stages": [1, 1, 2],
            "replicas": [1, 1, 1, 2],
            "second_tier": ["none", "host", "disk"],
        }
        return cls(seed, **{name: deal(name, options) for name, options in decks.items()})

    def __post_init__(self):
        """Leaves out what the family cannot have."""
        has_experts = any("expert" in key for key in DEFAULTS[self.family])
        cannot = {} if has_experts else {"whole_experts": False, "host_experts": 0}
        cannot |= {"stages": 1} if self.proposer == "assistant" else {}
        cannot |= {"replicas": 1} if has_experts and self.whole_experts or self.ranks * self.stages > 4 else {}
        cannot |= {} if self.prefix_caching else {"second_tier": "none"}
        for name, value in cannot.items():
            object.__setattr__(self, name, value)

    @property
    def devices(self):
        return self.ranks * self.stages * self.replicas

    def save_model(self, folder):
        return tiny_model(folder, self.family, self.seed)

    def save_adapters(self, model, folder, count):
        generator = random.Random(self.seed)
        modules, experts = adaptable_parts(model)
        folders = [folder / f"adapter-{index}" for index in range(count)]
        for index, kind in enumerate(generator.sample(ADAPTER_KINDS, count)):
            targets = generator.sample(modules, generator.randint(1, len(modules)))
            config = kind | {"r": generator.choice([1, 4, 19]), "target_modules": targets}
            if experts and "use_dora" not in kind:  # PEFT has no DoRA for them.
                config["target_parameters"] = generator.sample(experts, generator.randint(1, len(experts)))
            save_adapter(model, folders[index], index, **config)
        return folders

    def plain_flags(self):
        """One sequence at a time, with nothing drafted, cached or preempted."""
        return [*self._formats(), *NO_SPECULATION, "--no-enable-prefix-caching", "--max-num-seqs", 1, "--threads", 1]

    def flags(self, model, draft_folder):
        return [
            *self._formats(),
            *self._speculation(model, draft_folder),
            *self.chunking,
            *("--max-loras", self.adapter_slots, "--max-cpu-loras", self.adapter_slots),
            *("--block-size", self.block_size, "--num-gpu-blocks-override", -(-self.cache_tokens // self.block_size)),
            *("--max-num-seqs", self.most_sequences, "--threads", self.threads),
            *("--enable-prefix-caching", str(self.prefix_caching).lower()),
            *("--pipeline-parallel-size", self.stages, "--data-parallel-size", self.replicas),
            *{"none": (), "host": ("--kv-offloading-size", 0.002), "disk": ("--kv-offloading-dir", draft_folder)}[
                self.second_tier
            ],
        ]

    def environment(self):
        return AS_ON_A_GPU if self.overlaps_steps else {}

    def _formats(self):
        return [
            *("--dtype", self.dtype, "--quantization", self.quantization, "--kv-cache-dtype", self.cache_dtype),
            *("--tensor-parallel-size", self.ranks, "--max-model-len", CONTEXT, "--scheduling-policy", "priority"),
            *("--enable-expert-parallel", str(self.whole_experts).lower(), "--cpu-expert-layers", self.host_experts),
        ]

    def _speculation(self, model, folder):
        if self.proposer == "none":
            return NO_SPECULATION
        config = {"model": str(model)} if self.proposer == "itself" else PROPOSERS[self.proposer](model, folder)
        if self.draft_on_one_rank and "model" in config:
            config["draft_tensor_parallel_size"] = 1
        if self.longest_draft:
            config["num_speculative_tokens"] = self.longest_draft
        return speculation_flags(config, adaptive=self.adaptive)


def adaptable_parts(model):
    """What PEFT calls the layers' linear modules, and the fused matrices of their experts."""
    layers = load_reference(model).base_model
    modules = [name for name, module in layers.named_modules() if isinstance(module, torch.nn.Linear | Conv1D)]
    fused = [name for name, weight in layers.named_parameters() if weight.dim() == 3 and "experts." in name]
    experts = {name[name.index("experts.") :] for name in fused}
    if experts:
        modules = [
            name for name in modules if "attn" in name or name.endswith(("q_proj", "in_proj"))
        ]  # PEFT would take an MLP's names for the experts'.
    # PEFT takes DeepSeek-V4's grouped projection for a plain one, and its compressors' gates for the experts'.
    left_out = {"o_a_proj", "gate_proj"} if experts else set()
    return sorted({name.rpartition(".")[2] for name in modules} - left_out), sorted(experts)
