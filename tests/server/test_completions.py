import json

import pytest

# The client marks its completions API as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

PROMPT = "The capital of France is"


def complete(server, prompt=PROMPT, extra=None, **fields):
    fields = {"max_tokens": 6, "temperature": 0} | fields
    return server.client.completions.create(model=server.model, prompt=prompt, extra_body=extra, **fields)


def test_reply_and_usage(server, tokenizer):
    reply = complete(server, extra={"return_token_ids": True})
    (choice,) = reply.choices
    assert (reply.object, reply.model, reply.id[:5]) == ("text_completion", server.model, "cmpl-")
    assert "Paris" in choice.text
    assert (choice.finish_reason, choice.stop_reason, choice.logprobs) == ("length", None, None)
    assert choice.prompt_token_ids == tokenizer.encode(PROMPT).ids
    assert tokenizer.decode(choice.token_ids) == choice.text
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (5, 6, 11)


def test_model_and_max_tokens_have_defaults_and_unknown_fields_pass(server):
    reply = server.post("/v1/completions", {"prompt": PROMPT, "ignore_eos": True, "user": "u", "novel": 1}).json()
    assert (reply["model"], reply["usage"]["completion_tokens"]) == (server.model, 16)


def test_choices_are_numbered_by_prompt_then_sample(server, tokenizer):
    prompts = [PROMPT, "One, two,"]
    sampling = {"temperature": 1, "max_tokens": 4, "extra": {"ignore_eos": True}}
    reply = complete(server, [tokenizer.encode(prompt).ids for prompt in prompts], n=2, seed=7, **sampling)
    alone = [complete(server, prompt, seed=seed, **sampling).choices[0].text for prompt in prompts for seed in (7, 8)]
    assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate(alone))
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (9, 16)


def test_a_stream_joins_up_to_the_whole_reply(server):
    fields = {"prompt": [PROMPT, "Hi"], "n": 2, "seed": 1, "temperature": 1, "logprobs": 2, "echo": True}
    whole = complete(server, **fields)
    *chunks, last = complete(server, stream=True, stream_options={"include_usage": True}, **fields)
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert all(chunk.usage is None for chunk in chunks)
    for choice in whole.choices:
        pieces = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(piece.text for piece in pieces) == choice.text
        assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + [choice.finish_reason]
        for column, values in choice.logprobs:
            assert [value for piece in pieces for value in getattr(piece.logprobs, column)] == values


def test_stream_framing_without_usage(server):
    response = server.post("/v1/completions", {"prompt": PROMPT, "max_tokens": 3, "stream": True})
    *events, done, rest = response.text.split("\n\n")
    assert response.headers["content-type"].startswith("text/event-stream")
    assert (done, rest) == ("data: [DONE]", "")
    assert {len(json.loads(event.removeprefix("data: "))["choices"]) for event in events} == {1}


def test_continuous_usage(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    counts = [chunk.usage.completion_tokens for chunk in complete(server, stream=True, stream_options=options)]
    assert counts == sorted(counts) and counts[-2:] == [6, 6]


def test_a_stop_string_is_never_streamed(server):
    pieces = [chunk.choices[0] for chunk in complete(server, stop="aris.", stream=True)]
    assert "".join(piece.text for piece in pieces) == " P"
    assert (pieces[-1].finish_reason, pieces[-1].stop_reason) == ("stop", "aris.")


def test_echo_scores_the_prompt(server):
    (choice,) = complete(server, echo=True, max_tokens=0, logprobs=2).choices
    logprobs = choice.logprobs
    assert choice.text == "".join(logprobs.tokens) == PROMPT
    assert logprobs.text_offset == [0, 3, 11, 14, 21]
    assert logprobs.token_logprobs[0] is None and logprobs.top_logprobs[0] is None
    for token, value, top in list(zip(logprobs.tokens, logprobs.token_logprobs, logprobs.top_logprobs, strict=True))[
        1:
    ]:
        assert top[token] == value < 0 and len(top) in (2, 3)


def test_prompt_logprobs(server, tokenizer):
    first, *rest = complete(server, max_tokens=1, extra={"prompt_logprobs": 1}).choices[0].prompt_logprobs
    assert first is None
    for token, position in zip(tokenizer.encode(PROMPT).ids[1:], rest, strict=True):
        assert position[str(token)]["decoded_token"] == tokenizer.decode([token])
        assert min(entry["rank"] for entry in position.values()) == 1


def test_tokens_as_ids(server):
    (choice,) = complete(
        server, logprobs=0, extra={"return_tokens_as_token_ids": True, "return_token_ids": True}
    ).choices
    assert choice.logprobs.tokens == [f"token_id:{token}" for token in choice.token_ids]


def test_awkward_characters_survive(server):
    prompt = 'a"\\\x00\x1f\r\n\u2028\x85é中🦀'
    (choice,) = complete(server, prompt, echo=True, max_tokens=0, logprobs=20).choices
    assert choice.text == prompt
    assert "\ufffd" in "".join(choice.logprobs.tokens)


@pytest.mark.parametrize(("side", "kept"), [(None, slice(-2, None)), ("right", slice(2))])
def test_truncation(server, tokenizer, side, kept):
    extra = {"truncate_prompt_tokens": 2, "truncation_side": side, "return_token_ids": True}
    assert complete(server, max_tokens=1, extra=extra).choices[0].prompt_token_ids == tokenizer.encode(PROMPT).ids[kept]


def test_token_constraints_reach_the_engine(server):
    def tokens(**extra):
        return complete(server, max_tokens=3, extra=extra | {"return_token_ids": True}).choices[0].token_ids

    plain = tokens()
    assert tokens(logit_bias={"500": 1000}) == tokens(allowed_token_ids=[500]) == [500] * 3
    assert tokens(stop_token_ids=[plain[1]]) == plain[:2]
    assert tokens(bad_words=[" Paris"])[0] != plain[0]
    for narrow in ({"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}):
        assert tokens(temperature=2, **narrow) == plain


def test_a_salt_partitions_the_prefix_cache(server):
    def cached(salt):
        reply = complete(server, list(range(100, 140)), max_tokens=1, extra={"cache_salt": salt})
        return reply.usage.prompt_tokens_details.cached_tokens

    assert [cached("a"), cached("a"), cached("b")] == [0, 32, 0]


def test_speculation_is_reported_and_can_be_turned_off(server):
    prompt = "red green blue " * 8 + "red"
    before = server.metrics()
    drafted = complete(server, prompt, max_tokens=16)
    plain = complete(server, prompt, max_tokens=16, extra={"speculation": False})
    accepted = drafted.usage.completion_tokens_details.accepted_prediction_tokens
    details = plain.usage.completion_tokens_details
    assert drafted.choices[0].text == plain.choices[0].text
    assert (details.accepted_prediction_tokens, details.rejected_prediction_tokens) == (0, 0)
    name = "vllm:spec_decode_num_accepted_tokens_total"
    assert server.metrics()[name] - before[name] == accepted > 0
