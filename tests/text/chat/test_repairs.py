"""Whatever the order of its roles, a conversation reaches the model whole, through any template."""

import itertools
import json
import random

import pytest
from support.conversations import WEATHER, chat_call
from support.server import DATA

TOOLS = [{"type": "function", "function": WEATHER}]
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
SHOW = "[{{ m.role }}:{{ m.content }}]"
SHOW_CALLS = "[{{ m.role }}:{{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}]"


def template(show, refuses="false"):
    refusal = "{% if " + refuses + " %}{{ raise_exception('refused') }}{% endif %}"
    return "{% for m in messages %}" + refusal + show + "{% endfor %}"


WITH_TOOLS = "{{ (tools or []) | map(attribute='function.name') | join }}"
OWN = {
    "plain": template(SHOW),
    "alternating": template(SHOW, "m.role != ['user', 'assistant'][loop.index0 % 2]"),
    "one system": WITH_TOOLS + template(SHOW_CALLS, "m.role == 'system' and not loop.first"),
    "one call": WITH_TOOLS + template(SHOW_CALLS, "m.tool_calls | default([]) | length > 1"),
    "short ids": WITH_TOOLS + template(SHOW_CALLS, "m.role == 'tool' and m.tool_call_id | length != 9"),
    "needs a list": "{% for t in tools %}{{ t.function.name }}{% endfor %}" + template(SHOW_CALLS),
    "first part": template("{% for part in m.content %}{{ part.text if loop.first }}{% endfor %};"),
    "any alternating": template(SHOW, "(m.role == 'user') != (loop.index0 % 2 == 0)"),
    "drops": template("{% if m.role in ['user', 'assistant'] %}" + SHOW + "{% endif %}"),
}
TEMPLATES = OWN | {path.stem: path for path in sorted((DATA / "chat_templates").glob("*.jinja"))}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def random_conversation(generator):
    """With the words that its prompt must have."""
    words, messages = [], []

    def word():
        words.append(f"word{len(words)}x")
        return words[-1]

    for _ in range(generator.randrange(1, 8)):
        role = generator.choice(["system", "developer", "user", "user", "assistant", "calls", "calls", "tool"])
        if role != "calls":
            text = word()
            content = generator.choice([text, [{"type": "text", "text": text}]])
            messages.append(say(role, content, **{"tool_call_id": "stray"} if role == "tool" else {}))
            continue
        if messages and messages[-1]["role"] == "assistant" and messages[-1]["content"]:
            words.pop()  # Templates may leave out what leads up to a call.
        calls = [chat_call(f"call_{len(words)}", "weather", city=word()) for _ in range(generator.randrange(1, 3))]
        if generator.random() < 0.2:
            calls[-1]["function"]["arguments"] = calls[-1]["function"]["arguments"][:-2]
        messages.append(say("assistant", None, tool_calls=calls))
        messages += [say("tool", word(), tool_call_id=call["id"]) for call in calls if generator.random() < 0.8]
    return messages, words


@pytest.mark.parametrize("name", TEMPLATES)
def test_nothing_is_refused_or_dropped(render, name):
    generator = random.Random(0)
    for tools in itertools.islice(itertools.cycle([TOOLS, TOOLS, None]), 120):
        messages, words = random_conversation(generator)
        reply = render(replacement=TEMPLATES[name], messages=messages, tools=tools, kwargs=TOKENS)
        assert "prompt" in reply, (messages, reply)
        words += [WEATHER["name"]] if tools else []
        assert [word for word in words if word not in reply["prompt"]] == [], (messages, reply)


PARTS = [{"type": "text", "text": text} for text in "ab"]
CALLS = [chat_call("1", "f", a=1), chat_call("2", "g")]
TURN = [say("assistant", "", tool_calls=CALLS), say("tool", "y", tool_call_id="2"), say("tool", "x", tool_call_id="1")]
F, G = '{"name": "f", "arguments": {"a": 1}}', '{"name": "g", "arguments": {}}'


@pytest.mark.parametrize(
    ("name", "messages", "prompt"),
    [
        ("plain", [say("user", "a"), say("user", "b"), say("system", "c")], "[user:a][user:b][system:c]"),
        ("alternating", [say("user", "a"), say("user", "b")], "[user:a\n\nb]"),
        ("alternating", [say("system", "a"), say("system", "b"), say("user", "c")], "[user:a\n\nb\n\nc]"),
        ("alternating", [say("assistant", "a"), say("user", "b")], "[user:][assistant:a][user:b]"),
        ("one system", [say("system", "a"), say("user", "b"), say("system", "c")], "[system:a\n\nc][user:b]"),
        (
            "one system",
            [say("system", "a"), say("user", "b"), say("assistant", "c"), say("system", "d"), say("user", "e")],
            "[system:a][user:b][assistant:c][user:d\n\ne]",
        ),
        ("first part", [say("system", PARTS), say("user", "c")], "a\nb;c;"),
        (
            "any alternating",
            [say("user", "a"), say("assistant", "", tool_calls=CALLS[1:]), TURN[1]],
            f"[user:a][assistant:<tool_call>\n{G}\n</tool_call>][user:<tool_response>\ny\n</tool_response>]",
        ),
        ("one call", [say("user", "a"), *TURN], f"[user:a][assistant:{F}][tool:x][assistant:{G}][tool:y]"),
        (
            "drops",
            [say("user", "a"), *TURN],
            f"[user:a][assistant:<tool_call>\n{F}\n</tool_call>\n<tool_call>\n{G}\n</tool_call>]"
            "[user:<tool_response>\ny\n</tool_response>\n\n<tool_response>\nx\n</tool_response>]",
        ),
    ],
)
def test_only_the_needed_repairs_are_made(render, name, messages, prompt):
    assert render(replacement=OWN[name], messages=messages) == {"prompt": prompt}


