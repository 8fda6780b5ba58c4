from fuzz.parts import join_parts
from support.conversations import TEMPLATE, WEATHER, chat_call
from text.chat.test_language import VARIABLES, snippets

SOURCES = ["text/jinja/*.cpp", "text/chat/*.cpp"]
WORDS = [
    *("{{ ", " }}", "{% ", " %}", "{%-", "-%}", "{#", "#}", " | ", " is ", " in ", " if ", " else ", " ~ ", " * "),
    *("[::-1]", "[-1]", "''", "[]", "{}", "()", "1e308", "-1", "2147483648", "9223372036854775807", "'é'", "'%5s'"),
    *VARIABLES,
]
QUESTION = {"role": "user", "content": "Hi"}
CONVERSATION = [
    {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
    QUESTION,
    {"role": "assistant", "reasoning": "So", "content": None, "tool_calls": [chat_call("1", "weather", city="Oslo")]},
    {"role": "tool", "tool_call_id": "1", "content": "Rain"},
    {"role": "assistant", "content": "It "},
]


def seeds():
    for snippet in snippets():
        source, fails = snippet.values
        if not fails and "\f" not in source:
            used = {name: value for name, value in VARIABLES.items() if name in source}
            yield join_parts(source, {"messages": [QUESTION], "chat_template_kwargs": used})
    tools = [{"type": "function", "function": WEATHER}]
    yield join_parts(TEMPLATE, {"messages": CONVERSATION, "tools": tools, "documents": [{"text": "A"}]})
    by_parts = "{% for m in messages %}{% for part in m['content'] %}{{ part.text }}{% endfor %}{% endfor %}"
    for source in (TEMPLATE, by_parts):
        yield join_parts(source, {"messages": CONVERSATION, "continue_final_message": True})
