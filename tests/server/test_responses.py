import itertools
import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from support.conversations import (
    HELLO,
    UNSATISFIABLE,
    WEATHER,
    Place,
    call_text,
    chat_call,
    chat_reply,
    read_events,
    saying,
)

EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
GREEDY = {"max_output_tokens": 24, "temperature": 0, "ignore_eos": True}
TOOL = {"type": "function", **WEATHER}


def respond(server, **fields):
    reply = server.post("/v1/responses", {"input": "Hello"} | fields)
    assert reply.status_code == 200, reply.text
    return Response.model_validate(reply.json())


def stream(server, **fields):
    events = read_events(server.post("/v1/responses", {"input": "Hello", "stream": True} | fields))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return [EVENT.validate_python(event) for event in events]


def outline(events):
    return [name.removeprefix("response.") for name, _ in itertools.groupby(event.type for event in events)]


def without_ids(response):
    return [item.model_dump(exclude={"id", "call_id"}) for item in response.output]


def respond_both_ways(server, **fields):
    """The whole response, once its stream has been seen to say the same."""
    whole, events = respond(server, **fields), stream(server, **fields)
    final = events[-1].response
    assert (final.status, without_ids(final)) == (whole.status, without_ids(whole))
    assert [event.item for event in events if event.type == "response.output_item.done"] == final.output
    for index, item in enumerate(final.output):
        deltas = [event for event in events if event.type.endswith(".delta") and event.item_id == item.id]
        text = item.content[0].text if hasattr(item, "content") else getattr(item, "arguments", None) or item.input
        assert "".join(event.delta for event in deltas) == text
        assert all(event.output_index == index for event in deltas)
    return whole


def test_a_response_repeats_its_request(plain):
    given = {"instructions": "Be brief.", "metadata": {"run": "7"}, "temperature": 0.7, "max_output_tokens": 50}
    response = respond(plain, store=True, **given, **saying("Grüß\u2028!"))
    assert response.model_dump(include=set(given)) == given
    assert (response.id[:5], response.model, response.status) == ("resp_", plain.model, "completed")
    assert (response.output_text, response.top_p, response.store) == ("Grüß\u2028!", 1, True)
    assert response.usage.output_tokens == len(response.output_text.encode()) + 1
    assert response.usage.total_tokens == response.usage.input_tokens + response.usage.output_tokens


