import json

import pytest
from support.asking import QUESTION, both_ways, whole
from support.server import Server

TOOLS = [{"type": "function", "function": {"name": "clock"}}]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{{ m.reasoning_content }}:{{ m.content }};{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% if enable_thinking is false %}<think>\n\n</think>\n\n"
    "{% elif opens %}<think>\n{% endif %}{% endif %}"
)
OPEN = {"chat_template_kwargs": {"opens": True}}


def serve(model, parser):
    tools = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    return Server(model, "--reasoning-parser", parser, "--chat-template", TEMPLATE, *tools)


@pytest.fixture(scope="module")
def qwen3(tiny):
    with serve(tiny, "qwen3") as running:
        yield running


def only(server, letter):
    """Makes the model repeat a letter until a budget or a grammar leaves it no room for that."""
    (token,) = server.post("/tokenize", {"prompt": letter}).json()["tokens"]
    return {"logit_bias": {token: 100}}


def parts(reply):
    message = reply.choices[0].message
    reasoning = getattr(message, "reasoning", None)
    assert getattr(message, "reasoning_content", None) == reasoning
    return reasoning, message.content or None


@both_ways
def test_the_prompt_decides_where_the_reply_starts(qwen3, ask):
    extra = only(qwen3, "a") | {"max_tokens": 3}
    assert parts(ask(qwen3, extra)) == (None, "aaa")
    assert parts(ask(qwen3, extra | OPEN)) == ("aaa", None)
    assert parts(ask(qwen3, extra | OPEN | {"reasoning_effort": "none", "thinking_token_budget": 1})) == (None, "aaa")
    for text, expected in [("<think>So", ("aaa", None)), ("<think>So</think>It", (None, "aaa"))]:
        messages = [*QUESTION, {"role": "assistant", "content": text}]
        assert parts(ask(qwen3, extra | {"continue_final_message": True}, messages=messages)) == expected


def test_deepseek_may_leave_the_first_mark_out(tiny):
    with serve(tiny, "deepseek_r1") as server:
        extra = only(server, "a") | {"max_tokens": 12, "thinking_token_budget": 2}
        assert parts(whole(server, extra)) == ("aa", "aa")
        assert parts(whole(server, extra | {"chat_template_kwargs": {"enable_thinking": False}})) == (None, "a" * 12)
        assert whole(server, {}, tools=TOOLS, tool_choice=TOOLS[0]).choices[0].message.tool_calls


@both_ways
def test_a_grammar_binds_what_follows_the_budgeted_reasoning(qwen3, ask):
    reply = ask(qwen3, OPEN | only(qwen3, "a") | {"thinking_token_budget": 5, "guided_choice": ["yes"]})
    assert (parts(reply), reply.choices[0].finish_reason) == (("aaaaa", "yes"), "stop")
    assert reply.usage.completion_tokens_details.reasoning_tokens >= 5


@pytest.mark.parametrize("byte", [0x80, 0xC3, 0xE2, 0xF0])
def test_a_budget_may_end_the_reasoning_inside_a_character(qwen3, byte):
    token = byte - 68 if byte > 0xAD else byte + 94  # In the byte tokenizer.
    reply = whole(qwen3, OPEN | {"logit_bias": {token: 100}, "thinking_token_budget": 1, "guided_choice": ["yes"]})
    assert parts(reply) == ("\ufffd", "yes")


@both_ways
def test_the_model_may_open_its_reasoning_itself(qwen3, ask):
    reply = ask(
        qwen3, only(qwen3, "<") | {"thinking_token_budget": 0, "guided_choice": ["yes"], "return_token_ids": True}
    )
    assert (parts(reply), reply.usage.completion_tokens) == ((None, "yes"), len("<think></think>yes") + 1)


@both_ways
@pytest.mark.parametrize("choice", ["auto", "required", TOOLS[0]])
def test_a_call_follows_the_reasoning(qwen3, ask, choice):
    extra = OPEN | only(qwen3, "a") | {"thinking_token_budget": 2}
    if choice == "auto":
        extra["guided_choice"] = ['\n\n<tool_call>{"name": "clock", "arguments": {}}</tool_call>']
    reply = ask(qwen3, extra, tools=TOOLS, tool_choice=choice, parallel_tool_calls=False)
    (call,) = reply.choices[0].message.tool_calls
    assert (parts(reply), call.function.name, json.loads(call.function.arguments)) == (("aa", None), "clock", {})


