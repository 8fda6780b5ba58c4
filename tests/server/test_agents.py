"""Requests in the shapes that coding agents send: those of Claude Code 2.1 and Codex CLI 0.173, and their kin."""

import json
import re

import anthropic
import openai
import pytest
from support.conversations import HELLO, call_text, read_events, saying
from support.scripted import scripted_model
from support.server import Server

PATCH = '*** Begin Patch\n*** Update File: a.py\n@@\n-x = "a\\b"\n+x = "ä\tb"\n*** End Patch\n'
PATCH_GRAMMAR = r"""start: "*** Begin Patch" LF change+ "*** End Patch" LF?
change: "*** Update File: " /(.+)/ LF (("@@" | ("+" | "-" | " ") /(.*)/) LF)+
%import common.LF
"""
REPLIES = [
    "I will look first.\n" + call_text("read", path="a.py"),
    call_text("tool_search", query="mail"),
    call_text("apply_patch", input=PATCH),
    call_text("mail__send", path="a.py"),
    "Done.",
]
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {"path": {"type": "string", "description": "Where."}},
    "additionalProperties": False,
}
LONG_TEXT = "Work with care, and say what you did. " * 1000
CACHED = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    flags = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--enable-prompt-tokens-details"]
    with Server(scripted_model(tmp_path_factory.mktemp("scripted"), REPLIES), *flags) as server:
        yield server


def text(content, **more):
    return {"type": "text", "text": content} | more


def claude_request(messages, turn=0):
    tools = [{"name": name, "description": "A tool.", "input_schema": SCHEMA} for name in ("read", "write")]
    return {
        "messages": messages,
        "system": [text(f"x-anthropic-billing-header: cc_version=2.1.{turn};"), text(LONG_TEXT, **CACHED)],
        "tools": [tools[0], tools[1] | {"defer_loading": True}, {"type": "web_search_20250305", "name": "web_search"}],
        "metadata": {"user_id": "{}"},
        "max_tokens": 32000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
    }


def test_claude_codes_turns(scripted):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    client = anthropic.Anthropic(base_url=scripted.url, api_key="none", max_retries=0, http_client=http)
    messages = [{"role": "user", "content": [text("<system-reminder>Mind.</system-reminder>"), text("Mend it.")]}]
    messages.append({"role": "system", "content": [text("# Environment", **CACHED)]})
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    used, known = [], 0
    for turn in range(len(REPLIES)):
        with client.beta.messages.stream(model=scripted.model, **claude_request(messages, turn)) as events:
            reply = events.get_final_message()
        assert reply.usage.cache_read_input_tokens >= known - 32, "only the new turn is computed"
        known = reply.usage.input_tokens + reply.usage.cache_read_input_tokens
        last = reply.content[-1]
        used.append(last.name if reply.stop_reason == "tool_use" else last.text)
        result = {"type": "tool_result", "tool_use_id": getattr(last, "id", ""), "content": [text("Fine."), image]}
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
        messages.append({"role": "system", "content": [text(f"Reminder {turn}.")]})
    assert used == ["read", "tool_search", "apply_patch", "mail__send", "Done."]
    assert known + 32000 > 32768


def said(role, *texts):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": one} for one in texts]}


def function(name, **more):
    return {"type": "function", "name": name, "description": "A tool.", "strict": False, "parameters": SCHEMA} | more


