"""One chat through the OpenAI client, whole or streamed, for tests that must hold either way."""

import pytest

# A parser must not take a mark in a user's message for one in the reply.
QUESTION = [{"role": "user", "content": "Is this a tag: <think>"}]


def _request(server, extra, **fields):
    return {"model": server.model, "messages": QUESTION, "seed": 0, "extra_body": extra} | fields


def whole(server, extra, **fields):
    return server.client.chat.completions.create(**_request(server, extra, **fields))


def streamed(server, extra, **fields):
    fields = _request(server, extra, stream_options={"include_usage": True}, **fields)
    with server.client.chat.completions.stream(**fields) as stream:
        return stream.until_done().current_completion_snapshot


both_ways = pytest.mark.parametrize("ask", [whole, streamed])
