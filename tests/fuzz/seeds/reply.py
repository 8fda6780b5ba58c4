from fuzz.parts import join_parts
from support.model_turns import SHAPES

SOURCES = ["text/reply/*.cpp", "text/reply/*.h", "text/reply/formats/*.cpp", "text/reply/notations/*.cpp"]
WORDS = ['"name": ', '"arguments": ', '"f"', "\\u00e9", "\\ud83d", "\\x41", "\\\n", "'''", "1e999", "0x1f", "é", "<s>"]
ARGUMENTS = r'{"a": -1.5e3, "b": "é\n\ud83d\ude00", "c": [true, {"d": null}]}'
CALL = f'{{"name": "f", "arguments": {ARGUMENTS}}}'
PARAMETERS = "".join(
    f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in zip("abc", [1, "é", []], strict=True)
)
DEEPSEEK = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>%s<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
REPLIES = [
    ("deepseek_v3", DEEPSEEK % f"function<｜tool▁sep｜>f\n```json\n{ARGUMENTS}\n```"),
    ("deepseek_v31", DEEPSEEK % f"f<｜tool▁sep｜>{ARGUMENTS}"),
    ("hermes", f'Hi <tool_call>\n{CALL}\n</tool_call>\n<tool_call>{{"arguments": "{{}}", "name": "g"}}'),
    ("llama3_json", f'<|python_tag|>{CALL}; {{"name": "g", "parameters": {{}}}}'),
    ("mistral", f"[TOOL_CALLS]f[ARGS]{ARGUMENTS}[TOOL_CALLS]g[CALL_ID]abcdef123[ARGS]{{}}"),
    ("mistral", f"Hi[TOOL_CALLS] [{CALL}, {CALL}]"),
    ("phi4_mini_json", f"functools[{CALL}]<|tool_call|>[{CALL}]<|/tool_call|>"),
    ("pythonic", r"""[f(a=-1_0.5, b='é\x41' "\n", c=[True, (None,), {'d': 1}]), g()]"""),
    ("qwen3_coder", f"Hi <tool_call>\n<function=f>\n{PARAMETERS}</function>\n</tool_call>"),
    ("gemma4", '<|tool_call>call:f{a:-1.5e3,b:<|"|>é\n<|"|>,c:[true,{<|"|>d<|"|>:None}]}<tool_call|>'),
    ("lfm2", "<|tool_call_start|>[f(b='it's', c=['x']), g()]<|tool_call_end|>"),
    ("deepseek_v4", (SHAPES["deepseek_v4"] % "é").replace("false", "true")),
    *((parser, shape % 1 * 2) for parser, shape in SHAPES.items()),
    ("named", ARGUMENTS),
    ("required", f"[{CALL}, {CALL}]"),
]
CHANNELS = (
    "<|channel|>analysis<|message|>So<|end|><|start|>assistant<|channel|>final<|message|>Hi<|end|>"
    f"<|start|>assistant to=functions.f<|channel|>commentary <|constrain|>json<|message|>{ARGUMENTS}<|call|>"
)


def seeds():
    for parser, text in REPLIES:
        yield join_parts(text, parser, "", "p")
        yield join_parts(text, parser, "", "pi")
        yield join_parts(f"<think>So<s></think>{text}", parser, "qwen3", "iom")
    for letters in ("p", "pi", "ish", "gm"):
        yield join_parts("So <tool_call></think>Hi", "hermes", "deepseek_r1", letters)
        yield join_parts(f"<|channel>thought\nSo<channel|>{SHAPES['gemma4'] % 1}", "gemma4", "gemma4", letters)
        yield join_parts(f"[THINK]So{SHAPES['mistral'] % 1}", "mistral", "mistral", letters)
        yield join_parts(CHANNELS, "openai", "openai_gptoss", letters)
