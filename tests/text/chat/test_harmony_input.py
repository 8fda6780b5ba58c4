"""What gpt-oss's own template makes of conversations that it would refuse or cut as they are."""

import re

import pytest
from support.conversations import chat_call
from support.server import DATA

TEMPLATE = DATA / "chat_templates/openai-gpt-oss-120b.jinja"
ASK = {"role": "user", "content": "Hi"}
pytestmark = pytest.mark.skipif(not TEMPLATE.exists(), reason="the sample templates are absent")


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


@pytest.fixture
def messages_of(render):
    """The (header, text) of each message in the prompt."""

    def run(messages, **options):
        reply = render(replacement=TEMPLATE, messages=messages, **options)
        assert "prompt" in reply, reply
        return re.findall(r"<\|start\|>(.*?)<\|message\|>(.*?)<\|(?:end|call)\|>", reply["prompt"], re.DOTALL)

    return run


@pytest.mark.parametrize("results", [[result("2", "b"), result("1", "a")], [result("x", "a"), result("2", "b")]])
def test_every_call_is_shown_with_its_result(messages_of, results):
    calls = [chat_call("1", "f", a=1), chat_call("2", "g")]
    turn = [ASK, {"role": "assistant", "reasoning": "Hmm.", "content": "Wait.", "tool_calls": calls}, *results]
    exchange = [
        ("assistant to=functions.f<|channel|>commentary json", '{"a": 1}'),
        ("functions.f to=assistant<|channel|>commentary", '"a"'),
        ("assistant to=functions.g<|channel|>commentary json", "{}"),
        ("functions.g to=assistant<|channel|>commentary", '"b"'),
    ]
    thought = [("assistant<|channel|>analysis", "Hmm."), ("assistant<|channel|>commentary", "Wait.")]
    assert messages_of(turn)[2:] == thought + exchange
    answered = messages_of([*turn, {"role": "assistant", "reasoning": "So.", "content": "Done."}, ASK])
    assert answered[2:] == [*exchange, ("assistant<|channel|>final", "Done."), ("user", "Hi")]


def test_later_instructions_are_kept(messages_of):
    messages = [{"role": "system", "content": "One."}, ASK, {"role": "developer", "content": "Two."}, ASK]
    assert messages_of(messages)[1] == ("developer", "# Instructions\n\nOne.\n\nTwo.\n\n")


def test_an_earlier_reply_may_quote_a_header(messages_of):
    quote = "Write <|channel|>analysis<|message|> or <|channel|>final<|message|>."
    shown = messages_of([ASK, {"role": "assistant", "reasoning": quote, "content": quote}, ASK])
    assert shown[2] == ("assistant<|channel|>final", quote.replace("<|message|>", " <|message|>"))


def test_a_tool_needs_no_description_and_may_have_any_default(messages_of):
    parameters = {"type": "object", "properties": {"n": {"type": "integer", "enum": [1, 2], "default": 2}}}
    tools = [{"type": "function", "function": f} for f in ({"name": "f", "parameters": parameters}, {"name": "g"})]
    shown = messages_of([ASK], tools=tools)[1][1]
    assert "n?: number, // default: 2" in shown and "type g = () => any;" in shown


@pytest.mark.parametrize(("effort", "shown"), [("none", "low"), ("medium", "medium"), ("max", "high")])
def test_an_effort_becomes_the_nearest_that_the_model_knows(messages_of, effort, shown):
    assert f"Reasoning: {shown}\n" in messages_of([ASK], kwargs={"reasoning_effort": effort})[0][1]
