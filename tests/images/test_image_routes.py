"""Images through each API and its real client, and from URLs."""

import contextlib
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import pytest
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from support.browser import Proxy, open_chromium
from support.gpu import outrider
from support.server import Server, binary, wait_until
from support.vision import FAMILIES, data_url, file_of, picture, question, url_question

IMAGE = picture(64, 48)
URL = data_url(IMAGE)
TEXT = "What is this?"
BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": URL.split(",")[1]}}
GREEDY = ("--dtype", "float32", "--override-generation-config", '{"temperature": 0, "max_new_tokens": 6}')


@pytest.fixture(scope="module")
def model(vision_model):
    folder, oracle = vision_model("qwen3_vl")
    prompt, reply, _ = oracle.answer(question(IMAGE, TEXT))
    return folder, prompt, oracle.processor.decode(reply, skip_special_tokens=True)


@pytest.fixture(scope="module")
def server(model):
    with Server(model[0], *GREEDY, "--limit-mm-per-prompt", "image=3,video=0") as server:
        yield server


def chat(server, url):
    response = server.post("/v1/chat/completions", {"messages": url_question(url)})
    return (
        response.json()["choices"][0]["message"]["content"]
        if response.is_success
        else response.json()["error"]["message"]
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_every_tower_serves_several_clients(vision_model, family):
    """Unlike the tests through Python, this runs under the sanitizers."""
    folder, oracle = vision_model(family)
    images = [picture(64, 48), picture(30, 70, 1)]
    expected = [
        oracle.processor.decode(oracle.answer(question(one, TEXT))[1], skip_special_tokens=True) for one in images
    ]
    with Server(folder, *GREEDY) as server, ThreadPoolExecutor(4) as clients:
        assert list(clients.map(lambda image: chat(server, data_url(image)), 2 * images)) == 2 * expected


def test_the_clients_ask_unchanged(server, model):
    _, prompt, expected = model
    reply = server.client.chat.completions.create(model=server.model, messages=url_question(URL))
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (expected, len(prompt))
    assert server.post("/tokenize", {"messages": url_question(URL)}).json()["tokens"] == prompt

    parts = [{"type": "input_image", "image_url": URL, "detail": "auto"}, {"type": "input_text", "text": TEXT}]
    response = server.client.responses.create(model=server.model, input=[{"role": "user", "content": parts}])
    assert response.output_text == expected
    later = server.client.responses.create(model=server.model, input="So?", previous_response_id=response.id)
    assert later.usage.input_tokens > len(prompt)

    claude = anthropic.Anthropic(base_url=server.url, api_key="none")
    messages = [{"role": "user", "content": [BLOCK, {"type": "text", "text": TEXT}]}]
    assert claude.messages.create(model=server.model, messages=messages, max_tokens=6).content[0].text == expected
    assert claude.messages.count_tokens(model=server.model, messages=messages).input_tokens == len(prompt)

    chain = ChatOpenAI(model=server.model, base_url=f"{server.url}/v1", api_key="none")
    assert chain.invoke([HumanMessage(url_question(URL)[0]["content"])]).content == expected


def tool_results(url):
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "1", "content": url_question(url)[0]["content"]}
    yield "/v1/chat/completions", {"messages": [{"role": "assistant", "tool_calls": [call]}, result]}
    output = {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_image", "image_url": url}]}
    yield "/v1/responses", {"input": [{"type": "function_call", "call_id": "1", "name": "look"}, output]}
    used = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {}}]}
    block = {
        "type": "tool_result",
        "tool_use_id": "1",
        "content": [{"type": "image", "source": {"type": "url", "url": url}}],
    }
    yield "/v1/messages", {"messages": [used, {"role": "user", "content": [block]}], "max_tokens": 1}


def test_the_processor_cache_is_counted(server):
    def counts():
        return [server.metrics()[f"vllm:mm_cache_{name}_total"] for name in ("queries", "hits")]

    queries, hits = counts()
    for _ in range(3):
        assert server.post(*next(tool_results(data_url(picture(64, 48, 77))))).is_success
    assert counts() == [queries + 3, hits + 2]


def test_a_tools_image_is_seen_or_else_left_out(server):
    for seed in range(3):
        for url, tokens in (data_url(picture(64, 48, 10 + seed)), 48), ("data:image/png;base64,AAAA", 0):
            before = server.metrics()["vllm:encoded_image_tokens_total"]
            assert server.post(*list(tool_results(url))[seed]).is_success
            assert server.metrics()["vllm:encoded_image_tokens_total"] == before + tokens


def test_limits_on_a_prompt(server):
    def refusal(messages, **fields):
        response = server.post("/v1/chat/completions", {"messages": messages} | fields)
        assert response.status_code == 400
        return response.json()["error"]["message"]

    assert "may have 3 image(s)" in refusal(url_question(URL) * 4)
    assert "the server has room for" in refusal(url_question(URL), mm_processor_kwargs={"min_pixels": 10**6})
    assert "max_pixels" in refusal(url_question(URL), mm_processor_kwargs={"max_pixels": "many"})
    assert "fixed when the server starts" in refusal(url_question(URL), mm_processor_kwargs={"do_normalize": False})
    many = {"images_kwargs": dict.fromkeys(map(str, range(300)), 1)}
    assert "at most 256 keys" in refusal(url_question(URL), mm_processor_kwargs=many)


