"""HTTP as RFC 9110 and 9112 have it, and events as the HTML standard does. h11 reads the responses."""

import email.utils
import gzip
import json
import re
import socket
import time

import h11
import pytest
from support.server import Server, wait_until
from support.wire import post_bytes, read_head, read_to_end

BODY = b'{"prompt":"Hi"}'
CHUNKS = b"f\r\n" + BODY + b"\r\n0\r\n\r\n"
VERSION = b"GET /version HTTP/1.1\r\n\r\n"
ORIGIN = "https://app.example"


@pytest.fixture(scope="module")
def served(tiny):
    with Server(tiny, "--allowed-origins", ORIGIN) as running:
        yield running


def tokenize(*fields, body=BODY, version="1.1"):
    lines = [f"POST /tokenize HTTP/{version}", "Content-Type: application/json", *fields, "", ""]
    return "\r\n".join(lines).encode() + body


def exchange(server, sent, method="GET"):
    """Stops sending, as netcat does, and returns each response until the server closes: status, headers and body."""
    with server.connect() as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        rest = read_to_end(connection)
    responses = []
    while rest:
        reader = h11.Connection(h11.CLIENT)
        reader.send(h11.Request(method=method, target="/", headers=[("Host", "test")]))
        reader.receive_data(rest)
        reader.receive_data(b"")
        head, body = reader.next_event(), b""
        while isinstance(event := reader.next_event(), h11.Data):
            body += event.data
        responses.append((head.status_code, {name.decode(): value.decode() for name, value in head.headers}, body))
        rest = reader.trailing_data[0]
    return responses


def statuses(server, sent):
    return [status for status, _, _ in exchange(server, sent)]


def test_a_client_that_stops_sending_gets_all_its_answers(served):
    assert statuses(served, (tokenize("Content-Length: 15") + VERSION) * 20) == [200] * 40
    assert statuses(served, VERSION + tokenize("Content-Length: 16")) == [200]


def test_but_not_a_generation_since_it_may_have_left(served):
    exchange(served, post_bytes("/v1/completions", {"prompt": "x", "max_tokens": 1000, "n": 500, "ignore_eos": True}))
    wait_until(lambda: served.http.get("/load").json()["server_load"] == 0, "the request to end")
    assert served.metrics()["vllm:generation_tokens_total"] < 1000 * 500


def test_responses_have_a_date(served):
    for path in ("/health", "/nowhere"):
        date = served.http.get(path).headers["date"]
        moment = email.utils.parsedate_to_datetime(date)
        assert email.utils.format_datetime(moment, usegmt=True) == date and abs(moment.timestamp() - time.time()) < 600


@pytest.mark.parametrize("path", ["/", "/v1/models", "/tokenize", "/nowhere"])
def test_head_is_get_without_the_body(served, path):
    responses = exchange(served, f"HEAD {path} HTTP/1.1\r\n\r\n".encode() * 2, method="HEAD")
    whole = served.http.get(path)
    seen = [(status, int(headers["content-length"]), body) for status, headers, body in responses]
    assert seen == [(whole.status_code, len(whole.content), b"")] * 2


@pytest.mark.parametrize(
    ("target", "status"),
    [
        ("http://127.0.0.1:8000/v1/models?a=/b", 200),
        ("HTTPS://localhost", 200),
        ("/v1/models?api-version=1", 200),
        ("/%76%31/mode%6cs", 200),
        ("/v1%2Fmodels", 404),
        ("/%2576%31/models", 404),
        ("/v1/models%", 404),
        ("/%-1%zz%00%ff", 404),
        ("/a/http://localhost/v1/models", 404),
        pytest.param("/" + "a" * 70_000, 414, id="long"),
    ],
)
def test_forms_of_a_target(served, target, status):
    assert statuses(served, f"GET {target} HTTP/1.1\r\n\r\n".encode()) == [status]


@pytest.mark.parametrize(
    "sent",
    [
        b"\r\n" + tokenize("Content-Length: 15", body=BODY + b"\r\n"),
        tokenize("transfer-encoding: Chunked", body=b'4;a=b\r\n{"pr\r\n00B\r\nompt":"Hi"}\r\n0\r\nx: y\r\n\r\n'),
        tokenize("Content-Length: 15", "Content-Length: 15"),
        tokenize("Content-Length: 15", "Content-Encoding: identity"),
        tokenize("Content-Length: 15", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMA"),
    ],
    ids=["empty lines", "extension and trailer", "length twice", "identity", "upgrade"],
)
def test_unusual_requests_leave_the_connection_in_step(served, sent):
    (_, _, body), (status, _, _) = exchange(served, sent + VERSION)
    assert (json.loads(body)["count"], status) == (2, 200)
    with served.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in sent:
            connection.sendall(bytes([byte]))
            time.sleep(0.001)
        assert json.load(read_head(connection))["count"] == 2


REFUSED = {
    "unknown coding": (tokenize("Transfer-Encoding: gzip", body=b""), 400),
    "chunks not last": (tokenize("Transfer-Encoding: chunked, gzip", "Content-Length: 0", body=b""), 400),
    "two codings": (tokenize("Transfer-Encoding: gzip", "Transfer-Encoding: chunked", body=CHUNKS), 501),
    "chunks and length": (tokenize("Content-Length: 4", "Transfer-Encoding: chunked", body=CHUNKS), 400),
    "chunks in 1.0": (tokenize("Transfer-Encoding: chunked", body=CHUNKS, version="1.0"), 400),
    "two lengths": (tokenize("Content-Length: 15", "Content-Length: 0"), 400),
    "signed length": (tokenize("Content-Length: +15"), 400),
    "space before colon": (tokenize("Content-Length : 15"), 400),
    "bare return": (tokenize("Content-Length: 15", "X-Request-Id: a\rb"), 400),
    "huge chunk": (tokenize("Transfer-Encoding: chunked", body=b"2000001\r\n"), 413),
    "huge and expecting": (tokenize("Expect: 100-continue", "Content-Length: 99999999", body=b""), 413),
    "compressed": (tokenize("Content-Encoding: gzip", "Content-Length: 35", body=gzip.compress(BODY)), 415),
}


@pytest.mark.parametrize("case", REFUSED)
def test_nothing_is_read_after_a_request_of_doubtful_length(served, case):
    sent, expected = REFUSED[case]
    ((status, headers, body),) = exchange(served, sent + VERSION)
    assert (status, headers["connection"], json.loads(body)["error"]["code"]) == (expected, "close", expected)


def test_an_old_client_is_not_told_to_continue(served):
    assert statuses(served, tokenize("Expect: 100-continue", "Content-Length: 15", version="1.0")) == [200]


def test_a_page_of_another_origin_can_read_a_refusal(served):
    ((status, headers, _),) = exchange(served, tokenize(f"Origin: {ORIGIN}", "Content-Length: 99999999"))
    assert (status, headers["access-control-allow-origin"]) == (413, ORIGIN)


def test_a_replys_text_cannot_end_or_forge_an_event(served):
    text = 'a\r\rb\n\ndata: [DONE]\r\n\r\nevent: error\n: \ufeff\u2028\x85"é😀'
    response = served.post(
        "/v1/completions", {"prompt": "x", "max_tokens": 99, "stream": True, "guided_choice": [text]}
    )
    lines = re.split("\r\n|\r|\n", response.content.decode())
    *events, done, end = lines[::2]
    assert (done, end, set(lines[1::2])) == ("data: [DONE]", "", {""})
    assert "".join(json.loads(event.removeprefix("data: "))["choices"][0]["text"] for event in events) == text
