"""Finding a model's template and giving it a conversation."""

import copy
import json

import pytest
from support.server import DATA
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

REAL_TEMPLATES = sorted((DATA / "chat_templates").glob("*.jinja"))


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, arguments, id="call00001"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, description, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = [
    tool(
        "weather",
        'The "current" weather <anywhere> & 今',
        city={"type": "string", "description": "A city's name"},
        unit={"type": "string", "description": "Scale", "enum": ["°C", "°F"], "default": "°C"},
    ),
    tool(
        "search",
        "Finds pages.\nSlow.",
        terms={"type": "array", "description": "Words", "items": {"type": "string"}},
        limit={"type": "number", "description": "At most", "minimum": 0.5, "maximum": 1e16},
        options={"type": "object", "description": "More", "properties": {"safe": {"type": "boolean"}}},
    ),
]
ASK = say("user", "Weather in Zürich?")
WEATHER = call("weather", {"city": "Zürich", "unit": "°C"})
SEARCH = call("search", {"terms": ["a", "b'c"], "limit": 2.0, "options": {"safe": True, "x": None}}, "call00002")
RESULT = say("tool", '{"degrees": 21}', tool_call_id="call00001", name="weather")
CONVERSATIONS = [
    [ASK],
    [say("system", " Be brief.\n"), say("user", "\u3000Hi 😀 {{ x }}\n\n")],
    [say("system", "Be brief. /no_think"), ASK, say("assistant", "Sunny. "), say("user", "")],
    [ASK, say("assistant", "<think>\nHmm.\n</think>\n\nSunny."), say("user", "Sure?")],
    [
        ASK,
        say("assistant", "Sunny.", reasoning_content="Hmm."),
        ASK,
        say("assistant", "It is ", reasoning_content="So."),
    ],
    [ASK, ASK],
    [ASK, say("assistant", "", tool_calls=[WEATHER]), RESULT],
    [ASK, say("assistant", "Wait.", tool_calls=[WEATHER, SEARCH]), RESULT, RESULT, say("assistant", "21."), ASK],
]
OPTIONS = [
    {},
    {"add_generation_prompt": False},
    {"add_generation_prompt": False, "continue_final_message": True},
    {"tools": TOOLS[:1]},
    {"tools": TOOLS},
    {"tools": TOOLS, "kwargs": {"enable_thinking": False, "reasoning_effort": "low", "builtin_tools": ["browser"]}},
    {"documents": [{"title": "Sky", "text": "It is blue.", "doc_id": 1}], "kwargs": {"enable_thinking": True}},
]


def write_folder(folder, files):
    Tokenizer(models.BPE()).save(str(folder / "tokenizer.json"))
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(contents if isinstance(contents, str) else json.dumps(contents), encoding="utf-8")
    return folder


def as_sent(messages):
    """The OpenAI API carries a call's arguments as JSON text, and null for no content."""
    messages = copy.deepcopy(messages)
    for message in messages:
        for entry in message.get("tool_calls", []):
            entry["function"]["arguments"] = json.dumps(entry["function"]["arguments"])
            message["content"] = message["content"] or None
    return messages


def apply(tokenizer, messages, kwargs=None, add_generation_prompt=True, **options):
    """Transformers' prompt, or None where it fails."""
    try:
        return tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=add_generation_prompt, **options, **(kwargs or {})
        )
    except Exception:
        return None


def shows_everything(prompt, messages, tools):
    calls = [entry for message in messages for entry in message.get("tool_calls", [])]
    words = ["Scale"] * bool(tools) + ["brief"] * (messages[0]["role"] == "system")
    words += ["degrees"] * (RESULT in messages) + ["2.0"] * (SEARCH in calls)
    return all(word in prompt for word in words) and prompt.count("rich") >= messages.count(ASK) + (WEATHER in calls)


@pytest.mark.parametrize("path", REAL_TEMPLATES, ids=lambda path: path.stem)
def test_real_template(render, tmp_path, path):
    config = {"bos_token": "<s>", "eos_token": "</s>"}
    folder = write_folder(tmp_path, {"tokenizer_config.json": config, "chat_template.jinja": path.read_text("utf-8")})
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    rendered = 0
    for messages in CONVERSATIONS:
        for options in OPTIONS:
            expected = apply(tokenizer, messages, **options)
            if expected is None or not shows_everything(expected, messages, options.get("tools", [])):
                continue  # See test_repairs.py.
            if "Kimi" in path.stem:  # It gets ids of its own form.
                expected = expected.replace("call00001", "functions.weather:0", 1)
            reply = render(folder=folder, messages=as_sent(messages), **options)
            assert reply.get("prompt") == expected, (messages, options, reply)
            rendered += 1
    assert rendered >= 5