def test_images_beyond_the_context_can_be_counted_and_truncated(vision_model):
    with Server(vision_model("qwen3_vl")[0], "--max-model-len", "128") as server:
        body = {"messages": url_question(URL) * 3, "max_tokens": 2}
        assert server.post("/v1/chat/completions", body).status_code == 400
        assert server.post("/tokenize", body).json()["count"] > 3 * 48
        assert server.post("/v1/chat/completions", body | {"truncate_prompt_tokens": 100}).is_success


def test_run_batch(model, tmp_path):
    folder, _, expected = model
    line = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": {"messages": url_question(URL)}}
    (tmp_path / "in.jsonl").write_text(json.dumps(line))
    outrider("run-batch", "-i", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl", "--model", folder, *GREEDY)
    reply = json.loads((tmp_path / "out.jsonl").read_text())["response"]["body"]
    assert reply["choices"][0]["message"]["content"] == expected


def test_the_terminal_and_the_page_send_a_file(server, tmp_path):
    IMAGE.save(path := tmp_path / "my picture.png")
    with Proxy(server) as proxy:
        command = [binary(), "chat", "--url", f"{proxy.url}/v1", "--image", path, "-q", TEXT]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        with open_chromium() as browser:
            browser.get(f"{proxy.url}/")
            browser.find_element(By.ID, "files").send_keys(str(path))
            wait_until(lambda: browser.find_elements(By.CSS_SELECTOR, "#attached img"), "the thumbnail")
            browser.find_element(By.ID, "message").send_keys(TEXT, Keys.ENTER)
            wait_until(lambda: "6 tokens" in browser.find_element(By.ID, "transcript").text, "the reply")
            assert browser.find_element(By.CSS_SELECTOR, "article img").get_property("naturalWidth") == 64
    assert [request["messages"] for request in proxy.requests] == [url_question(URL)] * 2


class Site(ThreadingHTTPServer):
    """It has /image, /to/URL, /loop, /endless and /slow."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Pages)
        self.paths, self.released = [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def url(self, path, host="127.0.0.1"):
        return f"http://{host}:{self.server_port}{path}"


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        if self.path == "/slow":
            self.server.released.wait()
        is_moved = self.path.startswith(("/to/", "/loop"))
        self.send_response(302 if is_moved else 404 if self.path == "/absent" else 200)
        self.send_header("Location", self.path.removeprefix("/to/"))
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(file_of(IMAGE))
            while self.path == "/endless":
                self.wfile.write(bytes(2**20))

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with Site() as site:
        yield site
        site.released.set()
        site.shutdown()


def test_by_default_nothing_local_is_read(server, site, tmp_path):
    for host in "127.0.0.1", "localhost", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]", "a@127.0.0.1":
        assert "has no public address" in chat(server, site.url("/image", host)), host
    assert not site.paths
    IMAGE.save(tmp_path / "image.png")
    assert "--allowed-local-media-path" in chat(server, f"file://{tmp_path}/image.png")


def test_what_the_flags_open(model, site, tmp_path):
    folder, _, expected = model
    for name in "open", "open-not":
        (tmp_path / name).mkdir()
        IMAGE.save(tmp_path / name / "an image.png")
    (tmp_path / "open/link.png").symlink_to(tmp_path / "open-not/an image.png")
    flags = "--allowed-media-domains", "127.0.0.1", "--allowed-local-media-path", tmp_path / "open"
    with Server(folder, *GREEDY, *flags, env={"no_proxy": "*"}) as server, ThreadPoolExecutor(12) as pool:
        for url in site.url("/image"), site.url("/to//image"), f"file://{tmp_path}/open/an%20image.png":
            assert chat(server, url) == expected
        for name in "open-not/an image.png", "open/../open-not/an image.png", "open/link.png", "open/none.png", "open":
            assert "no such file within" in chat(server, f"file://{tmp_path}/{name}")
        for path, cause in [
            ("/to/" + site.url("/hidden", "localhost"), "localhost is not among"),
            (f"/to/file://{tmp_path}/open/link.png", "no valid HTTP address"),
            ("/loop", "more than 5 times"),
            ("/absent", "status 404"),
            ("/endless", "over 64 MiB"),
        ]:
            assert cause in chat(server, site.url(path))
        assert "/hidden" not in site.paths

        slow = [pool.submit(chat, server, site.url("/slow")) for _ in range(12)]
        wait_until(lambda: site.paths.count("/slow") >= 8, "the downloads to begin")
        assert chat(server, URL) == expected
        site.released.set()
        assert [reply.result() for reply in slow] == [expected] * 12


def test_a_stream_and_a_small_image_go_on_beside_a_huge_one(vision_model):
    flags = "--mm-processor-kwargs", '{"max_pixels": 2000000}', "--hf-overrides", '{"max_position_embeddings": 32768}'
    with ThreadPoolExecutor(1) as pool, Server(vision_model("qwen3_vl")[0], *flags) as server:
        pool.submit(chat, server, data_url(file_of(picture(1400, 1400), "JPEG")))
        wait_until(lambda: server.metrics()["vllm:num_requests_running"] == 1, "the huge image")
        assert server.post("/v1/chat/completions", {"messages": url_question(URL), "max_tokens": 4}).is_success
        assert server.metrics()["vllm:encoded_image_tokens_total"] == 48
        server.process.kill()
