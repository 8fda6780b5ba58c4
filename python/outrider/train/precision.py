"""Products in bfloat16, where the device has instructions for that. A Zen 5 does them at four times the speed."""

import torch


def fast_products(device: torch.device) -> torch.autocast:
    if device.type == "cuda":
        is_faster = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_faster = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=is_faster)
