"""Headless Chromium, the chat page in it, and a reverse proxy that stands between it and a server."""

import contextlib
import itertools
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from support.server import wait_until


def open_chromium():
    """With both paths given Selenium downloads nothing, and the browser can resolve no name."""
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert browser and driver, "install the packages chromium and chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage", "no-proxy-server"):
        options.add_argument(f"--{flag}")
    options.add_argument("--window-size=1200,900")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


class Page:
    """The chat page, with nothing stored."""

    def __init__(self, browser, url):
        self.browser = browser
        browser.get("about:blank")
        origin = "/".join(url.split("/")[:3])  # An earlier test may have had this port.
        browser.execute_cdp_cmd("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "indexeddb"})
        for log in ("browser", "performance"):
            browser.get_log(log)
        browser.get(url)

    def __getitem__(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
        return self.browser.execute_script(script, selector)

    def runs(self, selector):
        """The text of an element, cut where the tint changes."""
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => [e.textContent, e.className])"
        spans = self.browser.execute_script(script, f"{selector} span[class]")
        groups = itertools.groupby(spans, lambda span: span[1] == "drafted")
        return [("".join(text for text, _ in group), drafted) for drafted, group in groups]

    def fetched(self):
        events = [json.loads(entry["message"])["message"] for entry in self.browser.get_log("performance")]
        urls = [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]
        return [url for url in urls if not url.startswith("data:")]

    def wait_for_models(self):
        wait_until(lambda: self.texts("option"), "the list of models")
        return self

    def wait_for(self, selector):
        wait_until(self[selector].is_displayed, selector)

    def wait_for_texts(self, selector, texts):
        wait_until(lambda: self.texts(selector) == texts, f"{selector} to be {texts}")

    def wait_until_idle(self):
        wait_until(lambda: not self.texts("#send[hidden], #chats[aria-busy]"), "the reply to end and be stored")

    def ask(self, question, field="#message"):
        self[field].send_keys(question, Keys.ENTER)
        self.wait_until_idle()

    def press(self, selector):
        self[selector].click()
        self.wait_until_idle()

    def reload(self):
        self.browser.refresh()
        self.wait_for_models().wait_until_idle()

    def draft(self):
        return self["#message"].get_property("value")


class Proxy(ThreadingHTTPServer):
    """Serves the Server `upstream` below a prefix, and records chat requests and the choices of their replies.

    `extra` fields are added to those requests. If `canned` is a status and a body, it answers them instead.
    That body is text, or yields pieces of it. If `metrics` is text, it answers /metrics.
    """

    PREFIX = "/team/llm"

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream
        self.url = f"http://127.0.0.1:{self.server_port}{self.PREFIX}"
        self.extra, self.canned, self.metrics = {}, None, None
        self.requests, self.choices = [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.metrics and self.path == f"{Proxy.PREFIX}/metrics":
            self._begin(200, {})
            self.wfile.write(self.server.metrics.encode())
            return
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
            for piece in [body] if isinstance(body, str) else body:
                self.wfile.write(piece.encode())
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
