"""A web page whose own name resolves to loopback must not reach a server without keys."""

import pytest
from support.server import Server
from support.wire import read_head

FOREIGN = [
    "rebound.example",
    "rebound.example:8000",
    "localhost.rebound.example",
    "127.0.0.1.rebound.example",
    "notlocalhost",
    "localhost:80@rebound.example",
    "[::1].rebound.example",
    "192.0.2.1:8000",
    ".",
]
OWN = [
    "localhost",
    "LocalHost:1234",
    "localhost.",
    "app.localhost",
    "127.0.0.1:9",
    "127.1.2.3",
    "[::1]:8000",
    "0.0.0.0",
]


def status(server, host, path="/v1/models", method="GET", **headers):
    return server.http.request(method, path, headers={"Host": host} | headers).status_code


def test_only_this_machines_names_pass(tiny_server):
    assert [host for host in FOREIGN if status(tiny_server, host) != 403] == []
    assert [host for host in OWN if status(tiny_server, host) != 200] == []


@pytest.mark.parametrize("method", ["GET", "POST", "OPTIONS", "HEAD"])
def test_every_route_refuses(tiny_server, method):
    for path in ("/", "/health", "/metrics", "/v1/completions", "/v1/messages", "/v1/load_lora_adapter", "/unknown"):
        assert status(tiny_server, "rebound.example", path, method) == 403


@pytest.mark.parametrize(
    ("target", "header"), [("/health", "Host: rebound.example\r\n"), ("http://rebound.example:80/health", "")]
)
def test_a_second_host_does_not_hide(tiny_server, target, header):
    with tiny_server.connect() as connection:
        connection.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n{header}\r\n".encode())
        response = read_head(connection)
        assert response.status == 403 and b"--allowed-hosts" in response.read()


def test_a_proxys_name_can_be_allowed(tiny):
    with Server(tiny, "--allowed-hosts", "LLM.example:443", "*.inside.example") as server:
        hosts = ["llm.example", "a.inside.example:8443", "localhost", "outside.example", "notinside.example"]
        assert [status(server, host) for host in hosts] == [200, 200, 200, 403, 403]


@pytest.mark.parametrize("flags", [["--api-key", "key"], ["--allowed-hosts", "*"]])
def test_any_name_passes_with_a_key_or_a_star(tiny, flags):
    with Server(tiny, *flags) as server:
        assert status(server, "proxy.example", Authorization="Bearer key") == 200
