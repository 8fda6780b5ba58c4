"""Random LoRA adapters, saved by PEFT itself."""

import peft
import torch
from safetensors.torch import save_file
from support.models import load_reference
from transformers import AutoTokenizer


def save_adapter(base, folder, seed=0, added_tokens=0, save=None, **config):
    """Returns the adapted model. Everything that PEFT would train is moved by a random amount."""
    torch.manual_seed(seed)
    model = load_reference(base)
    if added_tokens:
        size = model.config.vocab_size + added_tokens
        model.resize_token_embeddings(size, mean_resizing=False)
        with torch.no_grad():
            for table in (model.get_input_embeddings(), model.get_output_embeddings()):
                table.weight[-added_tokens:].normal_(0, 0.2)
        save_grown_tokenizer(base, folder, size)
    settings = {"task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 6, "target_modules": "all-linear"} | config
    adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
    with torch.no_grad():
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight.add_(torch.randn_like(weight) * 0.06)
    adapted.save_pretrained(folder, **save or {})
    return adapted.eval()


def save_grown_tokenizer(base, folder, size):
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens([f"<added{token}>" for token in range(len(tokenizer), size)])
    tokenizer.save_pretrained(folder)


def save_vllm_adapter(base, folder, added_tokens, seed=0):
    """With its added tokens in vLLM's new_embeddings file."""
    adapted = save_adapter(base, folder, seed, added_tokens, save={"save_embedding_layers": False})
    rows = {
        "input_embeddings": adapted.get_input_embeddings().weight[-added_tokens:].clone(),
        "output_embeddings": adapted.get_output_embeddings().weight[-added_tokens:].clone(),
    }
    save_file(rows, folder / "new_embeddings.safetensors")
    return adapted


def module_flags(folders):
    return "--enable-lora", "--lora-modules", *[f"{name}={folder}" for name, folder in folders.items()]
