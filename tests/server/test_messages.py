import itertools

import anthropic
import pydantic
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from support.conversations import (
    CITY,
    HELLO,
    TEMPLATE,
    UNSATISFIABLE,
    WEATHER,
    Place,
    call_text,
    chat_call,
    chat_reply,
    read_events,
    saying,
)
from support.server import Server

EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)
GREEDY = {"max_tokens": 24, "temperature": 0, "ignore_eos": True}
TOOL = {"name": "weather", "description": WEATHER["description"], "input_schema": CITY}
REQUEST = {"messages": [HELLO], "max_tokens": 300}


def client_of(server):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, http_client=http)


def text(content, **more):
    return {"type": "text", "text": content} | more


def create(server, **fields):
    reply = server.post("/v1/messages", REQUEST | fields)
    assert reply.status_code == 200, reply.text
    return Message.model_validate(reply.json())


def stream(server, **fields):
    events = read_events(server.post("/v1/messages", REQUEST | fields | {"stream": True}))
    return [EVENT.validate_python(event) for event in events]


def prompt_tokens(message):
    return message.usage.input_tokens + (message.usage.cache_read_input_tokens or 0)


def summary(message):
    kept = {"type", "text", "thinking", "name", "input"}
    blocks = [block.model_dump(include=kept) for block in message.content]
    return blocks, message.stop_reason, message.stop_sequence, prompt_tokens(message), message.usage.output_tokens


def create_both_ways(server, **fields):
    """The whole message, once the client has put the same together from a stream."""
    whole = create(server, **fields)
    with client_of(server).messages.stream(model=server.model, **REQUEST, extra_body=fields) as events:
        assert summary(events.get_final_message()) == summary(whole)
    return whole


def test_a_message(plain):
    message = create_both_ways(plain, metadata={"user_id": "7"}, **saying("Grüß\u2028!"))
    assert (message.id[:4], message.model, message.stop_reason) == ("msg_", plain.model, "end_turn")
    assert [block.text for block in message.content] == ["Grüß\u2028!"]
    assert message.usage.output_tokens == len("Grüß\u2028!".encode()) + 1


LATE_SYSTEM = [HELLO, {"role": "system", "content": "Be kind."}, HELLO]
PLAIN_TEXT = {"type": "text", "media_type": "text/plain", "data": "b"}
CONVERSATIONS = {
    "system": ({"system": "Be brief."}, [{"role": "system", "content": "Be brief."}, HELLO], {}),
    "agent": (
        {
            "system": [
                text("x-anthropic-billing-header: 1"),
                text("a"),
                text("b", cache_control={"type": "ephemeral"}),
            ],
            "messages": [
                HELLO,
                {
                    "role": "assistant",
                    "content": [
                        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
                        text("One moment."),
                        {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}},
                        {"type": "tool_use", "id": "2", "name": "weather", "input": {}},
                    ],
                },
                {
                    "role": "user",
                    "content": [
                        {"type": "tool_result", "tool_use_id": "1", "content": [text("Rain")]},
                        {"type": "tool_result", "tool_use_id": "2", "content": "No city", "is_error": True},
                        text("Go on."),
                    ],
                },
            ],
            "tools": [TOOL],
            "tool_choice": {"type": "none"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        },
        [
            {"role": "system", "content": "a\nb"},
            HELLO,
            {
                "role": "assistant",
                "reasoning": "Hm.",
                "content": "One moment.",
                "tool_calls": [chat_call("1", "weather", city="Oslo"), chat_call("2", "weather")],
            },
            {"role": "tool", "tool_call_id": "1", "content": "Rain"},
            {"role": "tool", "tool_call_id": "2", "content": "Error:\nNo city"},
            {"role": "user", "content": "Go on."},
        ],
        {"tools": [{"type": "function", "function": WEATHER}], "tool_choice": "none"},
    ),
    "documents": (
        {
            "messages": [
                {"role": "user", "content": [{"type": "document", "title": "a", "source": PLAIN_TEXT}, text("c")]},
                {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "read"}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}, {"type": "document"}]},
            ]
        },
        [
            {"role": "user", "content": "a\nb\nc"},
            {"role": "assistant", "tool_calls": [chat_call("1", "read")]},
            {"role": "tool", "tool_call_id": "1"},
            {
                "role": "user",
                "content": "[A part of the type document is left out here, because you cannot read it.]",
            },
        ],
        {},
    ),
    "changed tools": (
        {
            "messages": [
                HELLO,
                {
                    "role": "system",
                    "content": [
                        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "old"}},
                        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": TOOL}},
                    ],
                },
            ],
            "tools": [TOOL | {"name": "old"}],
            "tool_choice": {"type": "none"},
        },
        [HELLO],
        {"tools": [{"type": "function", "function": WEATHER}], "tool_choice": "none"},
    ),
    "prefill": (
        {"messages": [HELLO, {"role": "assistant", "content": [text("Well")]}]},
        [HELLO, {"role": "assistant", "content": "Well"}],
        {"continue_final_message": True},
    ),
    "late system": ({"messages": LATE_SYSTEM}, LATE_SYSTEM, {}),
    "late system, merged": (
        {"system": "Be brief.", "messages": LATE_SYSTEM, "chat_template_kwargs": {"one_system": True}},
        [{"role": "system", "content": "Be brief.\n\nBe kind."}, HELLO, HELLO],
        {},
    ),
    "no thinking": (
        {"thinking": {"type": "disabled"}, "output_config": {"effort": "low"}},
        [HELLO],
        {"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": False}},
    ),
    "sampling": ({"temperature": 2, "seed": 5, "top_k": 9}, [HELLO], {"temperature": 2, "seed": 5, "top_k": 9}),
}