@pytest.mark.parametrize("path", REAL_TEMPLATES, ids=lambda path: path.stem)
def test_real_template_takes_parts_and_long_conversations(render, tmp_path, path):
    options = {"replacement": path, "tools": TOOLS[:1], "kwargs": {"bos_token": "<s>", "eos_token": "</s>"}}
    messages = [say("system", "Be brief.")] + [ASK, say("assistant", "Sunny. " * 300)] * 500 + [ASK]
    in_parts = [say(message["role"], [{"type": "text", "text": message["content"]}]) for message in messages]
    assert render(messages=in_parts, **options)["prompt"] == render(messages=messages, **options)["prompt"]


NAMED = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]
TOKENS = "{{ bos_token }} {{ eos_token }} {{ pad_token is defined }} {{ image_token }}"


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": {"chat_template": "config"}},
        {"tokenizer_config.json": {"chat_template": NAMED}},
        {"tokenizer_config.json": {"chat_template": NAMED}, "chat_template.jinja": "file\n"},
        {"chat_template.jinja": "file", "additional_chat_templates/tool_use.jinja": "extra"},
        {
            "chat_template.jinja": TOKENS,
            "tokenizer_config.json": {
                "bos_token": {"__type": "AddedToken", "content": "<s>"},
                "eos_token": "</s>",
                "pad_token": None,
                "extra_special_tokens": {"image_token": "<image>"},
            },
        },
        {
            "chat_template.jinja": TOKENS,
            "tokenizer_config.json": {"bos_token": "<s>", "eos_token": "</s>"},
            "special_tokens_map.json": {"eos_token": {"content": "<old>"}},
        },
        {
            "chat_template.jinja": TOKENS,
            "tokenizer_config.json": {"eos_token": "</s>", "added_tokens_decoder": {}},
            "special_tokens_map.json": {"eos_token": "<old>"},
        },
    ],
)
@pytest.mark.parametrize("tools", [None, TOOLS], ids=["no tools", "tools"])
def test_reads_a_folder_as_transformers_does(render, tmp_path, files, tools):
    folder = write_folder(tmp_path, files)
    expected = apply(PreTrainedTokenizerFast.from_pretrained(folder), [ASK], tools=tools)
    assert render(folder=folder, tools=tools) == {"prompt": expected}


def test_falls_back_to_the_processors_template(render, tmp_path):
    folder = write_folder(tmp_path, {"chat_template.json": {"chat_template": "processor"}})
    assert render(folder=folder) == {"prompt": "processor"}


def test_replacements_win(render, tmp_path):
    folder = write_folder(tmp_path, {"tokenizer_config.json": {"chat_template": NAMED}, "mine.jinja": "mine"})
    path = str(folder / "mine.jinja")
    assert render(folder=folder, replacement=path, tools=TOOLS) == {"prompt": "mine"}
    assert render(folder=folder, replacement="{{ 1 }}" * 999) == {"prompt": "1" * 999}
    assert render(folder=folder, replacement=path, chat_template="{{ 2 }}") == {"prompt": "2"}
    assert render(folder=folder, chat_template="tool_use") == {"prompt": "tools"}
    assert render(folder=folder, chat_template=path) == {"prompt": path}, "a request must not read files"


@pytest.mark.parametrize(
    ("files", "options", "field", "message"),
    [
        ({}, {}, "messages", "no chat template; give one with --chat-template"),
        ({"tokenizer_config.json": {"chat_template": NAMED[1:]}}, {}, "messages", "no default chat template"),
        ({"chat_template.jinja": "\n{% if %}"}, {}, "messages", "line 2"),
        ({}, {"replacement": "{% if %}"}, None, "--chat-template is not valid Jinja: line 1"),
        ({}, {"replacement": "absent.jinja"}, None, "check the path"),
        ({}, {"content_format": "xml"}, None, "auto, string or openai"),
        ({"tokenizer_config.json": "{"}, {}, None, "tokenizer_config.json is not valid JSON"),
    ],
)
def test_unusable_templates(render, tmp_path, files, options, field, message):
    reply = render(folder=write_folder(tmp_path, files), **options)
    assert reply["field"] == field
    assert message in reply["error"]


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


STRINGS = ["a", "b\nc", ""]
PARTS = [parts("a"), parts("b", "c"), []]
LOOP = "{% for m in messages %}{% for p in m.content %}{% endfor %}{% endfor %}"


