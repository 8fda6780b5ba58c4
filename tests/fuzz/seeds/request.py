from fuzz.parts import join_parts
from support.conversations import CITY, WEATHER, chat_call

SOURCES = ["server/**/*.cpp", "grammar/**/*.cpp", "sampling/*.cpp"]
WORDS = []
TEXT = {"type": "text", "text": "Hi"}
QUESTION = [{"role": "user", "content": "Hi"}]
TOOLS = [{"type": "function", "function": WEATHER | {"strict": True}}]
NAMED = {"type": "function", "function": {"name": "weather"}}
SCHEMA = {
    "$defs": {"node": {"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#/$defs/node"}}]}},
    "type": "object",
    "properties": {
        "a": {"$ref": "#/$defs/node"},
        "b": {"type": "integer", "minimum": -3, "exclusiveMaximum": 20, "multipleOf": 2},
        "c": {"allOf": [{"type": "string", "pattern": "^[a-c]+$"}, {"maxLength": 3}]},
        "d": {"type": "array", "prefixItems": [{"const": 1.5}, {"oneOf": [{"enum": ["x"]}]}], "maxItems": 2},
    },
    "required": ["a"],
}
TAG = {"structures": [{"begin": "<f>", "schema": CITY, "end": "</f>"}], "triggers": ["<f"]}


def completions():
    sampling = {"temperature": 0.5, "top_p": 0.9, "top_k": 5, "min_p": 0.1, "seed": 1, "n": 2, "logit_bias": {"7": -5}}
    penalties = {"presence_penalty": 1, "frequency_penalty": 1, "repetition_penalty": 1.1, "bad_words": ["ab"]}
    lengths = {"max_tokens": 4, "min_tokens": 1, "truncate_prompt_tokens": 2, "truncation_side": "left"}
    repeats = {"min_pattern_size": 1, "max_pattern_size": 4, "min_count": 3}
    yield {"prompt": "Hi", "model": "model", "cache_salt": "a"} | sampling | penalties
    yield {"prompt": [[1, 2, 3], [4]], "echo": True, "logprobs": 2, "stop": ["a"], "stop_token_ids": [3]} | lengths
    yield {"prompt": ["a", "b"], "stream": True, "stream_options": {"include_usage": True}, "allowed_token_ids": [1]}
    yield {"prompt": [5], "prompt_logprobs": 1, "return_token_ids": True, "repetition_detection": repeats}
    yield {"prompt": "a", "guided_choice": ["a", "é"]}
    yield {"prompt": "a", "use_beam_search": True, "n": 2, "length_penalty": 0.5, "max_tokens": 3}
    yield {"prompt": "a", "best_of": 3, "n": 2}
    yield {
        "prompt": "a",
        "guided_grammar": 'start: a <[7]> %regex {"substring_chars": "aab"}\na[suffix="x"]: /b{2,}/',
    }
    for kind in ({"json": SCHEMA}, {"regex": r"\A(a|[b-d]{2})\d*"}, {"grammar": 'root ::= "a" root | [b]'}):
        yield {"prompt": "a", "structured_outputs": kind}


def chats():
    history = [
        {"role": "system", "content": [TEXT]},
        {"role": "assistant", "reasoning": "So", "tool_calls": [chat_call("1", "weather", city="Oslo")]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain"},
    ]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [NAMED]}}
    for choice in ("auto", NAMED, allowed):
        yield {"messages": history, "tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": False}
    for kind in ({"type": "json_schema", "json_schema": {"schema": CITY}}, {"type": "structural_tag"} | TAG):
        yield {"messages": QUESTION, "response_format": kind}
    yield {"messages": QUESTION, "logprobs": True, "top_logprobs": 2, "max_completion_tokens": 9, "stream": True}
    yield {"messages": QUESTION, "thinking_token_budget": 4, "reasoning_effort": "low", "include_reasoning": False}
    yield {"messages": QUESTION, "chat_template": "{{ a }}", "chat_template_kwargs": {"a": 1}, "documents": [{}]}
    unfinished = [{"role": "assistant", "content": "<think>So"}]
    yield {"messages": unfinished, "continue_final_message": True, "add_generation_prompt": False, "echo": True}


