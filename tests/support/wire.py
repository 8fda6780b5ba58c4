"""HTTP as bytes, for tests that a client library would not let misbehave."""

import http.client
import json


def post_bytes(path, body, version="1.1"):
    content = json.dumps(body)
    headers = f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n"
    return f"POST {path} HTTP/{version}\r\n{headers}\r\n{content}".encode()


def read_to_end(connection):
    with connection.makefile("rb") as file:
        return file.read()


def read_head(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response
