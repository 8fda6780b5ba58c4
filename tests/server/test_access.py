"""Who reaches which route: keys, the root path and other origins."""

import re

import pytest
from support.server import ROOT, Server
from support.wire import read_head

OPEN_PATHS = {"/", "/health", "/ping", "/version", "/load", "/metrics"}
TABLE = (ROOT / "src/server/routing/route_table.cpp").read_text()
ROUTES = [(method, path or "/") for method, path in re.findall(r'Route\{"(\w+)", "([^"]*)"', TABLE)]
KEY = {"Authorization": "Bearer secret"}
FRIEND = "https://app.example"
PREFLIGHT = {"Origin": FRIEND, "Access-Control-Request-Method": "POST"}


@pytest.fixture(scope="module")
def guarded(tiny):
    flags = ["--api-key", "secret", "--root-path", "/llm/", "--allowed-origins", FRIEND, "--allow-credentials"]
    with Server(tiny, *flags, "--allowed-methods", "POST", "--allowed-headers", "Authorization") as running:
        yield running


@pytest.mark.parametrize("prefix", ["", "/llm"])
def test_every_route_but_the_probes_needs_the_key(guarded, prefix):
    assert len(ROUTES) > 20
    for method, path in ROUTES:
        without, with_key = (guarded.http.request(method, prefix + path, json={}, headers=h) for h in ({}, KEY))
        assert (without.status_code == 401) == (path not in OPEN_PATHS), path
        assert with_key.status_code not in (401, 405) and "there is no route" not in with_key.text, path


def test_the_manual_has_every_route():
    manual = (ROOT / "docs/server.md").read_text()
    assert [path for _, path in ROUTES if f"{path}`" not in manual] == []


@pytest.mark.parametrize(
    "target",
    [
        "/llm/llm/v1/models",
        "/llmv1/models",
        "/llm//v1/models",
        "//v1/models",
        "/health/../v1/models",
        "/llm/health/../v1/models",
        "/v1/models?/health",
        "/v1/models/",
        "/%761/models",
        "http://localhost/v1/models",
        "http://health/../v1/models",
    ],
)
def test_no_spelling_of_a_path_gets_around_the_key(guarded, target):
    with guarded.connect() as connection:
        connection.sendall(f"GET {target} HTTP/1.1\r\n\r\n".encode())
        assert read_head(connection).status == 401


def test_the_scheme_has_any_case_and_spacing(guarded):
    assert guarded.http.get("/v1/models", headers={"Authorization": "bEARER   secret"}).is_success


def test_a_key_in_a_trailer_does_not_count(guarded):
    with guarded.connect() as connection:
        connection.sendall(
            b"GET /v1/models HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nx-api-key: secret\r\n\r\n"
        )
        assert read_head(connection).status == 401


def test_the_page_gets_its_slash(guarded):
    response = guarded.http.get("/llm")
    assert (response.status_code, response.headers["location"]) == (307, "/llm/")


def test_a_root_path_may_be_the_start_of_a_route(tiny):
    with Server(tiny, "--root-path", "/v1") as server:
        assert all(server.http.get(path).is_success for path in ("/v1/models", "/v1/v1/models", "/v1/health"))


def test_no_origin_is_allowed_by_default(tiny_server):
    preflight = tiny_server.http.options("/v1/completions", headers=PREFLIGHT)
    assert preflight.status_code == 400 and "--allowed-origins" in preflight.text
    for response in (preflight, tiny_server.http.get("/v1/models", headers={"Origin": FRIEND})):
        assert not [name for name in response.headers if name.startswith("access-control")]


def test_options_needs_no_key(guarded):
    asked = {"Access-Control-Request-Headers": "authorization, Content-Type"}
    response = guarded.http.options("/v1/completions", headers=PREFLIGHT | asked)
    expected = {"origin": FRIEND, "methods": "POST", "headers": "authorization, Content-Type", "credentials": "true"}
    assert response.status_code == 200
    assert {name: response.headers[f"access-control-allow-{name}"] for name in expected} == expected
    assert guarded.http.options("/ping").headers["allow"] == "GET, HEAD, POST"


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        ({"Origin": FRIEND + ".other.example"}, "origins"),
        ({"Access-Control-Request-Method": "DELETE"}, "methods"),
        ({"Access-Control-Request-Headers": "authorization,x-other"}, "headers"),
    ],
)
def test_a_refused_preflight_names_the_flag(guarded, change, flag):
    response = guarded.http.options("/v1/completions", headers=PREFLIGHT | change)
    assert response.status_code == 400 and f"--allowed-{flag}" in response.text


def test_streams_and_errors_are_readable_by_an_allowed_origin_only(guarded):
    for key, status in ((KEY, 200), ({}, 401)):
        for origin, allowed in ((FRIEND, FRIEND), ("https://other.example", None)):
            body = {"prompt": "Hi", "stream": True}
            response = guarded.http.post("/v1/completions", json=body, headers=key | {"Origin": origin})
            assert (response.status_code, response.headers["vary"]) == (status, "Origin")
            assert response.headers.get("access-control-allow-origin") == allowed


def test_any_origin(tiny):
    with Server(tiny, "--allowed-origins", "*") as server:
        assert server.http.options("/tokenize", headers=PREFLIGHT).headers["access-control-allow-origin"] == "*"