def responses():
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "reasoning", "summary": [TEXT]},
        {"type": "function_call", "call_id": "1", "name": "weather", "namespace": "n", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "Rain"},
        {"type": "custom_tool_call", "call_id": "2", "name": "run", "input": "ls"},
        {"role": "assistant", "content": "It", "status": "incomplete"},
    ]
    tools = [{"type": "namespace", "name": "n", "tools": [{"type": "function"} | WEATHER]}]
    tools.append({"type": "custom", "name": "run"})
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "weather"}]}
    yield {"input": items, "tools": tools, "tool_choice": allowed, "instructions": "Go", "metadata": {"a": "b"}}
    yield {"input": "Hi", "text": {"format": {"type": "json_schema", "schema": CITY}}, "reasoning": {"effort": "low"}}
    yield {"input": "Hi", "max_output_tokens": 4, "truncation": "auto", "top_logprobs": 1, "stream": True}


def messages():
    call = {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}}
    history = [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "So"}, TEXT, call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [TEXT], "is_error": True}]},
        {"role": "assistant", "content": "It"},
    ]
    tools = [{"name": "weather", "input_schema": CITY}]
    yield {"messages": history, "system": [TEXT], "tools": tools, "tool_choice": {"type": "tool", "name": "weather"}}
    yield {"messages": QUESTION, "thinking": {"type": "enabled", "budget_tokens": 2}, "stop_sequences": ["a"]}
    yield {"messages": QUESTION, "output_config": {"format": {"schema": CITY}, "effort": "low"}, "stream": True}


def images():
    data = "R0lGODlhAQABAIAAAP8AAAAAACwAAAAAAQABAAACAkQBADs="
    url = f"data:image/gif;base64,{data}"
    kwargs = {"mm_processor_kwargs": {"size": {"longest_edge": 40}, "do_image_splitting": True, "resample": 2}}
    part = {"type": "image_url", "image_url": {"url": url}}
    messages = [{"role": "user", "content": [part, "<image>"]}, {"role": "tool", "content": [part]}]
    yield "/v1/chat/completions", {"messages": messages, "truncate_prompt_tokens": 60} | kwargs
    yield "/v1/responses", {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]}
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": data}}
    yield "/v1/messages", {"messages": [{"role": "user", "content": [block]}], "max_tokens": 1}


def seeds():
    for path, body in images():
        yield join_parts(path, body, "hermes", "qwen3")
    routes = {
        "/v1/completions": completions(),
        "/v1/chat/completions": chats(),
        "/v1/chat/completions/batch": [{"messages": [QUESTION, QUESTION], "max_tokens": 2}],
        "/v1/responses": responses(),
        "/v1/messages": (body | {"max_tokens": 8} for body in messages()),
        "/v1/messages/count_tokens": [{"messages": QUESTION}],
        "/v1/embeddings": [{"input": ["Hi", [1, 2]], "dimensions": 8, "encoding_format": "base64"}],
        "/pooling": [{"messages": QUESTION, "task": "token_embed", "use_activation": False}],
        "/classify": [{"input": "Hi there", "truncate_prompt_tokens": 3, "truncation_side": "left"}],
        "/score": [{"text_1": "Hi", "text_2": ["a", "b"]}],
        "/rerank": [
            {"query": "Hi", "documents": ["a", {"text": "b c d"}], "top_n": 1, "max_tokens_per_doc": 2} | more
            for more in ({}, {"chat_template": "{{ messages }}", "truncate_prompt_tokens": 90, "instruction": "Go"})
        ],
        "/inference/v1/generate": [
            {"token_ids": [1, 2], "sampling_params": {"max_tokens": 2, "logprobs": 1, "top_k": 3}, "stream": stream}
            for stream in (False, True)
        ],
        "/update_weights": [{"weight_dir": "/absent"}],
        "/invocations": [{"prompt": "Hi"}],
        "/tokenize": [{"prompt": "Hi", "return_token_strs": True}, {"messages": QUESTION, "tools": TOOLS}],
        "/detokenize": [{"tokens": [1, 200, 256]}],
        # With LoRA off these two always refuse, once they have read the body.
        "/v1/load_lora_adapter": [{"lora_name": "a", "lora_path": "/absent", "load_inplace": True}],
        "/v1/unload_lora_adapter": [{"lora_name": "a"}],
    }
    for path, bodies in routes.items():
        for body in bodies:
            yield join_parts(path, body, "hermes", "qwen3")
    for choice in ("auto", "required"):
        body = {"messages": QUESTION, "tools": TOOLS, "tool_choice": choice}
        yield join_parts("/v1/chat/completions", body, "openai", "openai_gptoss")