CONVERSATIONS = {
    "string": ({"instructions": "Be brief."}, [{"role": "system", "content": "Be brief."}, HELLO], {}),
    "items": (
        {
            "input": [
                {"role": "developer", "content": "Be brief."},
                {"type": "message", "role": "user", "content": [{"type": "input_text", "text": t} for t in "ab"]},
                {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
                {"role": "assistant", "content": [{"type": "output_text", "text": "One moment."}]},
                {"type": "function_call", "call_id": "1", "name": "weather", "arguments": '{"city": "Oslo"}'},
                {"type": "custom_tool_call", "call_id": "2", "namespace": "sh", "name": "run", "input": 'ls "a"'},
                {"type": "function_call_output", "call_id": "1", "output": "Rain"},
                {"type": "custom_tool_call_output", "call_id": "2", "output": [{"type": "input_text", "text": "b"}]},
            ],
            "tools": [TOOL],
            "tool_choice": "none",
        },
        [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": "a\nb"},
            {
                "role": "assistant",
                "reasoning": "Hm.",
                "content": "One moment.",
                "tool_calls": [chat_call("1", "weather", city="Oslo"), chat_call("2", "sh__run", input='ls "a"')],
            },
            {"role": "tool", "tool_call_id": "1", "content": "Rain"},
            {"role": "tool", "tool_call_id": "2", "content": "b"},
        ],
        {"tools": [{"type": "function", "function": WEATHER}], "tool_choice": "none"},
    ),
    "unfinished": (
        {"input": [HELLO, {"role": "assistant", "content": "Well", "status": "incomplete"}]},
        [HELLO, {"role": "assistant", "content": "Well"}],
        {"continue_final_message": True},
    ),
    "effort": (
        {"reasoning": {"effort": "low", "summary": "auto"}, "text": {"verbosity": "high"}},
        [HELLO],
        {"reasoning_effort": "low", "chat_template_kwargs": {"verbosity": "high"}},
    ),
    "sampling": ({"temperature": 2, "seed": 5, "top_k": 9}, [HELLO], {"temperature": 2, "seed": 5, "top_k": 9}),
    "truncated": (
        {"input": "ab" * 600, "truncation": "auto"},
        [{"role": "user", "content": "ab" * 600}],
        {"truncate_prompt_tokens": -1},
    ),
}


@pytest.mark.parametrize("case", CONVERSATIONS)
def test_the_text_is_that_of_a_chat_completion(plain, case):
    fields, messages, chat_fields = CONVERSATIONS[case]
    response = respond_both_ways(plain, **GREEDY | fields)
    assert (response.output_text, response.usage.input_tokens) == chat_reply(plain, messages, **chat_fields)
    assert (response.status, response.output[0].status) == ("incomplete", "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"


def test_the_events_of_a_message(plain):
    events = stream(plain, **saying("Hi there"))
    assert outline(events) == [
        *["created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"],
        *["output_text.done", "content_part.done", "output_item.done", "completed"],
    ]
    assert (events[0].response.status, events[0].response.output, events[2].item.content) == ("in_progress", [], [])


def test_logprobs_are_those_of_a_chat_completion(plain):
    chat = {"messages": [HELLO], "max_tokens": 24, "logprobs": True, "top_logprobs": 2} | GREEDY
    expected = plain.post("/v1/chat/completions", chat).json()["choices"][0]["logprobs"]["content"]
    fields = {"include": ["message.output_text.logprobs"], "top_logprobs": 2} | GREEDY
    assert without_ids(respond_both_ways(plain, **fields))[0]["content"][0]["logprobs"] == expected
    deltas = [event for event in stream(plain, **fields) if event.type == "response.output_text.delta"]
    assert [entry.logprob for event in deltas for entry in event.logprobs] == [entry["logprob"] for entry in expected]


def test_cached_tokens_are_counted(plain):
    first, second = (respond(plain, input="x" * 200, cache_salt="responses", **GREEDY).usage for _ in range(2))
    assert first.input_tokens_details.cached_tokens == 0 < second.input_tokens_details.cached_tokens


def test_the_client_parses_structured_output(plain):
    request = {"model": plain.model, "input": "Where?", "text_format": Place, "temperature": 0}
    place = plain.client.responses.parse(**request).output_parsed
    with plain.client.responses.stream(**request) as events:
        assert isinstance(place, Place) and events.get_final_response().output_parsed == place
    assert respond(plain, text={"format": {"type": "json_object"}}, **GREEDY).output_text.startswith("{")


def test_a_failure_within_a_stream(plain):
    text = {"format": {"type": "json_schema", "name": "pair", "schema": UNSATISFIABLE}}
    *_, error, failed = stream(plain, text=text)
    assert (error.type, error.param, failed.type) == ("error", "text", "response.failed")
    assert (failed.response.status, failed.response.error.message) == ("failed", error.message)
    with pytest.raises(openai.APIError, match=r"text\.format"):
        list(plain.client.responses.create(model=plain.model, input="Hello", text=text, stream=True))


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": "x" * 2000}, "input"),
        ({"input": [HELLO, 3]}, "input[1]"),
        ({"input": [{"role": "robot", "content": "x"}]}, "input[0].role"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0].content[0]"),
        ({"input": [{"type": "function_call", "call_id": "1", "name": "f", "arguments": 1}]}, "input[0].arguments"),
        ({"background": True}, "background"),
        ({"background": True, "stream": False, "store": False}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"tools": [TOOL | {"type": "fucntion"}]}, "tools[0].type"),
        ({"tools": [TOOL, {"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
        ({"tools": [{"type": "custom", "name": "f", "format": {"type": "grammar"}}]}, "tools[0].format.syntax"),
        ({"tools": [TOOL], "tool_choice": {"type": "function", "name": "other"}}, "tool_choice"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"max_output_tokens": -(2**40)}, "max_output_tokens"),
        ({"max_output_tokens": 5, "max_tokens": 6}, "max_tokens"),
        ({"text": {"format": {"type": "json_schema", "schema": {"type": "nothing"}}}}, "text.format"),
        ({"top_logprobs": 1000}, "top_logprobs"),
        ({"temperature": -1}, "temperature"),
        ({"n": 2}, "n"),
    ],
)
def test_a_refusal_names_the_field(plain, fields, named):
    reply = plain.post("/v1/responses", {"input": "Hello", "stream": True} | fields)
    assert reply.status_code == 400
    error = reply.json()["error"]
    assert named in error["message"] and named.startswith(error["param"])


def test_reasoning_text_and_calls_are_items(agent):
    calls = call_text("weather", city="Oslo") + "\n" + call_text("weather", city="Zürich")
    fields = {"tools": [TOOL], **saying(f"<think>Two cities.</think>Let me look.{calls}")}
    response = respond_both_ways(agent, **fields)
    reasoning, message, *called = response.output
    assert (reasoning.content[0].text, message.content[0].text) == ("Two cities.", "Let me look.")
    assert [(call.name, json.loads(call.arguments)["city"]) for call in called] == [
        ("weather", "Oslo"),
        ("weather", "Zürich"),
    ]
    assert called[0].call_id != called[1].call_id
    chat = agent.post("/v1/chat/completions", fields | {"messages": [HELLO], "tools": None}).json()["usage"]
    counted = response.usage.output_tokens_details.reasoning_tokens
    assert counted == chat["completion_tokens_details"]["reasoning_tokens"] > 0
    hidden = respond(agent, include_reasoning=False, top_logprobs=1, **fields).output[0]
    assert (hidden.type, hidden.content[0].logprobs) == ("message", [])


def test_the_client_feeds_its_output_back(agent):
    script = saying("<think>Hm.</think>" + call_text("weather", city="Oslo"))
    with agent.client.responses.stream(model=agent.model, input=[HELLO], tools=[TOOL], extra_body=script) as events:
        output = events.get_final_response().output
    call_id = output[-1].call_id
    items = [HELLO, *output, {"type": "function_call_output", "call_id": call_id, "output": "Rain"}]
    response = agent.client.responses.create(model=agent.model, input=items, extra_body=GREEDY)
    messages = [
        HELLO,
        {"role": "assistant", "reasoning": "Hm.", "tool_calls": [chat_call(call_id, "weather", city="Oslo")]},
        {"role": "tool", "tool_call_id": call_id, "content": "Rain"},
    ]
    assert (response.output_text, response.usage.input_tokens) == chat_reply(agent, messages)


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "weather"},
        {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "weather"}]},
    ],
)
def test_a_chosen_tool_is_called(agent, choice):
    tools = [
        {"type": "function", "name": "other"},
        {"type": "namespace", "name": "sky", "description": "", "tools": [TOOL]},
    ]
    fields = {"tools": tools, "tool_choice": choice, "parallel_tool_calls": False, "temperature": 0}
    (call,) = respond_both_ways(agent, **fields).output
    assert (call.type, call.namespace, call.name) == ("function_call", "sky", "weather")
    Place.model_validate_json(call.arguments)


def test_a_custom_tool_takes_text(agent):
    script = saying(call_text("shell", input='echo "hi"\n'))
    (call,) = respond_both_ways(agent, tools=[{"type": "custom", "name": "shell"}], **script).output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "shell", 'echo "hi"\n')
