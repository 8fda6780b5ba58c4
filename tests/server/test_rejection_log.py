"""Each rejected request is logged, and none of its text."""

import re

from support.server import Server, wait_until

SECRET = "confided"
MESSAGES = [{"role": "user", "content": SECRET}]


def test_every_kind_of_rejection_has_a_line_without_text(tiny):
    dead_end = {"prompt": SECRET, "guided_regex": "ab", "allowed_token_ids": [1], "stream": True}
    cases = [
        ("/v1/completions", {"prompt": SECRET, "temperature": -1}, {}, "400 Bad Request: the field temperature"),
        ("/v1/completions", {"prompt": SECRET, "logit_bias": {SECRET: 1}}, {}, "400 Bad Request: the field logit_bias"),
        (
            "/v1/completions",
            {"prompt": "x", "guided_regex": f"({SECRET}"},
            {},
            "400 Bad Request: the field guided_regex",
        ),
        ("/v1/completions", dead_end, {}, "400 Bad Request: the field guided_regex"),
        ("/v1/chat/completions", {"messages": MESSAGES, "model": SECRET}, {}, "404 Not Found: the field model"),
        ("/v1/responses", {"input": [{"type": SECRET}]}, {}, "400 Bad Request: the field input"),
        ("/v1/messages", {"messages": [{"role": SECRET}], "max_tokens": 1}, {}, "400 Bad Request: the field messages"),
        ("/v1/messages/count_tokens", {"messages": SECRET}, {}, "400 Bad Request: the field messages"),
        ("/tokenize", {"prompt": SECRET}, {"Authorization": f"Bearer {SECRET}"}, "401 Unauthorized"),
        ("/tokenize", {"prompt": SECRET}, {"Content-Encoding": "gzip"}, "415 Unsupported Media Type"),
        (f"/{SECRET}", {}, {}, "404 Not Found"),
    ]
    with Server(tiny, "--api-key", "key") as server:
        server.http.headers["Authorization"] = "Bearer key"
        assert server.post("/tokenize", {"prompt": SECRET}).is_success
        for number, (path, body, headers, _) in enumerate(cases):
            server.http.post(path, json=body, headers=headers | {"X-Request-Id": f"id{number}"})
        wait_until(lambda: server.log().count("was rejected") == len(cases), "the lines")
        for number, (path, _, _, why) in enumerate(cases):
            route = "an unknown route" if SECRET in path else path
            assert f"Request id{number} to {route} was rejected with {why}" in server.log()
        assert SECRET not in server.log()


def test_a_flood_is_counted_in_full(tiny):
    def counted():
        log = server.log()
        return log.count("was rejected") + sum(map(int, re.findall(r"(\d+) more request", log)))

    with Server(tiny) as server, server.connect() as connection:
        connection.sendall(b"GET /unknown HTTP/1.1\r\n\r\n" * 500)
        wait_until(lambda: counted() == 500, "every rejection to be counted")
        assert "more request(s) were rejected" in server.log()