@pytest.mark.parametrize("case", CONVERSATIONS)
def test_the_text_is_that_of_a_chat_completion(plain, case):
    fields, messages, chat_fields = CONVERSATIONS[case]
    message = create_both_ways(plain, **GREEDY | fields)
    assert (message.content[0].text, prompt_tokens(message)) == chat_reply(plain, messages, **chat_fields)
    assert message.stop_reason == "max_tokens"
    counted = client_of(plain).messages.count_tokens(model=plain.model, messages=[HELLO], extra_body=fields)
    assert counted.input_tokens == prompt_tokens(message)


def test_stop_sequences(plain):
    message = create_both_ways(plain, stop_sequences=["three", "two"], **saying("one two three"))
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == ("one ", "stop_sequence", "two")
    empty = create_both_ways(plain, stop_sequences=["one"], **saying("one two"))
    assert [block.text for block in empty.content] == [""]


def test_cached_tokens_are_not_input_tokens(plain):
    first, second = (create(plain, system="x" * 200, cache_salt="messages", **GREEDY).usage for _ in range(2))
    assert first.cache_read_input_tokens == 0 < second.cache_read_input_tokens
    assert second.input_tokens + second.cache_read_input_tokens == first.input_tokens


def test_structured_output(plain):
    parsed = client_of(plain).messages.parse(model=plain.model, output_format=Place, **REQUEST)
    assert isinstance(parsed.parsed_output, Place)
    Place.model_validate_json(create(plain, output_format={"type": "json_schema", "schema": CITY}).content[0].text)


