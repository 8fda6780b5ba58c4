"""With no flag, the parsers come from the model and its template."""

import json
import re
import shutil
import subprocess

import pytest
from support.model_turns import SHAPES
from support.models import tiny_model
from support.server import DATA, Server, binary
from tokenizers import Tokenizer

TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"properties": {"a": {"type": "integer"}}}}}]
QUESTION = [{"role": "user", "content": "Hi"}]
CHOSEN = {
    "Qwen-Qwen2.5-7B-Instruct": ("hermes", None),
    "Qwen-Qwen3-0.6B": ("hermes", "qwen3"),
    "Qwen3-Coder": ("qwen3_coder", None),
    "Qwen3.5-4B": ("qwen3_coder", "qwen3"),
    "qwen3_6": ("qwen3_coder", "qwen3"),
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": ("hermes", None),
    "meta-llama-Llama-3.1-8B-Instruct": ("llama3_json", None),
    "mistralai-Mistral-Nemo-Instruct-2407": ("mistral", None),
    "Mistral-Small-3.2-24B-Instruct-2506": ("mistral", None),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("mistral", "mistral"),
    "GLM-4.6": ("glm47", "qwen3"),
    "GLM-4.7-Flash": ("glm47", "qwen3"),
    "google-gemma-4-31B-it": ("gemma4", "gemma4"),
    "moonshotai-Kimi-K2": ("kimi_k2", None),
    "MiniMax-M2": ("minimax_m2", "qwen3"),
    "HuggingFaceTB-SmolLM3-3B": (None, "qwen3"),  # This version shows only `xml_tools`.
    "Olmo-3-7B-Instruct": ("olmo3", None),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": ("qwen3_coder", "qwen3"),
    "ibm-granite-granite-3.3-2B-Instruct": ("granite", "qwen3"),
    "ibm-granite-granite-4.0": ("hermes", None),
    "LFM2-8B-A1B": ("lfm2", None),
    "LFM2.5-8B-A1B": ("lfm2", "qwen3"),
    "ByteDance-Seed-OSS": ("seed_oss", "seed_oss"),
    "openai-gpt-oss-120b": ("openai", "openai_gptoss"),
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": (None, "qwen3"),
    "CohereForAI-c4ai-command-r-plus-tool_use": (None, None),
    "gemma3": (None, None),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("long"), vocab_size=288, max_position_embeddings=4096)


@pytest.fixture(scope="module")
def with_lfm2s_mark(model, tmp_path_factory):
    folder = shutil.copytree(model, tmp_path_factory.mktemp("marks"), dirs_exist_ok=True)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<|tool_call_start|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def chosen(model, *flags):
    log = subprocess.run(
        [binary(), "serve", model, "--dry-run", *flags], capture_output=True, text=True, check=True
    ).stderr
    found = (re.search(f"Chosen from .* --{kind}-parser (\\S+)", log) for kind in ("tool-call", "reasoning"))
    return tuple(match and match[1] for match in found)


@pytest.mark.parametrize("template", CHOSEN)
def test_a_real_template_gets_its_parsers(with_lfm2s_mark, template):
    if not (path := DATA / "chat_templates" / f"{template}.jinja").exists():
        pytest.skip("the sample template is absent")
    assert chosen(with_lfm2s_mark, "--chat-template", path) == CHOSEN[template]


@pytest.mark.parametrize(
    ("flags", "parsers"),
    [
        ([], ("deepseek_v4", "qwen3")),
        (["--enable-auto-tool-choice"], ("deepseek_v4", "qwen3")),
        (["--reasoning-parser", "deepseek_r1"], ("deepseek_v4", None)),
        (["--reasoning-parser", "none"], ("deepseek_v4", None)),
        (["--reasoning-config", '{"reasoning_start_str": "(", "reasoning_end_str": ")"}'], ("deepseek_v4", None)),
        (["--tool-call-parser", "hermes"], (None, None)),
        (["--chat-template", "{{ messages }}"], (None, None)),
    ],
)
def test_flags_win(model, flags, parsers):
    assert chosen(model, "--tokenizer-mode", "deepseek_v4", *flags) == parsers


@pytest.fixture(scope="module")
def server(model):
    with Server(model, "--tokenizer-mode", "deepseek_v4") as running:
        yield running


def reply(server, says, **fields):
    body = {"messages": QUESTION, "guided_choice": [says], "max_tokens": 300} | fields
    return server.post("/v1/chat/completions", body).raise_for_status().json()["choices"][0]["message"]


def test_an_agent_needs_no_flag(server):
    message = reply(server, "So." + SHAPES["deepseek_v4"] % 1, tools=TOOLS, thinking_token_budget=4, seed=0)
    assert message["reasoning"] and message["content"].strip() == "So."
    assert [call["function"] for call in message["tool_calls"]] == [{"name": "f", "arguments": json.dumps({"a": 1})}]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"reasoning_effort": "none"},
        {"reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_a_grammar_does_not_wait_for_reasoning_that_nobody_asked_for(server, fields):
    message = reply(server, "Yes", max_tokens=4, **fields)
    assert (message["content"], message["reasoning"]) == ("Yes", None)


@pytest.mark.parametrize("grammar", [{}, {"guided_choice": None, "tools": TOOLS, "tool_choice": "required"}])
@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "low"},
        {"include_reasoning": True},
        *({"chat_template_kwargs": {name: True}} for name in ("enable_thinking", "thinking")),
        {"chat_template_kwargs": {"reasoning_effort": "max"}},
    ],
)
def test_a_grammar_waits_for_reasoning_that_the_request_asks_for(server, fields, grammar):
    message = reply(server, "Yes", max_tokens=6, seed=0, **fields, **grammar)
    assert message["reasoning"] and not message["content"]


def test_the_other_apis_ask_for_reasoning_in_their_own_words(server):
    def ask(route, **body):
        return server.post(route, body | {"guided_choice": ["Yes"], "seed": 0}).raise_for_status().json()

    blocks = ask("/v1/messages", messages=QUESTION, max_tokens=6, thinking={"type": "adaptive"})["content"]
    assert [block["type"] for block in blocks] == ["thinking"]
    for reasoning in ({"effort": "low"}, {"summary": "auto"}):
        items = ask("/v1/responses", input="Hi", max_output_tokens=16, reasoning=reasoning)["output"]
        assert items[0]["type"] == "reasoning"


@pytest.mark.parametrize("parser", SHAPES)
def test_a_parser_reads_the_calls_that_it_writes_for_a_template_without_them(model, parser):
    arguments = {"a": 1, "b": 'é "x"', "c": [True, {"d": None}]}
    types = {"a": {"type": "integer"}, "b": {"type": "string"}, "c": {"type": "array"}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"properties": types}}}]
    made = [{"id": "1", "type": "function", "function": {"name": "f", "arguments": json.dumps(arguments)}}] * 2
    template = "{% for m in messages %}{{ m.content }}¶{% endfor %}"
    with Server(model, "--tool-call-parser", parser, "--chat-template", template) as server:
        history = {"messages": [*QUESTION, {"role": "assistant", "tool_calls": made}], "return_prompt_text": True}
        prompt = server.post("/v1/chat/completions", history | {"max_tokens": 1}).raise_for_status().json()
        calls = reply(server, prompt["prompt_text"].split("¶")[1], tools=tools, max_tokens=None)["tool_calls"]
    assert [json.loads(call["function"]["arguments"]) for call in calls] == [arguments] * 2
