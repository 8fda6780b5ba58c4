"""A model that plays a script, so that real clients can work through the whole server with nothing in between."""

import json

import torch
import transformers
from huggingface_hub import hf_hub_download
from support.server import SMALL_MODEL
from tokenizers import AddedToken, Tokenizer

# Like Qwen3.5's, it takes only one system message. It ends with a cue that counts the tools' results.
TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}{% for m in messages %}"
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('system is late') }}{% endif %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    "<cue{{ [messages | selectattr('role', 'eq', 'tool') | list | length if tools else LAST, LAST] | min }}>"
)


@torch.no_grad()
def scripted_model(folder, replies, context=32768):
    """After n results of tools it gives the nth reply, and the last one to a request without tools. Each reply is one
    token, and its layer adds nothing, so the last token alone decides the next. Prompts have SmolLM2's token counts."""
    tokenizer = Tokenizer.from_file(hf_hub_download(SMALL_MODEL, "tokenizer.json"))
    cues = [f"<cue{turn}>" for turn in range(len(replies))]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in [*cues, *replies]])
    end = tokenizer.token_to_id("<|im_end|>")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(), max_position_embeddings=context, eos_token_id=end, **sizes
    )
    model = transformers.LlamaForCausalLM(config)
    for weight in model.parameters():
        weight.zero_()
    model.model.norm.weight.fill_(1)
    embedding, head = model.model.embed_tokens.weight, model.lm_head.weight
    embedding[:, 0] = 1
    head[end, 0] = 20
    for turn, (cue, reply) in enumerate(zip(cues, replies, strict=True), start=1):
        embedding[tokenizer.token_to_id(cue)] = torch.eye(len(head[0]))[turn]
        head[tokenizer.token_to_id(reply), turn] = 20
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
    settings["chat_template"] = TEMPLATE.replace("LAST", str(len(replies) - 1))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder
