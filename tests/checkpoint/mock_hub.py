"""A Hub on loopback with one repository, whose large files lie on a second server."""

import contextlib
import hashlib
import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPOSITORY = "acme/tiny"
COMMIT = "c0ffee" + "0" * 34
PAGE = 4


@dataclass
class Request:
    method: str
    origin: str
    path: str
    headers: dict


@dataclass
class Reply:
    status: int = 200
    headers: dict | None = None
    body: bytes = b""
    cut_at: int | None = None  # The connection breaks after this much of the body.
    pause: tuple[int, threading.Event] | None = None  # After this much of the body, the rest waits for the event.


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".pt", ".gguf"))


def git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def refuse(status, code):
    return Reply(status, {"X-Error-Code": code})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        request = Request(self.command, self.server.origin, self.path, dict(self.headers))
        reply = self.server.hub.answer(request)
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **(reply.headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.send_body(reply.body[: reply.cut_at], reply.pause)
        self.close_connection = reply.cut_at is not None

    def send_body(self, body, pause):
        if pause:
            length, go_on = pause
            self.wfile.write(body[:length])
            go_on.wait(120)
            body = body[length:]
        self.wfile.write(body)

    def handle(self):
        with contextlib.suppress(ConnectionError):  # Tests kill clients.
            super().handle()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class MockHub:
    def __init__(self, files, certificate=None):
        self.files = files
        self.revisions = {"main": COMMIT}
        self.required_token = None
        self.is_private = False
        self.expired_token = None
        self.has_tree = True
        self.requests = []
        self._faults = []
        self._servers = [self._start(certificate) for _ in range(2)]
        self.origin, self.storage_origin = (server.origin for server in self._servers)

    def _start(self, certificate):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.hub = self
        server.origin = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def spoil(self, path_part, change, times=1):
        """The next replies to paths that contain `path_part` go through `change(request, reply)`."""
        self._faults += [(path_part, change)] * times

    def gets(self, path_part):
        return [request for request in self.requests if request.method == "GET" and path_part in request.path]

    def answer(self, request):
        self.requests.append(request)
        reply = self._route(request)
        for fault in self._faults:
            if fault[0] in request.path:
                self._faults.remove(fault)
                return fault[1](request, reply)
        return reply

    def _route(self, request):
        url = urlsplit(request.path)
        if request.origin == self.storage_origin:
            return self._content(request, unquote(url.path.removeprefix("/storage/")), {})
        if request.headers.get("Authorization") == f"Bearer {self.expired_token}":
            return Reply(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        if "/old/name/" in url.path:
            return Reply(307, {"Location": request.path.replace("old/name", REPOSITORY)})
        _, found, rest = url.path.partition(f"/{REPOSITORY}/")
        if not found:
            return refuse(401, "RepoNotFound")
        route, revision, *name = map(unquote, rest.split("/", 2))
        commit = self.revisions.get(revision, revision)
        if commit not in self.revisions.values():
            return refuse(404, "RevisionNotFound")
        allowed = not self.required_token or request.headers.get("Authorization") == f"Bearer {self.required_token}"
        if self.is_private and not allowed:
            return refuse(401, "RepoNotFound")
        if route == "revision":
            siblings = [{"rfilename": name} for name in self.files]
            return Reply(body=json.dumps({"id": REPOSITORY, "sha": commit, "siblings": siblings}).encode())
        if route == "tree":
            return self._tree(url, allowed) if self.has_tree else Reply(404)
        return self._resolve(request, commit, name[0]) if allowed else refuse(401, "GatedRepo")

    def _tree(self, url, allowed):
        first = int(parse_qs(url.query).get("cursor", [0])[0])
        entries = []
        for name, content in list(self.files.items())[first : first + PAGE]:
            entries.append({"type": "file", "path": name, "size": len(content), "oid": git_id(content)})
            if is_large(name):
                digest = hashlib.sha256(content).hexdigest() if allowed else "*" * 64
                entries[-1]["lfs"] = {"oid": digest, "size": len(content), "pointerSize": 130}
        link = {"Link": f'<{self.origin}{url.path}?cursor={first + PAGE}>; rel="next"'}
        return Reply(200, link if first + PAGE < len(self.files) else {}, json.dumps(entries).encode())

    def _resolve(self, request, commit, name):
        if name not in self.files:
            return Reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        content = self.files[name]
        if not is_large(name):
            return self._content(request, name, {"X-Repo-Commit": commit, "ETag": f'W/"{git_id(content)}"'})
        headers = {
            "Location": f"{self.storage_origin}/storage/{quote(name)}?signature=secret",
            "X-Repo-Commit": commit,
            "X-Linked-Etag": f'"{hashlib.sha256(content).hexdigest()}"',
            "X-Linked-Size": len(content),
        }
        return Reply(302, headers, b"Found")

    def _content(self, request, name, headers):
        content = self.files[name]
        if "Range" not in request.headers:
            return Reply(200, headers, content)
        first, last = request.headers["Range"].removeprefix("bytes=").split("-")
        first, last = int(first), min(int(last or len(content)), len(content) - 1)
        extent = {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
        return Reply(206, headers | extent, content[first : last + 1])
