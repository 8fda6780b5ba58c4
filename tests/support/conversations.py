"""What the tests of the three chat APIs share."""

import json
from typing import Literal

import pydantic
from support.server import Server

# Shows the model everything that reading a request could get wrong. Like many, it can insist on one system message.
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{{ reasoning_effort }}{{ enable_thinking }}{{ verbosity }}"
    "{% for m in messages %}"
    "{% if one_system and m.role == 'system' and not loop.first %}{{ raise_exception('system is late') }}{% endif %}"
    "<|start|>{{ m.role }}{{ m.tool_call_id }}\n{{ m.reasoning_content }}|{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.id }}{{ call.function | tojson }}{% endfor %}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
HELLO = {"role": "user", "content": "Hello"}
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Zürich"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "description": "Looks up the weather.", "parameters": CITY}
# No grammar enforces this, so the reply fails when it is checked at its end.
UNSATISFIABLE = {"type": "array", "items": {"const": 1}, "maxItems": 1, "not": {"uniqueItems": True}}


class Place(pydantic.BaseModel):
    city: Literal["Oslo", "Zürich"]


def plain_server(model):
    return Server(model, "--chat-template", TEMPLATE, "--enable-prompt-tokens-details")


def agent_server(model):
    """Parses tools and reasoning. A constraint binds the reasoning too, so that `saying` can script all of a reply."""
    parsers = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"]
    scripted = ["--structured-outputs-config", '{"enable_in_reasoning": true}']
    return Server(model, "--chat-template", TEMPLATE, *parsers, *scripted)


def saying(text):
    return {"guided_choice": [text]}


def call_text(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def chat_call(call_id, name, **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def chat_reply(server, messages, **fields):
    """The text of 24 greedy tokens, and the length of the prompt."""
    body = {"messages": messages, "max_tokens": 24, "temperature": 0, "ignore_eos": True} | fields
    reply = server.post("/v1/chat/completions", body).raise_for_status().json()
    return reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]


def read_events(response):
    """The data of a stream's events, each of which must be named after its type."""
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    events = []
    for event in response.text.removesuffix("\n\n").split("\n\n"):
        name, data = event.splitlines()
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events