@both_ways
@pytest.mark.parametrize("start", [OPEN, {}])
def test_stop_strings_apply_to_what_follows_the_reasoning(qwen3, ask, start):
    extra = start | only(qwen3, "<") | {"thinking_token_budget": 3, "guided_choice": ["\n\nyes\nno"]}
    reply = ask(qwen3, extra, stop=["<", "</think>", "think", ">\n", "\n"])
    assert (parts(reply), reply.choices[0].finish_reason) == (("<<<", "\n\nyes"), "stop")


@both_ways
def test_stop_strings_apply_to_a_reply_without_reasoning(qwen3, ask):
    assert parts(ask(qwen3, only(qwen3, "a"), stop=["aa"], max_tokens=5)) == (None, None)
    reply = ask(qwen3, only(qwen3, "<"), stop=["<"], max_tokens=1)
    assert (parts(reply), reply.choices[0].finish_reason) == ((None, None), "stop")


def test_stop_strings_wait_beside_strict_tools_and_on_messages(qwen3):
    strict = [{"type": "function", "function": {"name": "clock", "strict": True}}]
    assert parts(whole(qwen3, OPEN | only(qwen3, "a"), tools=strict, stop=["a"], max_tokens=3)) == ("aaa", None)
    body = {"model": qwen3.model, "messages": QUESTION, "max_tokens": 3, "stop_sequences": ["a"]}
    reply = qwen3.post("/v1/messages", body | OPEN | only(qwen3, "a")).json()
    assert (reply["content"][0]["thinking"], reply["stop_reason"]) == ("aaa", "max_tokens")


@both_ways
def test_hidden_reasoning_shows_in_no_field(qwen3, ask):
    extra = OPEN | {"thinking_token_budget": 5, "guided_choice": ["yes"], "return_token_ids": True}
    reply = ask(qwen3, extra | {"include_reasoning": False}, logprobs=True)
    assert (parts(reply), reply.choices[0].logprobs) == ((None, "yes"), None)
    assert getattr(reply.choices[0], "token_ids", None) is None


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
def test_earlier_reasoning_reaches_the_template(qwen3, key):
    messages = [*QUESTION, {"role": "assistant", "content": "Yes.", key: "It is."}, *QUESTION]
    reply = whole(qwen3, {"return_prompt_text": True}, messages=messages, max_tokens=1)
    assert "assistant:It is.:Yes.;" in reply.prompt_text


def test_a_grammar_that_binds_the_whole_reply_gives_content(tiny):
    flags = ["--reasoning-parser", "qwen3", "--structured-outputs-config.enable_in_reasoning", "true"]
    with Server(tiny, "--chat-template", TEMPLATE, *flags) as server:
        assert parts(whole(server, OPEN | {"guided_choice": ["yes"]})) == (None, "yes")
        assert parts(whole(server, OPEN | only(server, "a"), max_tokens=3)) == ("aaa", None)


def test_a_spent_budget_forces_the_configured_last_words(tiny):
    flags = ["--reasoning-parser", "qwen3", "--reasoning-config.reasoning_end_str", " So.</think>"]
    with Server(tiny, "--chat-template", "{{ 1 }}: <think>", *flags) as server:
        reply = whole(server, only(server, "a") | {"thinking_token_budget": 3}, max_tokens=17)
    assert parts(reply) == ("aaa So.", "aa")


def test_a_budget_ends_with_the_configured_mark(tiny):
    marks = json.dumps({"reasoning_start_str": "[T]", "reasoning_end_str": "[/T]"})
    with Server(tiny, "--chat-template", "{{ 1 }}: [T]", "--reasoning-config", marks) as server:
        assert parts(whole(server, only(server, "a") | {"thinking_token_budget": 3}, max_tokens=9))[1] == "aaa[/T]aa"
        reply = whole(server, only(server, "a") | {"thinking_token_budget": 3}, max_tokens=9, stop=["aa"])
        assert parts(reply)[1] == "aaa[/T]"
