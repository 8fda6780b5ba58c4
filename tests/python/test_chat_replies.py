"""`LLM.chat` sorts its replies as the server does."""

import dataclasses
import json

import pytest
from outrider import LLM, SamplingParams
from outrider.sampling_params import StructuredOutputsParams
from support.model_turns import SHAPES
from support.models import tiny_model
from tokenizers import Tokenizer

TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"properties": {"a": {"type": "integer"}}}}}]
QUESTION = [{"role": "user", "content": "Hi"}]
MARKS = ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"]
TEMPLATE = (
    "{{ tools }}{% for m in messages %}{{ m.content.split('<channel|>')[-1] }}{% for call in m.tool_calls %}"
    "<|tool_call>call:{{ call.function.name }}{{ '{' }}{% for key, value in call.function.arguments | items %}"
    """{{ key }}:{{ '<|"|>' ~ value ~ '<|"|>' if value is string else value }}{{ '' if loop.last else ',' }}"""
    "{% endfor %}}<tool_call|>{% endfor %}{% endfor %}"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tiny_model(tmp_path_factory.mktemp("marks"), vocab_size=288)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(MARKS)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def chat_saying(llm, text, monkeypatch, stop_reason=None, **settings):
    """The sample, if the model's tokens had been those of the text."""
    run = llm._run

    def scripted(*arguments):
        outputs = run(*arguments)
        sample = outputs[0].outputs[0]
        sample.token_ids = llm.get_tokenizer().encode(text, add_special_tokens=False) + [0] * (stop_reason is None)
        sample.finish_reason, sample.stop_reason = "stop", stop_reason
        return outputs

    with monkeypatch.context() as patch:
        patch.setattr(llm, "_run", scripted)
        return llm.chat(QUESTION, SamplingParams(max_tokens=1), use_tqdm=False, **settings)[0].outputs[0]


def test_the_parsers_come_from_the_template(model, monkeypatch):
    llm = LLM(model)
    text = f"<|channel>thought\nHmm é<channel|>So.{SHAPES['gemma4'] % 1}"
    sample = chat_saying(llm, text, monkeypatch, tools=TOOLS)
    assert (sample.reasoning, sample.content) == ("Hmm é", "So.")
    [call] = sample.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("f", {"a": 1})
    history = [*QUESTION, {"role": "assistant", "tool_calls": [dataclasses.asdict(call)]}]
    assert llm.chat(history, SamplingParams(max_tokens=1), use_tqdm=False)[0].prompt.endswith(SHAPES["gemma4"] % 1)
    without_tools = chat_saying(llm, "So. END", monkeypatch, stop_reason="EN")
    assert (without_tools.reasoning, without_tools.content, without_tools.tool_calls) == (None, "So. ", [])


def test_keywords_name_other_parsers(model, monkeypatch):
    llm = LLM(model, tool_call_parser="qwen3_coder", reasoning_parser="deepseek_r1")
    sample = chat_saying(llm, f"Hmm</think>{SHAPES['qwen3_coder'] % 1}", monkeypatch, tools=TOOLS)
    assert (sample.reasoning, sample.content, sample.tool_calls[0].function.arguments) == ("Hmm", "", '{"a": 1}')
    with pytest.raises(ValueError, match="novel"):
        LLM(model, tool_call_parser="novel")


def test_a_template_without_tools_gets_hermess_form(tiny):
    form = StructuredOutputsParams(choice=[SHAPES["hermes"] % 1])
    params = SamplingParams(max_tokens=200, structured_outputs=form)
    sample = LLM(tiny, max_model_len=1024).chat(QUESTION, params, use_tqdm=False, tools=TOOLS)[0].outputs[0]
    assert sample.text == SHAPES["hermes"] % 1
    assert (sample.content, sample.tool_calls[0].function.name) == ("", "f")
