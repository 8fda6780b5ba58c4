QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


def chat(server, messages=QUESTION, extra=None, **fields):
    fields = {"max_completion_tokens": 8, "temperature": 0} | fields
    return server.client.chat.completions.create(model=server.model, messages=messages, extra_body=extra, **fields)


def test_reply(server, tokenizer):
    reply = chat(server, max_completion_tokens=None, extra={"return_token_ids": True})
    (choice,) = reply.choices
    assert (reply.object, reply.id[:9]) == ("chat.completion", "chatcmpl-")
    assert (choice.message.role, choice.finish_reason, choice.stop_reason) == ("assistant", "stop", None)
    assert "Paris" in choice.message.content
    prompt = tokenizer.decode(reply.prompt_token_ids, skip_special_tokens=False)
    assert prompt.endswith("<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n")
    assert server.post("/tokenize", {"messages": QUESTION}).json()["tokens"] == reply.prompt_token_ids
    assert reply.usage.completion_tokens == len(choice.token_ids)


def test_a_stream_joins_up_to_the_whole_reply(server):
    fields = {"n": 2, "seed": 3, "temperature": 1, "logprobs": True, "top_logprobs": 2}
    whole = chat(server, **fields)
    *chunks, last = chat(server, stream=True, stream_options={"include_usage": True}, **fields)
    assert (last.object, last.choices, last.usage.total_tokens) == (
        "chat.completion.chunk",
        [],
        whole.usage.total_tokens,
    )
    for choice in whole.choices:
        opening, *pieces = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert (opening.delta.role, opening.delta.content) == ("assistant", "")
        assert "".join(piece.delta.content for piece in pieces) == choice.message.content
        assert [entry for piece in pieces for entry in piece.logprobs.content] == choice.logprobs.content
        assert pieces[-1].finish_reason == choice.finish_reason


def test_logprobs_start_with_the_sampled_token(server):
    (choice,) = chat(server, max_completion_tokens=3, logprobs=True, top_logprobs=3).choices
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content
    for entry in choice.logprobs.content:
        assert len(entry.top_logprobs) == 3
        assert (entry.top_logprobs[0].token, entry.top_logprobs[0].logprob) == (entry.token, entry.logprob)


def test_part_of_a_character_keeps_its_bytes(server, tokenizer):
    lead_byte = tokenizer.token_to_id("ä")  # The byte 0xE4, in the byte-level alphabet.
    (choice,) = chat(server, max_completion_tokens=2, logprobs=True, extra={"allowed_token_ids": [lead_byte]}).choices
    assert [(entry.token, entry.bytes) for entry in choice.logprobs.content] == [("\ufffd", [0xE4])] * 2
    assert set(choice.message.content) <= {"\ufffd"}


def test_continuing_and_echoing_the_last_message(server):
    messages = [*QUESTION, {"role": "assistant", "content": [{"type": "text", "text": "It is"}]}]
    extra = {"continue_final_message": True, "add_generation_prompt": False}
    continued = chat(server, messages, extra, max_completion_tokens=2).choices[0].message.content
    echoed = chat(server, messages, extra | {"echo": True}, max_completion_tokens=2).choices[0].message.content
    assert continued and echoed == "It is" + continued


def test_neutral_values_of_lacking_features_pass(server):
    extra = {"use_beam_search": False, "guided_json": None, "best_of": 1, "prompt_logprobs": 0}
    reply = chat(server, extra=extra, tools=TOOLS, tool_choice="none", response_format={"type": "text"})
    assert len(reply.prompt_logprobs) == reply.usage.prompt_tokens


def test_a_batch_answers_each_conversation_as_it_would_alone(server):
    conversations = [QUESTION, [{"role": "user", "content": "Count to three."}]]
    fields = {"max_tokens": 4, "temperature": 0, "logprobs": True}
    batch = server.post("/v1/chat/completions/batch", fields | {"messages": conversations}).json()
    alone = [server.post("/v1/chat/completions", fields | {"messages": one}).json() for one in conversations]
    assert batch["choices"] == [reply["choices"][0] | {"index": index} for index, reply in enumerate(alone)]
    assert batch["usage"]["total_tokens"] == sum(reply["usage"]["total_tokens"] for reply in alone)


def test_the_prompts_text_comes_with_the_first_chunk(server, tokenizer):
    extra = {"return_prompt_text": True, "return_token_ids": True}
    first, *others = chat(server, extra=extra, max_completion_tokens=1, stream=True)
    assert first.prompt_text == tokenizer.decode(first.prompt_token_ids, skip_special_tokens=False)
    assert not any(hasattr(chunk, "prompt_text") for chunk in others)
