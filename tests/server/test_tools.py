import json
import re
import shutil

import jsonschema
import openai
import pydantic
import pytest
from support.conversations import HELLO, chat_call, saying
from support.server import DATA, Server

QUESTION = [{"role": "user", "content": "What is the weather in Paris?"}]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "pattern": "^[A-Z][a-z]{1,5}$"}},
    "required": ["city"],
}
CALLS = [("weather", {"city": "Paris"}), ("clock", {})]
HERMES = "".join(f"\n<tool_call>\n{json.dumps({'name': n, 'arguments': a})}\n</tool_call>" for n, a in CALLS)


def tool(name, parameters=None):
    return {"type": "function", "function": {"name": name} | ({"parameters": parameters} if parameters else {})}


TOOLS = [tool("weather", CITY), tool("clock")]


def auto(model, parser, *flags):
    return Server(model, "--enable-auto-tool-choice", "--tool-call-parser", parser, *flags)


@pytest.fixture(scope="module")
def plain(tiny):
    with Server(tiny) as running:
        yield running


@pytest.fixture(scope="module")
def hermes(tiny):
    with auto(tiny, "hermes", "--chat-template", "{% for t in tools or [] %}{{ t.function.name }};{% endfor %}>") as up:
        yield up


def request(server, says=None, extra=None, **fields):
    extra = (extra or {}) | ({"guided_choice": [says]} if says else {})
    return {"model": server.model, "messages": QUESTION, "tools": TOOLS, "seed": 0, "extra_body": extra} | fields


def whole(server, *says, **fields):
    return server.client.chat.completions.create(**request(server, *says, **fields)).choices


def streamed(server, *says, **fields):
    """As the client's own accumulator joins the chunks."""
    with server.client.chat.completions.stream(**request(server, *says, **fields)) as stream:
        return stream.until_done().current_completion_snapshot.choices


both_ways = pytest.mark.parametrize("ask", [whole, streamed])


def calls_of(choice):
    return [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or []]


@both_ways
def test_parallel_calls(hermes, ask):
    choices = ask(hermes, "Let me see." + HERMES, n=2)
    for choice in choices:
        assert (choice.message.content, calls_of(choice), choice.finish_reason) == ("Let me see.", CALLS, "tool_calls")
    ids = {call.id for choice in choices for call in choice.message.tool_calls}
    assert len(ids) == 4 and all(id.startswith("chatcmpl-tool-") for id in ids)
    assert calls_of(ask(hermes, HERMES, parallel_tool_calls=False)[0]) == CALLS[:1]


@both_ways
def test_replies_without_calls(hermes, ask):
    for text, fields in [("It is <sunny>.", {}), (HERMES, {"tool_choice": "none"}), (HERMES, {"tools": openai.omit})]:
        (choice,) = ask(hermes, text, **fields)
        assert (choice.message.content, choice.message.tool_calls, choice.finish_reason) == (text, None, "stop")


def test_a_call_alone_has_null_content_unless_it_is_cut_off(hermes):
    assert whole(hermes, HERMES)[0].message.content is None
    (choice,) = whole(hermes, HERMES, max_tokens=55)
    assert (choice.message.content, choice.message.tool_calls, choice.finish_reason) == (HERMES[:55], None, "length")


def test_held_text_keeps_its_tokens(hermes):
    fields = {"logprobs": True, "extra": {"return_token_ids": True, "return_drafted": True}}
    (choice,) = whole(hermes, HERMES, **fields)
    chunks = hermes.client.chat.completions.create(stream=True, **request(hermes, HERMES, **fields))
    _, *pieces = [chunk.choices[0] for chunk in chunks]
    assert [token for piece in pieces for token in piece.token_ids] == choice.token_ids
    assert [entry for piece in pieces for entry in piece.logprobs.content] == choice.logprobs.content
    assert sum(len(piece.drafted) for piece in pieces) == len(choice.token_ids)
    assert [piece.finish_reason for piece in pieces if piece.finish_reason] == ["tool_calls"]


@both_ways
@pytest.mark.parametrize("named", TOOLS)
def test_a_named_tool_is_called_without_a_parser(plain, ask, named):
    for choice in ask(plain, tool_choice=tool(named["function"]["name"]), n=3, response_format={"type": "json_object"}):
        ((name, arguments),) = calls_of(choice)
        assert (name, choice.message.content, choice.finish_reason) == (named["function"]["name"], "", "stop")
        jsonschema.validate(arguments, named["function"].get("parameters", {"const": {}}))


@both_ways
def test_required_calls_follow_each_tools_own_definitions(hermes, ask):
    def schema(*values):
        properties = {"default": {"$ref": "#/$defs/a~1b%25"}, "next": {"$ref": "#"}, "again": {"$ref": "#value"}}
        definitions = {"a/b%": {"$anchor": "value", "enum": list(values)}}
        return {"type": "object", "properties": properties, "required": ["default", "again"], "$defs": definitions}

    schemas = {"first": schema(1, {"$ref": "#"}), "second": schema("x", "y")}
    tools = [tool(*entry) for entry in schemas.items()]
    choices = ask(hermes, tools=tools, tool_choice="required", n=8, max_tokens=500)
    calls = [call for choice in choices if choice.finish_reason == "tool_calls" for call in calls_of(choice)]
    assert {name for name, _ in calls} == set(schemas)
    assert all(choice.message.tool_calls and choice.finish_reason != "stop" for choice in choices)
    for name, arguments in calls:
        jsonschema.validate(arguments, schemas[name])


def test_one_required_call(plain):
    choices = whole(plain, tool_choice="required", parallel_tool_calls=False, n=8)
    assert [(len(calls_of(choice)), choice.finish_reason) for choice in choices] == [(1, "tool_calls")] * 8


