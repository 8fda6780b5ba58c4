"""Headless Chromium, and a reverse proxy that stands between it and a server."""

import contextlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from selenium import webdriver


def open_chromium():
    """With both paths given Selenium downloads nothing, and the browser can resolve no name."""
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert browser and driver, "install the packages chromium and chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage", "no-proxy-server"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


class Proxy(ThreadingHTTPServer):
    """Serves the Server `upstream` below a prefix, and records chat requests and the choices of their replies.

    `extra` fields are added to those requests. If `canned` is a status and a body, it answers them instead.
    """

    PREFIX = "/team/llm"

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream
        self.url = f"http://127.0.0.1:{self.server_port}{self.PREFIX}"
        self.extra, self.canned = {}, None
        self.requests, self.choices = [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with self._forward() as reply:
            self._begin(reply.status_code, reply.headers)
            self.wfile.write(reply.read())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.choices = choices = []
        if self.server.canned:
            status, body = self.server.canned
            self._begin(status, {})
            self.wfile.write(body.encode())
            return
        with self._forward(request | self.server.extra) as reply, contextlib.suppress(ConnectionError):
            self._begin(reply.status_code, reply.headers)
            unfinished = b""
            for piece in reply.iter_bytes():
                *events, unfinished = (unfinished + piece).split(b"\n\n")
                for event in events:
                    if event.startswith(b"data: {"):
                        choices += json.loads(event.removeprefix(b"data: ")).get("choices", [])
                self.wfile.write(piece)

    def _forward(self, body=None):
        path = self.path.removeprefix(Proxy.PREFIX) if self.path.startswith(Proxy.PREFIX) else "/outside-the-prefix"
        return self.server.upstream.http.stream(self.command, path or "/", json=body)

    def _begin(self, status, headers):
        self.send_response(status)
        for name in ("Content-Type", "Content-Security-Policy"):
            if name in headers:
                self.send_header(name, headers[name])
        self.end_headers()

    def log_message(self, *_):
        pass
