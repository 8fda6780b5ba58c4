"""Tool calls as the models' own templates write them."""

import functools
import json

import pytest
from support.server import DATA

CHATML = ("<|im_start|>assistant\n", "<|im_end|>")
LLAMA = ("assistant<|end_header_id|>\n\n", "<|eot_id|>")
MISTRAL = ("[/INST]", "</s>")
DEEPSEEK = ("<｜Assistant｜>", "<｜end▁of▁sentence｜>")
DEEPSEEK_R1 = ("Hi<｜Assistant｜>", "<｜end▁of▁sentence｜><｜Assistant｜>")  # It adds a turn for the content.
# Each template's parser, what stands around an assistant's turn, and how many calls that may have.
TEMPLATES = {
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": ("hermes", CHATML, 3),
    "Qwen-Qwen2.5-7B-Instruct": ("hermes", CHATML, 3),
    "Qwen-Qwen3-0.6B": ("hermes", CHATML, 3),
    "meta-llama-Llama-3.1-8B-Instruct": ("llama3_json", LLAMA, 1),
    "meta-llama-Llama-3.2-3B-Instruct": ("llama4_json", LLAMA, 1),
    "mistralai-Mistral-Nemo-Instruct-2407": ("mistral", MISTRAL, 3),
    "Mistral-Small-3.2-24B-Instruct-2506": ("mistral", MISTRAL, 3),
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": ("deepseek_v3", DEEPSEEK_R1, 3),
    "deepseek-ai-DeepSeek-V3.1": ("deepseek_v31", DEEPSEEK, 3),
    "Qwen3-Coder": ("qwen3_coder", CHATML, 3),
    "Qwen3.5-4B": ("qwen3_xml", CHATML, 3),
}


@functools.cache
def _compiled(template):
    from transformers.utils.chat_template_utils import _compile_jinja_template

    path = DATA / "chat_templates" / f"{template}.jinja"
    if not path.exists():
        pytest.skip("the sample templates are absent")
    return _compile_jinja_template(path.read_text())


def rendered_turn(template, calls):
    """What a model writes for these (name, arguments), as Transformers renders it."""
    parameters = {"type": "object", "properties": {}}
    functions = [{"name": name, "description": name, "parameters": parameters} for name, _ in calls]
    made = [{"id": "abcdef123", "type": "function", "function": {"name": n, "arguments": a}} for n, a in calls]
    text = _compiled(template).render(
        messages=[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "", "tool_calls": made}],
        tools=[{"type": "function", "function": function} for function in functions],
        bos_token="<s>",
        eos_token="</s>",
    )
    begin, end = TEMPLATES[template][1]
    return text.rpartition(begin)[2].rpartition(end)[0]


def content_and_calls(pieces):
    names, arguments = ([text for kind, text in pieces if kind == wanted] for wanted in ("call", "arguments"))
    content = "".join(text for kind, text in pieces if kind == "content")
    return content, list(zip(names, map(json.loads, arguments), strict=True))
