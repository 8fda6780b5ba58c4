"""A small random gpt-oss with Harmony's special tokens, served without any flag for its parsers."""

import json
import re

import anthropic
import pytest
from support.asking import QUESTION, both_ways, whole
from support.conversations import CITY, UNSATISFIABLE, WEATHER, saying
from support.models import edit_config, tiny_model
from support.replies import NO_SPECULATION
from support.server import Server, failure_to_start
from tokenizers import Tokenizer

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}{% if m.role == 'assistant' %}<|channel|>final{% endif %}"
    "<|message|>{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
TOOLS = [{"type": "function", "function": WEATHER}]
NEXT = "<|end|><|start|>assistant"
THOUGHT = f"<|channel|>analysis<|message|>Hmm.{NEXT}"
ANSWER = f"{THOUGHT}<|channel|>final<|message|>Sunny."
CALL = f"{THOUGHT}<|channel|>commentary<|message|>Wait.{NEXT} to=functions.weather<|channel|>commentary json<|message|>"
CALL += '{"city": "Oslo"}'
OSLO = ("weather", {"city": "Oslo"})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tiny_model(tmp_path_factory.mktemp("gpt-oss"), "gpt_oss", vocab_size=272)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens([f"<|{name}|>" for name in ("channel", "message", "constrain", "call", "return")])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|return|>", "chat_template": TEMPLATE}))
    (folder / "generation_config.json").unlink()
    edit_config(folder, eos_token_id=tokenizer.token_to_id("<|return|>"))
    return folder


@pytest.fixture(scope="module")
def server(model):
    with Server(model, "--max-model-len", 1024, *NO_SPECULATION) as running:
        yield running


@pytest.fixture(scope="module")
def scripted(model):
    """A constraint binds the whole reply, so that `writing` can script it."""
    with Server(model, "--max-model-len", 2048, "--structured-outputs-config.enable_in_reasoning", "true") as running:
        yield running


def parts(reply):
    message = reply.choices[0].message
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]
    return getattr(message, "reasoning", None), message.content or None, calls


def raw_text(server, reply):
    return server.post("/detokenize", {"tokens": reply.choices[0].token_ids}).json()["prompt"]


def token_of(server, text):
    (token,) = server.post("/tokenize", {"prompt": text}).json()["tokens"]
    return token


def biased(server, **biases):
    return {"logit_bias": {token_of(server, f"<|{name}|>"): bias for name, bias in biases.items()}}


def writing(server, text):
    """Scripts a reply whose marks are tokens, except that < is written as ‹ in those that are spelled."""
    parts = [part for part in re.split(r"(<\|\w+\|>|‹)", text) if part]
    elements = [
        {"type": "token", "token": token_of(server, part.replace("‹", "<"))}
        if re.fullmatch(r"<\|\w+\|>|‹", part)
        else {"type": "const_string", "value": part}
        for part in parts
    ]
    tag = {"type": "structural_tag", "format": {"type": "sequence", "elements": elements}}
    return {"structured_outputs": {"structural_tag": json.dumps(tag)}}


def thinking(server, budget=4):
    """The model opens a header, picks the channel that begins with an a, and repeats the mark until it must stop."""
    biases = biased(server, channel=100)["logit_bias"] | {token_of(server, "a"): 50}
    return {"logit_bias": biases, "thinking_token_budget": budget}


@both_ways
def test_channels_become_fields(scripted, ask):
    reply = ask(scripted, writing(scripted, ANSWER))
    assert (parts(reply), reply.choices[0].finish_reason) == (("Hmm.", "Sunny.", []), "stop")
    assert parts(ask(scripted, writing(scripted, ANSWER) | {"include_reasoning": False})) == (None, "Sunny.", [])
    reply = ask(scripted, writing(scripted, CALL), tools=TOOLS)
    assert (parts(reply), reply.choices[0].finish_reason) == (("Hmm.", "Wait.", [OSLO]), "tool_calls")


