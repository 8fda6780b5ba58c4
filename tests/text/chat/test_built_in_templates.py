"""The prompts of DeepSeek-V3.2 and V4, which come with a program in place of a template, and Kimi's ids of calls."""

import copy
import importlib
import itertools
import json
import os
import sys
import types
from pathlib import Path

import gguf
import pytest
from support.gguf_files import finish

MODES = ["deepseek_v32", "deepseek_v4"]
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {"title": "é"}}} for name in "fg"]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(id, name, **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


ASK, SYSTEM, ANSWER = say("user", "Why?"), say("system", "Be brief."), say("assistant", "So.", reasoning="Hmm.")
CALLS = say(
    "assistant", "Wait.", reasoning="Ask.", tool_calls=[call("1", "f", a='"é"\n', b=[1.5, None]), call("2", "g")]
)
RESULTS = [say("tool", "second", tool_call_id="2"), say("tool", "first", tool_call_id="1")]
CONVERSATIONS = [
    [ASK],
    [SYSTEM, ASK, ASK],
    [SYSTEM, ASK, ANSWER, ASK],
    [ASK, ANSWER],
    [ASK, ANSWER, SYSTEM, ASK],
    [say("developer", "Do it.")],
    [ASK, CALLS, *RESULTS],
    [SYSTEM, ASK, CALLS, *RESULTS, ASK],
    [ASK, CALLS, *RESULTS, ANSWER, ASK, CALLS, *RESULTS[::-1]],
]
VARIABLES = [
    {},
    {"thinking": True},
    {"enable_thinking": False},
    {"enable_thinking": True, "drop_thinking": False},
    *({"thinking": True, "reasoning_effort": effort} for effort in ("none", "minimal", "medium", "xhigh", "max")),
]


def vllm_encoder(mode, monkeypatch):
    """Its wrapper of a tokenizer, without the rest of vLLM."""
    folder = Path(os.environ.get("OUTRIDER_TEST_VLLM_SOURCE", "absent")) / "tokenizers"
    if not folder.is_dir():
        pytest.skip("OUTRIDER_TEST_VLLM_SOURCE does not name the folder of vLLM's package")
    for name in ("vllm", "vllm.renderers", "vllm.renderers.chat_utils", "encoders", "encoders.hf", "encoders.protocol"):
        module = types.ModuleType(name)
        module.__path__ = [str(folder)]
        module.ChatCompletionMessageParam = module.HfTokenizer = module.TokenizerLike = object
        module.get_cached_tokenizer = None
        monkeypatch.setitem(sys.modules, name, module)
    wrap = getattr(importlib.import_module(f"encoders.{mode}"), f"get_{mode}_tokenizer")
    return wrap(type("Tokenizer", (), {"get_added_vocab": lambda self: {}})()).apply_chat_template


@pytest.mark.parametrize("mode", MODES)
def test_prompts_are_those_of_vllms_encoder(render, monkeypatch, mode):
    encode = vllm_encoder(mode, monkeypatch)
    for messages, tools, variables in itertools.product(CONVERSATIONS, [[], TOOLS], VARIABLES):
        expected = encode(copy.deepcopy(messages), tools, tokenize=False, **variables)
        reply = render(replacement=mode, messages=messages, tools=tools, kwargs=variables)
        assert reply == {"prompt": expected}, (messages, variables)


@pytest.mark.parametrize("mode", MODES)
def test_a_model_without_a_template_gets_that_of_its_type(render, tmp_path, mode):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": mode}))
    prompt = render(folder=tmp_path, messages=[SYSTEM, ASK], kwargs={"thinking": False})["prompt"]
    assert prompt == "<｜begin▁of▁sentence｜>Be brief.<｜User｜>Why?<｜Assistant｜></think>"
    (tmp_path / "chat_template.jinja").write_text("own")
    assert render(folder=tmp_path)["prompt"] == "own"


def test_so_does_a_gguf_file(render, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "deepseek32")
    writer.add_expert_count(2)
    finish(writer)
    assert render(folder=tmp_path / "model.gguf") == render(replacement="deepseek_v32")


def test_a_config_that_is_no_strict_json_is_left_to_the_model(render, tmp_path):
    (tmp_path / "config.json").write_text('{"time_step_limit": [0.0, Infinity]}')
    assert render(folder=tmp_path)["field"] == "messages"


@pytest.mark.parametrize("mode", MODES)
def test_an_agents_long_conversation_is_within_the_limits(render, mode):
    prompt = render(replacement=mode, messages=[ASK, *[CALLS, *RESULTS] * 1000], tools=TOOLS)["prompt"]
    assert prompt.count('<｜DSML｜invoke name="f">') == prompt.count("first") == 1000


def test_kimis_calls_are_numbered_whatever_ids_the_client_has(render):
    source = (
        "{% for m in messages %}{{ m.tool_call_id }} {{ m.content }}{% for call in m.tool_calls %}"
        " {{ call.id }}<|tool_call_argument_begin|>{{ call.function.arguments }}{% endfor %}{% endfor %}"
    )
    prompt = render(chat_template=source, messages=[ASK, CALLS, *RESULTS, CALLS, *RESULTS])["prompt"]
    assert "functions.f:2<|" in prompt
    assert prompt.endswith("functions.g:3 secondfunctions.f:2 first")