def test_a_late_failure(plain):
    fields = REQUEST | {"output_config": {"format": {"type": "json_schema", "schema": UNSATISFIABLE}}}
    whole = ErrorResponse.model_validate(plain.post("/v1/messages", fields).json())
    assert ErrorResponse.model_validate(read_events(plain.post("/v1/messages", fields | {"stream": True}))[-1]) == whole
    with pytest.raises(anthropic.APIStatusError, match=r"output_config\.format"):
        list(client_of(plain).messages.create(model=plain.model, stream=True, **fields))


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ({"system": "x", "messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [text("x"), {"type": "image"}]}]}, "messages[0].content[1]"),
        ({"system": 3}, "system"),
        ({"stop_sequences": [""]}, "stop_sequences"),
        ({"tools": [TOOL | {"type": "function"}]}, "tools[0].type"),
        ({"tools": [{"name": "f"}]}, "tools[0].input_schema"),
        ({"tools": [TOOL], "tool_choice": {"type": "tool"}}, "tool_choice.name"),
        ({"thinking": {"type": "enabled", "budget_tokens": -1}}, "thinking.budget_tokens"),
        ({"output_format": {"type": "json_schema", "schema": {"type": "nothing"}}}, "output_format"),
        ({"mcp_servers": [{"type": "url"}]}, "mcp_servers"),
        ({"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}, "context_management.edits[0]"),
        ({"top_p": 2}, "top_p"),
        ({"n": 2}, "n "),
    ],
)
def test_a_refusal_names_the_field(plain, fields, named):
    reply = plain.post("/v1/messages", REQUEST | {"stream": True} | fields)
    assert reply.status_code == 400
    error = ErrorResponse.model_validate(reply.json()).error
    assert error.type == "invalid_request_error" and named in error.message


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
def test_other_errors_have_the_same_shape(plain, path):
    missing = plain.post(f"{path}?beta=true", REQUEST | {"model": "other"})
    assert (missing.status_code, ErrorResponse.model_validate(missing.json()).error.type) == (404, "not_found_error")
    broken = plain.http.post(path, content="{", headers={"content-type": "application/json"})
    assert (broken.status_code, ErrorResponse.model_validate(broken.json()).error.type) == (
        400,
        "invalid_request_error",
    )


def test_thinking_text_and_calls_are_blocks(agent):
    calls = call_text("weather", city="Oslo") + "\n" + call_text("weather", city="Zürich")
    fields = {"tools": [TOOL], **saying(f"<think>Two cities.</think>Let me look.{calls}")}
    message = create_both_ways(agent, **fields)
    thinking, said, *used = message.content
    assert (thinking.thinking, said.text, message.stop_reason) == ("Two cities.", "Let me look.", "tool_use")
    assert [(use.name, use.input) for use in used] == [("weather", {"city": "Oslo"}), ("weather", {"city": "Zürich"})]
    assert used[0].id != used[1].id

    names = (
        event.delta.type if event.type == "content_block_delta" else event.type for event in stream(agent, **fields)
    )
    assert [name.removeprefix("content_block_") for name, _ in itertools.groupby(names)] == [
        *["message_start", "start", "thinking_delta", "signature_delta", "stop", "start", "text_delta", "stop"],
        *["start", "input_json_delta", "stop"] * 2,
        *["message_delta", "message_stop"],
    ]


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "weather"}])
def test_a_chosen_tool_is_used_and_answered(agent, choice):
    choice = choice | {"disable_parallel_tool_use": True}
    message = create_both_ways(agent, tools=[TOOL], tool_choice=choice, temperature=0)
    (use,) = message.content
    assert (use.name, message.stop_reason) == ("weather", "tool_use")
    Place.model_validate(use.input)

    result = {"type": "tool_result", "tool_use_id": use.id, "content": "Rain"}
    messages = [HELLO, {"role": "assistant", "content": message.content}, {"role": "user", "content": [result]}]
    answer = client_of(agent).messages.create(model=agent.model, messages=messages, max_tokens=24, extra_body=GREEDY)
    called = {"role": "assistant", "tool_calls": [chat_call(use.id, "weather", **use.input)]}
    expected = chat_reply(agent, [HELLO, called, {"role": "tool", "tool_call_id": use.id, "content": "Rain"}])
    assert (answer.content[0].text, prompt_tokens(answer)) == expected


def test_a_call_that_is_cut_short_is_not_to_be_run(agent):
    script = call_text("weather", city="Oslo")
    for limit in [{"max_tokens": script.index("slo")}, {"stop_sequences": ["slo"]}]:
        assert create(agent, tools=[TOOL], **saying(script), **limit).stop_reason in ("max_tokens", "stop_sequence")


def test_thinking_ends_at_its_budget(agent):
    prefill = [HELLO, {"role": "assistant", "content": "<think>"}]
    letters = list(range(64, 90))
    thinking = {"type": "enabled", "budget_tokens": 5}
    message = create(agent, messages=prefill, thinking=thinking, logit_bias=dict.fromkeys(letters, 50), **GREEDY)
    assert [block.type for block in message.content] == ["thinking", "text"]
    assert len(message.content[0].thinking) == 5


@pytest.mark.parametrize("effort", ["none", "low"])
def test_disabled_thinking_has_the_servers_effort(tiny, effort):
    with Server(tiny, "--chat-template", TEMPLATE, "--anthropic-disabled-thinking-effort", effort) as server:
        fields = {"messages": [HELLO], "thinking": {"type": "disabled"}, "output_config": {"effort": "medium"}}
        reply = server.post("/v1/messages", fields | GREEDY).json()
        seen = reply["content"][0]["text"], reply["usage"]["input_tokens"]
        assert seen == chat_reply(server, [HELLO], reasoning_effort=effort)