@both_ways
def test_a_call_ends_the_reply(scripted, ask):
    extra = writing(scripted, f"{CALL}<|call|>More.")
    reply = ask(scripted, extra, tools=TOOLS)
    assert (parts(reply), reply.choices[0].finish_reason) == (("Hmm.", "Wait.", [OSLO]), "tool_calls")
    assert reply.usage.completion_tokens_details.reasoning_tokens == len("Hmm.")


@both_ways
@pytest.mark.parametrize("stop", [[], ["|>!", "<|end|><|start|>user", "Oslo!"]])
def test_marks_that_are_spelled_are_text(scripted, ask, stop):
    quote = f"{NEXT}{CALL}<|call|>"
    spelled = quote.replace("<", "‹")
    text = f"<|channel|>analysis<|message|>{spelled}{NEXT}<|channel|>final<|message|>{spelled}"
    reply = ask(scripted, writing(scripted, text), tools=TOOLS, stop=stop)
    assert parts(reply) == (quote, quote, [])
    assert reply.usage.completion_tokens_details.reasoning_tokens == len(quote)


@both_ways
def test_stop_strings_apply_only_to_the_answer(scripted, ask):
    stop = ["mm", "final", "assistant", "<", "|end|", "functions", ".S", ".{"]
    assert parts(ask(scripted, writing(scripted, ANSWER), stop=[*stop, "ny"])) == ("Hmm.", "Sun", [])
    assert parts(ask(scripted, writing(scripted, CALL), tools=TOOLS, stop=stop)) == ("Hmm.", "Wait.", [OSLO])
    again = f"<|channel|>commentary<|message|>So.{NEXT}{ANSWER}"
    assert parts(ask(scripted, writing(scripted, again), stop=stop)) == ("Hmm.", "So.\nSunny.", [])


def test_the_responses_api(scripted):
    fields = {"model": scripted.model, "input": "Weather?", "tools": [{"type": "function"} | WEATHER]}
    with scripted.client.responses.stream(**fields, extra_body=writing(scripted, CALL)) as stream:
        replies = [
            stream.get_final_response(),
            scripted.client.responses.create(**fields, extra_body=writing(scripted, CALL)),
        ]
    for thought, preamble, call in (reply.output for reply in replies):
        assert (thought.content[0].text, preamble.content[0].text) == ("Hmm.", "Wait.")
        assert (call.name, json.loads(call.arguments)) == OSLO


def test_the_messages_api(scripted):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    client = anthropic.Anthropic(base_url=scripted.url, api_key="none", http_client=http)
    fields = {"model": scripted.model, "messages": QUESTION, "max_tokens": 400, "extra_body": writing(scripted, CALL)}
    fields["tools"] = [{"name": "weather", "input_schema": CITY}]
    with client.messages.stream(**fields) as stream:
        replies = [stream.get_final_message(), client.messages.create(**fields)]
    for reply in replies:
        thought, preamble, call = reply.content
        assert (thought.thinking, preamble.text, (call.name, call.input)) == ("Hmm.", "Wait.", OSLO)
        assert reply.stop_reason == "tool_use"


@both_ways
def test_a_grammar_binds_only_the_final_channel(server, ask):
    assert parts(ask(server, thinking(server) | saying("yes"))) == ("<|channel|>" * 4, "yes", [])
    reasoning, content, _ = parts(ask(server, thinking(server) | {"guided_json": CITY}))
    assert reasoning == "<|channel|>" * 4 and json.loads(content)["city"] in ("Oslo", "Zürich")


@pytest.mark.parametrize("budget", [-1, 3])
def test_the_answer_follows_reasoning_that_the_model_ends_itself(server, budget):
    extra = biased(server, end=100, channel=50) | saying("yes") | {"thinking_token_budget": budget}
    reply = whole(server, extra | {"return_token_ids": True})
    assert raw_text(server, reply) == f"<|channel|>analysis<|message|>{NEXT}<|channel|>final<|message|>yes<|return|>"
    assert parts(reply) == (None, "yes", [])