@pytest.mark.parametrize(
    ("source", "content_format", "expected"),
    [
        ("", "auto", STRINGS),
        ("", "openai", PARTS),
        (LOOP, "auto", PARTS),
        (LOOP, "string", STRINGS),
        (
            "{% set rest = messages[1:] %}"
            "{% for m in rest %}{% for p in m['content'] | list %}{% endfor %}{% endfor %}",
            "auto",
            PARTS,
        ),
        (
            "{% macro f(x) %}{% for p in x %}{% endfor %}{% endmacro %}"
            "{% for m in messages %}{{ f(m.content) }}{% endfor %}",
            "auto",
            PARTS,
        ),
        ("{% for m in messages %}{% for c in m.tool_calls %}{% endfor %}{% endfor %}", "auto", STRINGS),
        (
            LOOP.replace("{% for p", "{% set plain = m.get('content') is string %}{% for p"),
            "auto",
            ["a", parts("b", "c"), ""],
        ),
    ],
)
def test_content_format(render, source, content_format, expected):
    messages = [say("user", "a"), say("user", parts("b", "c")), say("assistant", None)]
    source += "{{ messages | map(attribute='content') | list | tojson }}"
    reply = render(chat_template=source, messages=messages, content_format=content_format)
    assert json.loads(reply["prompt"]) == expected


@pytest.mark.parametrize(
    ("sent", "seen"),
    [
        ([say("assistant", "a", tool_calls=[], name=None)], [say("assistant", "a")]),
        ([{"role": "assistant", "tool_calls": [call("f", "")]}], [say("assistant", "", tool_calls=[call("f", {})])]),
        ([say("assistant", [{"type": "refusal", "refusal": "No."}, "Sorry."])], [say("assistant", "No.\nSorry.")]),
        (
            [say("assistant", "", reasoning="r")],
            [say("assistant", "", reasoning="r", reasoning_content="r", thinking="r")],
        ),
        ([say("system", "a"), ASK, say("developer", "b")], [say("system", "a\n\nb"), ASK]),
        ([ASK, say("assistant", "a"), say("developer", "b")], [ASK, say("assistant", "a"), say("system", "b")]),
    ],
)
def test_messages_are_reshaped(render, sent, seen):
    assert json.loads(render(chat_template="{{ messages | tojson }}", messages=sent)["prompt"]) == seen


def test_a_template_that_knows_the_developer_role_gets_it(render):
    reply = render(chat_template="{{ messages[0].role == 'developer' }}", messages=[say("developer", "a")])
    assert reply == {"prompt": "True"}


def test_continues_the_last_part(render):
    source = LOOP.replace("{% endfor %}", "{{ p.text if p }};{% endfor %}")
    options = {"continue_final_message": True, "add_generation_prompt": False}
    assert render(chat_template=source, messages=[say("assistant", parts("a", "b "))], **options) == {"prompt": "a;b "}


@pytest.mark.parametrize(
    ("sent", "field", "message"),
    [
        ({"messages": []}, "messages", "at least one"),
        ({"messages": "Hi"}, "messages", "an array"),
        ({"messages": [ASK, 1]}, "messages[1]", "an object"),
        ({"messages": [{"content": "Hi"}]}, "messages[0].role", "a string"),
        ({"messages": [say("user", 1)]}, "messages[0].content", "a string"),
        ({"messages": [say("user", [{"type": "text"}])]}, "messages[0].content[0].text", "a string"),
        ({"messages": [say("user", ["a", {"type": "image_url"}])]}, "messages[0].content[1]", "text only"),
        ({"messages": [say("user", [{"input_audio": {}}])]}, "messages[0].content[0]", "'input_audio'"),
        ({"messages": [say("assistant", "", tool_calls={})]}, "messages[0].tool_calls", "an array"),
        ({"messages": [say("assistant", "", tool_calls=[{}])]}, "messages[0].tool_calls[0].function", "an object"),
        (
            {"messages": [say("assistant", "", tool_calls=[call("f", 1)])]},
            "messages[0].tool_calls[0].function.arguments",
            "a string of JSON",
        ),
        ({"tools": {}}, "tools", "an array"),
        ({"documents": ["a"]}, "documents[0]", "an object"),
        ({"kwargs": []}, "chat_template_kwargs", "an object"),
        ({"kwargs": {"messages": []}}, "chat_template_kwargs", "cannot set 'messages'"),
        ({"continue_final_message": True}, "continue_final_message", "add_generation_prompt"),
        ({"continue_final_message": True, "add_generation_prompt": False}, "continue_final_message", "drops or alters"),
    ],
)
def test_malformed_requests_name_the_field(render, sent, field, message):
    reply = render(replacement="{{ 1 }}", **sent)
    assert reply["field"] == field
    assert field in reply["error"]
    assert message in reply["error"]