def codex_request(items):
    patch = {"type": "grammar", "syntax": "lark", "definition": PATCH_GRAMMAR}
    search = {"type": "object", "properties": {"query": {"type": "string"}}}
    return {
        "input": items,
        "tools": [
            function("read"),
            {"type": "custom", "name": "apply_patch", "description": "Edits files.", "format": patch},
            {"type": "namespace", "name": "agents", "description": "Others.", "tools": [function("spawn")]},
            {"type": "tool_search", "execution": "client", "description": "Finds tools.", "parameters": search},
            {"type": "web_search", "external_web_access": False, "search_content_types": ["text", "image"]},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "1",
        "text": {"verbosity": "low"},
        "extra_body": {"client_metadata": {"session_id": "1"}},
    }


def test_codexs_turns(scripted):
    items = [said("developer", LONG_TEXT), said("developer", "Skills.", "Permissions."), said("user", "<cwd/>")]
    items += [{"type": "reasoning", "summary": [], "encrypted_content": "x"}, {"type": "web_search_call", "id": "1"}]
    items.append(said("user", "Mend it."))
    found = {"type": "namespace", "name": "mail", "description": "Mail.", "tools": [function("send")]}
    calls = []
    for _ in REPLIES:
        events = scripted.client.responses.create(model=scripted.model, stream=True, **codex_request(items))
        output = [event.item.to_dict() for event in events if event.type == "response.output_item.done"]
        calls.append(last := output[-1])
        result = {"type": f"{last['type']}_output", "output": [{"type": "input_image", "image_url": "data:"}]}
        if last["type"] == "tool_search_call":
            result = {"type": "tool_search_output", "execution": "client", "status": "completed", "tools": [found]}
        items += [*output, result | {"call_id": last.get("call_id")}]
    read, search, patch, send, done = calls
    assert (read["type"], read["arguments"]) == ("function_call", '{"path": "a.py"}')
    assert (search["type"], search["execution"], search["arguments"]) == (
        "tool_search_call",
        "client",
        {"query": "mail"},
    )
    assert (patch["type"], patch["input"]) == ("custom_tool_call", PATCH)
    assert (send["namespace"], send["name"], done["content"][0]["text"]) == ("mail", "send", "Done.")


# Each agent shortens its conversation when it gets its own provider's words.
@pytest.mark.parametrize("size", [1100, 100_000])
def test_a_full_context_is_reported_as_agents_expect(plain, size):
    with pytest.raises(openai.BadRequestError) as error:
        plain.client.responses.create(model=plain.model, input="x" * size, stream=True)
    assert (error.value.code, error.value.param) == ("context_length_exceeded", "input")
    reply = plain.post("/v1/messages", {"messages": [{"role": "user", "content": "x" * size}], "max_tokens": 32000})
    assert reply.status_code == 400
    assert re.match(r"prompt is too long: \d+ tokens > 1024 maximum", reply.json()["error"]["message"])


@pytest.mark.parametrize("stream", [False, True])
def test_a_custom_tool_in_a_chat_completion(agent, stream):
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": r'say "[ab]"\n'}}
    tools = [{"type": "custom", "custom": {"name": "sh", "format": grammar}}, {"type": "web_search"}]
    for fields in (saying(call_text("sh", input='say "a"\n')), {"tool_choice": tools[0]}):
        body = {"messages": [HELLO], "tools": tools, "stream": stream, "temperature": 0} | fields
        reply = agent.post("/v1/chat/completions", body).raise_for_status()
        if stream:
            chunks = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]
            call, *more = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", [])]
            call["custom"]["input"] += "".join(piece["custom"]["input"] for piece in more)
        else:
            (call,) = reply.json()["choices"][0]["message"]["tool_calls"]
        assert (call["type"], call["custom"]["name"]) == ("custom", "sh")
        assert re.fullmatch('say "[ab]"\n', call["custom"]["input"])
    history = [HELLO, {"role": "assistant", "tool_calls": [call]}]
    reply = agent.post("/v1/chat/completions", {"messages": history, "max_tokens": 1, "return_prompt_text": True})
    assert json.dumps({"name": "sh", "arguments": {"input": call["custom"]["input"]}}) in reply.json()["prompt_text"]


@pytest.mark.parametrize("thinking", [{"type": "enabled", "budget_tokens": 31999}, {"type": "between_tools"}])
def test_thinking_needs_no_parser(plain, thinking):
    body = {"messages": [HELLO], "max_tokens": 1024, "thinking": thinking, **saying("Hi")}
    assert plain.post("/v1/messages", body).json()["content"] == [{"type": "text", "text": "Hi"}]


def test_a_message_of_no_tokens_fills_the_cache(plain):
    body = {"system": "y" * 200, "messages": [HELLO], "max_tokens": 0, "cache_salt": "warm"}
    first = plain.post("/v1/messages", body).json()
    assert (first["content"], first["stop_reason"], first["usage"]["output_tokens"]) == ([], "max_tokens", 0)
    start, delta, stop = read_events(plain.post("/v1/messages", body | {"stream": True}))
    assert (start["type"], delta["delta"]["stop_reason"], stop["type"]) == (
        "message_start",
        "max_tokens",
        "message_stop",
    )
    assert delta["usage"]["cache_read_input_tokens"] >= 200


def test_a_model_is_got_by_its_name(server):
    (listed,) = server.client.models.list()
    assert "/" in listed.id and server.client.models.retrieve(listed.id).max_model_len == listed.max_model_len
    assert server.http.get(f"/v1/models/{listed.id}").json()["id"] == listed.id
    with pytest.raises(openai.NotFoundError, match="other"):
        server.client.models.retrieve("other")