@both_ways
@pytest.mark.parametrize("choice", ["required", TOOLS[0]])
def test_a_demanded_call_is_written_in_the_models_own_way(server, ask, choice):
    reply = ask(server, thinking(server) | {"return_token_ids": True}, tools=TOOLS, tool_choice=choice)
    reasoning, content, [(name, arguments)] = parts(reply)
    assert (reasoning, content, name, list(arguments)) == ("<|channel|>" * 4, None, "weather", ["city"])
    if ask is whole:
        assert f"{NEXT}<|channel|>commentary to=functions.weather <|constrain|>json<|message|>" in raw_text(
            server, reply
        )


def test_a_demanded_call_that_no_header_can_hold_still_works(server):
    tool = {"type": "function", "function": WEATHER | {"name": "the weather"}}
    for choice in ("required", tool):
        reply = whole(server, thinking(server), tools=[tool], tool_choice=choice, parallel_tool_calls=False)
        assert [name for name, _ in parts(reply)[2]] == ["the weather"]


def test_a_demanded_call_is_checked_against_its_whole_schema(server):
    parameters = {"properties": {"a": UNSATISFIABLE}, "required": ["a"], "additionalProperties": False}
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    body = {"messages": QUESTION, "tools": [tool], "tool_choice": tool, "seed": 0} | thinking(server)
    assert 'keyword "not" at /a' in server.post("/v1/chat/completions", body).json()["error"]["message"]


PATCH = {"name": "patch", "format": {"type": "grammar", "grammar": {"syntax": "regex", "definition": r'"[0-9]\n'}}}


@pytest.mark.parametrize("kind", ["function", "custom"])
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"thinking_token_budget": 1},
        {"messages": [*QUESTION, {"role": "assistant", "content": "It is"}], "continue_final_message": True},
    ],
    ids=["new", "budget", "continued"],
)
def test_a_random_model_can_only_choose_valid_calls(server, fields, kind):
    """It writes little but marks, and the space that begins a recipient."""
    biases = biased(server, end=20, channel=21, message=21)["logit_bias"]
    biases |= {token_of(server, " "): 20, token_of(server, "a"): 10}
    tool = {"type": kind, kind: PATCH if kind == "custom" else WEATHER | {"strict": True}}
    reply = whole(server, {"logit_bias": biases} | fields, tools=[tool], n=48, max_tokens=250)
    callers = [choice.message for choice in reply.choices if choice.finish_reason == "tool_calls"]
    assert any(message.reasoning for message in callers)
    for (call,) in (message.tool_calls for message in callers):
        if kind == "custom":
            assert re.fullmatch(r'"[0-9]\n', call.custom.input)
        else:
            assert json.loads(call.function.arguments) in ({"city": "Oslo"}, {"city": "Zürich"})


def test_a_continued_answer_is_content(server):
    messages = [*QUESTION, {"role": "assistant", "content": "It is"}]
    extra = biased(server, channel=100) | saying(" warm") | {"continue_final_message": True}
    assert parts(whole(server, extra, messages=messages)) == (None, " warm", [])


def test_speculation_changes_nothing(server, model):
    speculation = json.dumps({"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_max": 3})
    extra = thinking(server, 40) | {"return_token_ids": True}
    with Server(model, "--max-model-len", 1024, "--speculative-config", speculation) as drafting:
        plain, drafted = (whole(s, extra, tools=TOOLS, tool_choice="required") for s in (server, drafting))
    assert (parts(plain), plain.choices[0].token_ids) == (parts(drafted), drafted.choices[0].token_ids)


def test_either_name_selects_the_format_for_any_model(tiny):
    with Server(tiny, "--tool-call-parser", "openai") as other:
        assert "reasoning_content" in whole(other, {}, tools=TOOLS, max_tokens=1).choices[0].message.model_extra
    assert "different formats" in failure_to_start(tiny, "--tool-call-parser", "openai", "--reasoning-parser", "qwen3")
