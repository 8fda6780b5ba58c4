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
GLM = ("<|assistant|>", "")
GEMMA = ("<|turn>model\n", "<|tool_response>")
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
    "qwen3_6": ("qwen3_coder", CHATML, 3),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": ("qwen3_coder", CHATML, 3),
    "StepFun3.5-Flash": ("step3p5", CHATML, 3),
    "ByteDance-Seed-OSS": ("seed_oss", ("<seed:bos>assistant", "<seed:eos>"), 3),
    "GLM-4.6": ("glm45", GLM, 3),
    "GLM-4.7-Flash": ("glm47", GLM, 3),
    "inclusionai-ling-3.0-flash": ("ling3", ("ASSISTANT</role>", "<|role_end|>"), 3),
    "poolside-Laguna-S-2.1": ("poolside_v1", ("<assistant>", "</assistant>"), 3),
    "google-gemma-4-31B-it": ("gemma4", GEMMA, 3),
    "deepseek-ai-DeepSeek-V3.2": ("deepseek_v32", DEEPSEEK, 3),
    "deepseek-ai-DeepSeek-V4": ("deepseek_v4", DEEPSEEK, 3),
    "moonshotai-Kimi-K2": ("kimi_k2", ("assistant<|im_middle|>", "<|im_end|>"), 3),
    "MiniMax-M2": ("minimax_m2", ("]~b]ai", "[e~["), 3),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("mistral", MISTRAL, 3),
    "ibm-granite-granite-4.0": ("granite4", ("assistant<|end_of_role|>", "<|end_of_text|>"), 3),
    "LFM2.5-8B-A1B": ("lfm2", CHATML, 3),
    "Olmo-3-7B-Instruct": ("olmo3", ("<|im_start|>assistant\n", "</s>"), 3),
}
_DSML = (
    '<｜DSML｜{0}>\n<｜DSML｜{1}invoke name="f">\n<｜DSML｜{1}parameter name="a" string="false">%s'
    "</｜DSML｜{1}parameter>\n</｜DSML｜{1}invoke>\n</｜DSML｜{0}>"
)
# One call of f with a=1 in each format, with a place for its value.
SHAPES = {
    "deepseek_v3": '<｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{"a": %s}\n```<｜tool▁call▁end｜>',
    "deepseek_v31": '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{"a": %s}'
    "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "deepseek_v32": _DSML.format("function_calls", ""),
    "deepseek_v4": _DSML.format("tool_calls", ""),
    "deepseek_v41": _DSML.format(" calls", " "),
    "functiongemma": "<start_function_call>call:f{a:%s}<end_function_call>",
    "gemma4": "<|tool_call>call:f{a:%s}<tool_call|>",
    "glm47": "<tool_call>f<arg_key>a</arg_key><arg_value>%s</arg_value></tool_call>",
    "granite": '<|tool_call|>[{"name": "f", "arguments": {"a": %s}}]',
    "granite-20b-fc": '<function_call> {"name": "f", "arguments": {"a": %s}}',
    "hermes": '<tool_call>\n{"name": "f", "arguments": {"a": %s}}\n</tool_call>',
    "internlm": '<|action_start|><|plugin|>\n{"name": "f", "parameters": {"a": %s}}<|action_end|>',
    "jamba": '<tool_calls>[{"name": "f", "arguments": {"a": %s}}]</tool_calls>',
    "kimi_k2": "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>"
    '{"a": %s}<|tool_call_end|><|tool_calls_section_end|>',
    "lfm2": "<|tool_call_start|>[f(a=%s)]<|tool_call_end|>",
    "llama3_json": '<|python_tag|>{"name": "f", "parameters": {"a": %s}}',
    "longcat": '<longcat_tool_call>\n{"name": "f", "arguments": {"a": %s}}\n</longcat_tool_call>',
    "mimo": "<tool_call><function=f><parameter=a>%s</parameter></function></tool_call>",
    "minimax_m2": '<minimax:tool_call>\n<invoke name="f">\n<parameter name="a">%s</parameter>\n'
    "</invoke>\n</minimax:tool_call>",
    "mistral": '[TOOL_CALLS]f[ARGS]{"a": %s}',
    "olmo3": "<function_calls>f(a=%s)</function_calls>",
    "phi4_mini_json": 'functools[{"name": "f", "arguments": {"a": %s}}]',
    "pythonic": "[f(a=%s)]",
    "qwen3_coder": "<tool_call>\n<function=f>\n<parameter=a>\n%s\n</parameter>\n</function>\n</tool_call>",
    "seed_oss": "<seed:tool_call>\n<function=f>\n<parameter=a>%s</parameter>\n</function>\n</seed:tool_call>",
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
    turn = text.rpartition(begin)[2]
    # Where the model does not think, this mark is the prompt's.
    return (turn.rpartition(end)[0] if end else turn).removeprefix("</think>")


def content_and_calls(pieces):
    names, arguments = ([text for kind, text in pieces if kind == wanted] for wanted in ("call", "arguments"))
    content = "".join(text for kind, text in pieces if kind == "content")
    return content, list(zip(names, map(json.loads, arguments), strict=True))


def joined(steps):
    pieces = []
    for kind, text in (piece for step in steps for piece in step):
        assert text
        if pieces and pieces[-1][0] == kind != "call":
            text = pieces.pop()[1] + text
        pieces.append((kind, text))
    return pieces