def test_allowed_tools(hermes):
    def allowing(mode):
        return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [tool("clock")]}}

    choices = whole(hermes, tool_choice=allowing("required"), parallel_tool_calls=False, n=4)
    assert [calls_of(choice) for choice in choices] == [CALLS[1:]] * 4
    fields = request(hermes, HERMES, {"return_prompt_text": True}, tool_choice=allowing("auto"))
    reply = hermes.client.chat.completions.create(**fields)
    assert (reply.prompt_text, calls_of(reply.choices[0])) == ("clock;>", CALLS[1:])
    assert "weather" in reply.choices[0].message.content


def test_a_real_model_fills_a_pydantic_tool(server):
    class Weather(pydantic.BaseModel):
        city: str = pydantic.Field(max_length=20)

    fields = {"tools": [openai.pydantic_function_tool(Weather)], "tool_choice": tool("Weather"), "temperature": 0}
    reply = server.client.chat.completions.parse(**request(server, **fields))
    assert reply.choices[0].message.tool_calls[0].function.parsed_arguments == Weather(city="Paris")


@pytest.fixture(scope="module")
def tiny_mistral(tiny, tmp_path_factory):
    """Its tokenizer has the mark of calls as a special token."""
    folder = shutil.copytree(tiny, tmp_path_factory.mktemp("mistral"), dirs_exist_ok=True)
    path = folder / "tokenizer.json"
    path.write_text(path.read_text().replace("<|tool|>", "[TOOL_CALLS]"))
    return folder


@both_ways
def test_special_marks_are_read_and_other_special_tokens_stay_hidden(tiny_mistral, ask):
    text = 'A<|pad|>B[TOOL_CALLS]weather{"city": "Paris"}'
    with auto(tiny_mistral, "mistral") as server:
        pad, mark = 258, 259
        fields = {"logit_bias": {pad: 100, mark: 100}, "extra": {"include_stop_str_in_output": True}}
        (choice,) = ask(server, text, **fields)
        assert (choice.message.content, calls_of(choice)) == ("AB", CALLS[:1])
        fields["extra"]["skip_special_tokens"] = False
        assert ask(server, text, **fields)[0].message.content == "A<|pad|>B<|end|>"


def test_a_round_trip_through_mistrals_template(tiny_mistral):
    template = DATA / "chat_templates/mistralai-Mistral-Nemo-Instruct-2407.jinja"
    if not template.exists():
        pytest.skip("the sample templates are absent")
    with auto(tiny_mistral, "mistral", "--chat-template", template) as server:
        message = whole(server, '[TOOL_CALLS]weather{"city": "Paris"}[TOOL_CALLS]clock{}', logit_bias={259: 100})[
            0
        ].message
        first, second = message.tool_calls
        assert re.fullmatch("[a-zA-Z0-9]{9}", first.id)
        second.id = "call_from_another_server"
        results = [{"role": "tool", "tool_call_id": call.id, "content": "21"} for call in message.tool_calls]
        fields = request(server, "Mild.", {"return_prompt_text": True}, messages=[*QUESTION, message, *results])
        reply = server.client.chat.completions.create(**fields)
    assert reply.choices[0].message.content == "Mild."
    shown, _ = json.JSONDecoder().raw_decode(reply.prompt_text.partition("[TOOL_CALLS]")[2])
    assert [(call["name"], call["arguments"]) for call in shown] == CALLS and shown[0]["id"] == first.id
    assert [call["id"] for call in shown] == re.findall('"call_id": "(.*?)"', reply.prompt_text)


def test_parsed_replies_are_counted(hermes):
    def counts():
        lines = hermes.http.get("/metrics").text.splitlines()
        return {line.rpartition(" ")[0]: float(line.split()[-1]) for line in lines if line.startswith("vllm:tool_call")}

    before = counts()
    whole(hermes, '<tool_call>{"name": "weather", "arguments": {}}</tool_call>')
    [changed] = [series for series, count in counts().items() if count != before[series]]
    assert all(label in changed for label in ('"non_streaming"', '"tool_call"', '"chat_completions"'))


@pytest.mark.parametrize(
    "parser",
    ["deepseek_v3", "deepseek_v31", "hermes", "llama3_json", "mistral", "phi4_mini_json", "pythonic", "qwen3_coder"],
)
def test_a_preamble_and_its_history_have_calls_as_the_parser_reads_them(tiny, parser):
    arguments = [{"text": "a \"b'\nü", "more": [1.5, None, {"on": True}]}, {}]
    calls = [chat_call(str(number), "note", **values) for number, values in enumerate(arguments)]
    schema = {"properties": {"text": {"type": "string"}, "more": {"type": "array"}}}
    tools = [{"type": "function", "function": {"name": "note", "parameters": schema}}]
    template = "{% for m in messages %}{{ m.content }}¦{% endfor %}"
    with Server(tiny, "--chat-template", template, "--tool-call-parser", parser, "--max-model-len", 1024) as server:

        def ask(messages, **fields):
            body = {"messages": messages, "tools": tools, "return_prompt_text": True} | fields
            return server.post("/v1/chat/completions", body).raise_for_status().json()

        def read(text):
            message = ask([HELLO], **saying(text))["choices"][0]["message"]
            functions = [call["function"] for call in message["tool_calls"]]
            return message["content"], [(f["name"], json.loads(f["arguments"])) for f in functions]

        prompt = ask([HELLO, {"role": "assistant", "tool_calls": calls}, HELLO], max_tokens=1)["prompt_text"]
        preamble, _, history, *_ = prompt.split("¦")
        assert read(preamble.split("\n\n")[-2]) == (None, [("tool_name", {"argument_name": "value"})])
        assert read(history) == (None, [("note", values) for values in arguments])
