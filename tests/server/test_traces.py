import contextlib
import socket
import time

import pytest
from support.collector import attributes, grpc_collector, http_collector
from support.server import Server, failure_to_start, wait_until

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
BODY = {"prompt": "Hello", "max_tokens": 3, "ignore_eos": True, "temperature": 0.5, "top_p": 0.25}
PROTOCOLS = {
    "grpc": (grpc_collector, "grpc://127.0.0.1:{}", {}),
    "grpc, spelled http": (grpc_collector, "http://127.0.0.1:{}", {}),
    "http": (http_collector, "http://127.0.0.1:{}", {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}),
    "http, by its path": (http_collector, "http://127.0.0.1:{}/v1/traces", {}),
}


@contextlib.contextmanager
def traced(model, protocol="grpc", **env):
    open_collector, endpoint, protocol_env = PROTOCOLS[protocol]
    env = {"OTEL_BSP_SCHEDULE_DELAY": "1", "no_proxy": "*"} | protocol_env | env
    with (
        open_collector() as collector,
        Server(model, "--otlp-traces-endpoint", endpoint.format(collector.port), env=env) as server,
    ):
        yield server, collector


def complete(server, **headers):
    assert server.http.post("/v1/completions", json=BODY, headers=headers).is_success


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_request_becomes_a_span_in_its_callers_trace(tiny, protocol):
    env = {"OTEL_SERVICE_NAME": "chat", "OTEL_RESOURCE_ATTRIBUTES": "zone=b"}
    with traced(tiny, protocol, OTEL_EXPORTER_OTLP_HEADERS="authorization=Basic%20a=, x=y", **env) as (
        server,
        collector,
    ):
        began = time.time_ns()
        complete(server, traceparent=f"00-{TRACE}-{PARENT}-01", tracestate="a=b", **{"x-request-id": b"id\xff"})
        span = collector.next_span()
        assert began < span.start_time_unix_nano < span.end_time_unix_nano < time.time_ns()
    assert (span.name, span.kind, span.status.code) == ("llm_request", span.SPAN_KIND_SERVER, 0)
    assert (span.trace_id.hex(), span.parent_span_id.hex(), span.trace_state) == (TRACE, PARENT, "a=b")
    assert len(span.span_id) == 8
    assert collector.resource == {"service.name": "chat", "zone": "b"}
    assert (collector.headers["authorization"], collector.headers["x"]) == ("Basic a=", "y")

    found = attributes(span)
    times = {name.rpartition(".")[2]: found.pop(name) for name in list(found) if name.startswith("gen_ai.latency.")}
    assert found == {
        "gen_ai.request.id": "id\ufffd",
        "gen_ai.request.max_tokens": 3,
        "gen_ai.request.n": 1,
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.top_p": 0.25,
        "gen_ai.usage.prompt_tokens": 5,
        "gen_ai.usage.completion_tokens": 3,
    }
    assert times["e2e"] == pytest.approx((span.end_time_unix_nano - span.start_time_unix_nano) / 1e9)
    assert times["e2e"] == pytest.approx(times["time_to_first_token"] + times["time_in_model_decode"])
    assert 0 < times["time_in_queue"] + times["time_in_model_prefill"] < times["time_to_first_token"]
    assert times["time_in_model_inference"] < times["e2e"]


def test_an_unsampled_parent_is_obeyed_and_a_malformed_one_ignored(tiny):
    with traced(tiny) as (server, collector):
        complete(server, traceparent=f"00-{TRACE}-{PARENT}-00")
        traces = {TRACE}
        valid = f"00-{TRACE}-{PARENT}-01"
        for parent in ("", valid[:-1], valid + "-", valid.upper(), "ff" + valid[2:], valid.replace(PARENT, "0" * 16)):
            complete(server, traceparent=parent)
            span = collector.next_span()
            assert span.parent_span_id == b"" and len(span.trace_id) == 16 and span.trace_id.hex() not in traces
            traces.add(span.trace_id.hex())


def test_waiting_spans_are_sent_at_exit(tiny):
    with traced(tiny, OTEL_BSP_SCHEDULE_DELAY="1000000") as (server, collector):
        server.post("/v1/completions", BODY | {"n": 600})
        server.process.terminate()
        assert len({collector.next_span().span_id for _ in range(600)}) == 600


@pytest.mark.parametrize(("protocol", "cause"), [("grpc", "gRPC status is 16"), ("http", "HTTP status 401")])
def test_an_outage_is_logged_when_it_begins_and_ends(tiny, protocol, cause):
    with traced(tiny, protocol) as (server, collector):
        collector.refuses = True
        complete(server)
        wait_until(lambda: cause in server.log(), "the warning")
        collector.refuses = False
        complete(server)
        wait_until(lambda: "takes spans again" in server.log(), "the recovery")


def test_a_collector_that_hangs_holds_up_neither_requests_nor_the_exit(tiny):
    more_than_the_queue = {"prompt": "x", "max_tokens": 1, "n": 10_000}
    with (
        socket.create_server(("127.0.0.1", 0)) as deaf,
        Server(tiny, "--otlp-traces-endpoint", f"127.0.0.1:{deaf.getsockname()[1]}") as server,
    ):
        assert len(server.post("/v1/completions", more_than_the_queue).json()["choices"]) == 10_000
        server.process.terminate()
        assert server.process.wait(20) == 0


@pytest.mark.parametrize(
    ("endpoint", "env", "message"),
    [
        ("ftp://127.0.0.1", {}, "is not like grpc://"),
        ("127.0.0.1:port", {}, "is not like grpc://"),
        ("127.0.0.1:4317", {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "choose grpc or http/protobuf"),
        ("127.0.0.1:4317", {"OTEL_EXPORTER_OTLP_HEADERS": "secret"}, "name=value"),
    ],
)
def test_bad_settings_are_found_before_the_model_loads(endpoint, env, message):
    log = failure_to_start("/no/such/model", "--otlp-traces-endpoint", endpoint, env=env)
    assert message in log and "secret" not in log
