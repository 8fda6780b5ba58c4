"""Transformers' experts as its version 4 had them, each a module with three linear layers."""

import torch


class SeparateExperts(torch.nn.ModuleList):
    def __init__(self, fused, names):
        super().__init__()
        for gate_up, down in zip(fused.gate_up_proj, fused.down_proj, strict=True):
            expert = torch.nn.ModuleDict()
            for name, weight in zip(names, (*gate_up.chunk(2), down), strict=True):
                expert[name] = torch.nn.Linear(*reversed(weight.shape), bias=False)
                expert[name].weight.data = weight.detach().clone()
            self.append(expert)

    def forward(self, states, chosen, shares):
        total = torch.zeros_like(states)
        for index, (gate, up, down) in enumerate(expert.values() for expert in self):
            share = (shares * (chosen == index)).sum(1, keepdim=True)
            total += share * down(torch.nn.functional.silu(gate(states)) * up(states))
        return total


def separate_experts(model, names=("gate_proj", "up_proj", "down_proj")):
    for block in [module for module in model.modules() if hasattr(module, "experts")]:
        block.experts = SeparateExperts(block.experts, names)
    return model
