"""OpenTelemetry collectors on loopback, which decode with the project's own definitions."""

import contextlib
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


def attributes(message):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in message.attributes}


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.refuses = False
        self.headers = self.resource = self.port = None
        self._spans = queue.Queue()

    def next_span(self):
        return self._spans.get(timeout=60)

    def take(self, request, headers):
        (batch,) = request.resource_spans
        self.headers, self.resource = headers, attributes(batch.resource)
        for span in batch.scope_spans[0].spans:
            self._spans.put(span)

    def Export(self, request, context):
        if self.refuses:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "no")
        self.take(request, dict(context.invocation_metadata()))
        return trace_service_pb2.ExportTraceServiceResponse()


@contextlib.contextmanager
def grpc_collector():
    collector = Collector()
    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    collector.port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield collector
    finally:
        server.stop(0).wait()


@contextlib.contextmanager
def http_collector():
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            accepts = (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
            accepts &= not collector.refuses
            if accepts:
                collector.take(trace_service_pb2.ExportTraceServiceRequest.FromString(body), self.headers)
            self.send_response(200 if accepts else 401)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        collector.port = server.server_port
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield collector
        finally:
            server.shutdown()