@pytest.mark.parametrize("name", OWN)
def test_a_prompt_begins_with_that_of_the_turn_before(render, name):
    turns = [
        [say("system", "a"), say("user", "b"), say("system", "c")],
        [*TURN, say("system", "d")],
        [say("assistant", "e"), say("user", "f"), say("developer", "g")],
        [*TURN, say("user", "h")],
    ]
    prompts = [render(replacement=OWN[name], messages=so_far, tools=TOOLS) for so_far in itertools.accumulate(turns)]
    for before, after in itertools.pairwise(prompt["prompt"] for prompt in prompts):
        assert after.startswith(before)


def test_a_developers_parts_do_not_run_together(render):
    source = template("{% for part in m.content %}{{ part.text }}{% endfor %}")
    assert render(replacement=source, messages=[say("developer", PARTS)]) == {"prompt": "a\nb"}


def test_a_preamble_has_each_tools_schema(render):
    prompt = render(replacement=OWN["plain"], messages=[say("system", "a"), say("user", "b")], tools=TOOLS)["prompt"]
    assert prompt.startswith("[system:a\n\n# Tools") and json.dumps(TOOLS[0], ensure_ascii=False) in prompt


def test_a_tool_that_the_template_fails_on_is_described_or_goes_in_the_preamble(render):
    def prompt(key):
        shows = "{% for t in tools or [] %}{{ t.function.name + t.function." + key + " }}{% endfor %}"
        return render(replacement=shows + OWN["plain"], tools=[{"function": {"name": "f"}}])["prompt"]

    assert prompt("description") == "f[user:Hi]"
    assert '<tools>\n{"function": {"name": "f"}}\n</tools>' in prompt("returns")


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_tool_is_offered_however_its_schema_is_written(render, name):
    properties = {"a": {"$ref": "#/$defs/A"}, "b": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "c": True}
    properties |= {"d": {"type": "array"}, "e": {"type": ["string", "null"]}, "f": {"enum": [1, 2], "default": 1}}
    parameters = {"type": "object", "properties": properties, "$defs": {"A": {"type": "integer"}}}
    tools = [{"type": "function", "function": WEATHER | {"parameters": parameters}}]
    assert WEATHER["name"] in render(replacement=TEMPLATES[name], tools=tools, kwargs=TOKENS)["prompt"]


def test_a_slow_template_is_not_taken_to_refuse(render):
    """Like gpt-oss's, it looks through the whole conversation for each call."""
    search = "{% for other in messages if m.tool_calls %}{% for _ in range(1) %}{% endfor %}{% endfor %}"
    source = template(search + SHOW_CALLS)
    prompt = render(replacement=source, messages=TURN * 500)["prompt"]
    assert prompt == f"[assistant:{F}{G}][tool:y][tool:x]" * 500


@pytest.mark.parametrize("arguments", ['{"text": "buy mi', "[1]", '"a"', "{} {}", "not JSON"])
def test_arguments_that_are_no_object_are_kept_as_text(render, arguments):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    source = "{{ messages[0].tool_calls[0].function.arguments | tojson }}"
    reply = render(replacement=source, messages=[say("assistant", None, tool_calls=[call])])
    assert json.loads(reply["prompt"]) == {"invalid_arguments": arguments}


def test_a_refusal_that_no_repair_mends_is_the_templates_own(render):
    reply = render(replacement=template(SHOW, "'secret' in m.content"), messages=[say("user", "a secret")])
    assert reply["field"] == "messages" and "refused" in reply["error"]


def test_parts_are_not_printed_as_a_list(render):
    """As Gemma 4's first templates would print those of the system message."""
    source = (
        "{{ messages[0].content }}|{% for message in messages[1:] %}{% if message.content is string %}"
        "{{ message.content }}{% else %}{% for part in message.content %}{{ part.text }}{% endfor %}"
        "{% endif %}{% endfor %}"
    )
    parts = [{"type": "text", "text": text} for text in "ab"]
    messages = [{"role": "system", "content": parts}, {"role": "user", "content": "Hi"}]
    assert render(chat_template=source, messages=messages)["prompt"] == "a\nb|Hi"
