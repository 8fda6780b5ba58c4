"""The chat page, in headless Chromium."""

import base64
import hashlib
import json
import re

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from support.adapters import module_flags, save_adapter
from support.browser import Proxy, open_chromium
from support.conversations import agent_server, saying
from support.models import tiny_model
from support.proposers import speculation_flags
from support.server import Server, wait_until

MARKUP = "<img src=x onerror=\"document.title='ran'\"></script><b>&amp;</b>"
ADAPTER = "<i>a&amp;  b</i>"


class Page:
    def __init__(self, browser, url):
        self.browser = browser
        for log in ("browser", "performance"):
            browser.get_log(log)
        browser.get(url)

    def __getitem__(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
        return self.browser.execute_script(script, selector)

    def runs(self, selector):
        script = "return [...document.querySelector(arguments[0]).children].map((e) => [e.textContent, e.className])"
        return [(text, name == "drafted") for text, name in self.browser.execute_script(script, selector)]

    def wait_for_models(self):
        wait_until(lambda: self.texts("option"), "the list of models")
        return self

    def wait_for(self, selector):
        wait_until(self[selector].is_displayed, selector)

    def ask(self, question):
        self["#message"].send_keys(question, Keys.ENTER)
        self.wait_for("#send")

    def draft(self):
        return self["#message"].get_property("value")


@pytest.fixture(scope="module")
def browser():
    with open_chromium() as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    # The context is so long that a reply which ignores the end token lasts until it is stopped.
    model = tiny_model(tmp_path_factory.mktemp("endless"), max_position_embeddings=1 << 18)
    adapter = tmp_path_factory.mktemp("adapter")
    save_adapter(model, adapter)
    drafts = speculation_flags({"method": "ngram", "adaptive": False, "num_speculative_tokens": 3})
    with Server(
        model, "--served-model-name", "base", "--threads", 1, *drafts, *module_flags({ADAPTER: adapter})
    ) as run:
        yield run


@pytest.fixture
def proxy(server):
    with Proxy(server) as running:
        running.extra = {"guided_choice": ["Hello."]}
        yield running


@pytest.fixture
def page(browser, proxy):
    return Page(browser, proxy.url).wait_for_models()


def chunk(tokens, finish=None, **delta):
    """An event whose tokens are pairs of bytes and whether they were drafted."""
    logprobs = {"content": [{"bytes": list(token)} for token, _ in tokens]}
    choice = {"delta": delta, "logprobs": logprobs, "drafted": [flag for _, flag in tokens], "finish_reason": finish}
    return f"data: {json.dumps({'choices': [choice]})}\n\n"


def test_the_policy_allows_only_the_page_itself(server):
    reply = server.http.get("/")
    policy = dict(rule.split(" ", 1) for rule in reply.headers["Content-Security-Policy"].split("; "))
    for tag in ("script", "style"):
        source = re.search(f"<{tag}[^>]*>(.*)</{tag}>", reply.text, re.DOTALL)[1]
        digest = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
        assert policy[f"{tag}-src"] == f"'sha256-{digest}'"
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert reply.headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize("suffix", ["", "/", "/?a=b#c"])
def test_every_request_stays_below_the_prefix(browser, proxy, suffix):
    page = Page(browser, proxy.url + suffix).wait_for_models()
    page.ask("Hi")
    assert page.texts(".content") == ["Hello."]
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]
    fetched = [url for url in urls if not url.startswith("data:")]
    assert fetched[1:] == [f"{proxy.url}/v1/models", f"{proxy.url}/v1/chat/completions"]
    assert browser.get_log("browser") == []  # Where a breach of the policy would show.


def test_history_settings_and_new_chat(page, proxy):
    page["#message"].send_keys("One", Keys.SHIFT, Keys.ENTER)
    page.ask("line more")
    assert "temperature" not in proxy.requests[0]
    page["#toggle-settings"].send_keys(Keys.ENTER)
    page["#system"].send_keys("Be brief.", Keys.TAB, "0")
    page.ask("Two")
    turns = [("system", "Be brief."), ("user", "One\nline more"), ("assistant", "Hello."), ("user", "Two")]
    assert [(message["role"], message["content"]) for message in proxy.requests[1]["messages"]] == turns
    assert proxy.requests[1]["temperature"] == 0
    page["#new-chat"].click()
    page.ask("Three")
    assert [message["content"] for message in proxy.requests[2]["messages"]] == ["Be brief.", "Three"]
    assert page.texts(".question") == ["Three"]


def test_markup_stays_text(page, proxy):
    proxy.extra = {"guided_choice": [MARKUP]}
    assert page.texts("option") == ["base", ADAPTER]
    Select(page["#model"]).select_by_index(1)
    page.ask(MARKUP)
    assert proxy.requests[0]["model"] == ADAPTER
    assert page.texts(".question, .author, .content") == [MARKUP, ADAPTER, MARKUP]
    proxy.canned = 400, json.dumps({"error": {"message": MARKUP}})
    page.ask("Again")
    assert page.texts("#error") == [MARKUP]
    assert page.texts("img, b, i") == []
    assert page.browser.title == "Outrider"


def test_the_tint_follows_the_servers_flags(page, proxy):
    text = "naïve 日本語 🙂 naïve 日本語 🙂\n  naïve 日本 end"
    proxy.extra = {"guided_choice": [text]}
    page.ask("Hi")
    flags = [flag for choice in proxy.choices for flag in choice.get("drafted", [])]
    by_byte = iter(flags)  # This tokenizer has a token for each byte.
    expected = [(character, all([next(by_byte) for _ in character.encode()])) for character in text]
    assert {drafted for _, drafted in expected} == {False, True}
    assert [(character, drafted) for run, drafted in page.runs(".content") for character in run] == expected
    stats = re.match(r"[\d.]+ tokens/s · (\d+) tokens · (\d+)% drafted", page[".stats"].text)
    assert int(stats[1]) == len(flags)
    assert int(stats[2]) == pytest.approx(100 * sum(flags) / len(flags), abs=0.5)

    tint = page[".content .drafted"].value_of_css_property("background-color")
    page["#tint"].click()
    assert page[".content .drafted"].value_of_css_property("background-color") == "rgba(0, 0, 0, 0)" != tint


def test_random_bytes_and_special_tokens_show_as_the_server_sent_them(page, proxy):
    proxy.extra = {"seed": 1, "temperature": 2, "max_tokens": 600, "ignore_eos": True}
    page.ask("Hi")
    assert page.texts(".content") == ["".join(choice["delta"].get("content") or "" for choice in proxy.choices)]
    assert page[".stats"].text.endswith("cut off at the length limit")


def test_reasoning_and_text_that_is_not_its_tokens(page, proxy):
    events = [
        chunk([(b"<think>", False)]),
        ": a comment that keeps the connection alive\n\n",
        chunk([(b"Hm", True), (b", </", False)], reasoning="Hm, "),
        chunk([], reasoning="</t"),
        chunk([(b"t", True), (b"</think>\n\n", False), (b"t", True)], content="t"),
        chunk([(b"o \xe6", False), (b"\x97", True)], content="o "),
        chunk([(b"\xa5\xe6\x9c", True), (b"\xac", True), (b"<|pad|>", False), (b"!", True)], content="日本!"),
        chunk([(b"d", False), (b"<|end|>", True)], "stop", content="d"),
    ]
    proxy.canned = 200, "".join(events) + "data: [DONE]\n\n"
    page.ask("Hi")
    assert page[".reasoning"].is_displayed()
    assert page.runs(".reasoning") == [("Hm", True), (", </", False), ("t", True)]
    assert page.runs(".content") == [("t", True), ("o 日", False), ("本!", True), ("d", False)]
    page.ask("More")
    assert proxy.requests[1]["messages"][1] == {"role": "assistant", "content": "to 日本!d"}


def test_the_servers_reasoning_is_shown_apart(browser, tiny):
    with agent_server(tiny) as server, Proxy(server) as proxy:
        proxy.extra = saying("<think>Easy.</think>Four.")
        page = Page(browser, proxy.url)
        page.ask("Two and two?")
        assert page.texts(".reasoning, .content") == ["Easy.", "Four."]


@pytest.mark.parametrize("control", ["#stop", "Escape", "#new-chat"])
def test_stopping_ends_the_request_on_the_server(page, proxy, server, control):
    def aborted():
        return float(re.search(r'finished_reason="abort".* (\S+)', server.http.get("/metrics").text)[1])

    before = aborted()
    proxy.extra = {"guided_regex": "([a-z]{5} )+", "ignore_eos": True, "min_tokens": 200_000}
    page["#message"].send_keys("Go on", Keys.ENTER)
    wait_until(lambda: page.texts(".content") != [""], "the reply to begin")
    page["#message"].send_keys(Keys.ESCAPE) if control == "Escape" else page[control].click()
    wait_until(lambda: aborted() == before + 1, "the server to abort")
    page.wait_for("#send")
    assert not page["#error"].is_displayed()

    kept = page.texts(".question, .content")
    assert len(kept) == (0 if control == "#new-chat" else 2)
    assert all(stats.endswith("stopped") for stats in page.texts(".stats"))
    proxy.canned = 200, "data: [DONE]\n\n"
    page.ask("Next")
    assert [message["content"] for message in proxy.requests[1]["messages"]] == [*kept, "Next"]


def test_a_refused_message_returns_to_the_composer(page, proxy):
    page["#toggle-settings"].click()
    page["#temperature"].send_keys("-1")
    page.ask("Keep me")
    assert "temperature" in page["#error"].text
    assert (page.draft(), page.texts("article")) == ("Keep me", [])
    page["#temperature"].clear()
    proxy.canned = 502, "<h1>Bad gateway</h1>"
    page.ask("")
    assert "502" in page["#error"].text
    proxy.canned = None
    page.ask("")
    assert proxy.requests[-1]["messages"] == [{"role": "user", "content": "Keep me"}]
    assert not page["#error"].is_displayed()


@pytest.mark.parametrize(
    ("ending", "message"), [("", "connection was lost"), ('data: {"error": {"message": "it broke"}}\n\n', "it broke")]
)
def test_a_broken_stream_keeps_what_came(page, proxy, ending, message):
    proxy.canned = 200, chunk([(b"So far", False)], content="So far") + ending
    page.ask("Hi")
    assert message in page["#error"].text
    assert page.texts(".question, .content") == ["Hi", "So far"]
    assert page[".stats"].text.endswith("interrupted")


def test_the_key_is_asked_for_until_it_is_right(browser, tiny):
    with Server(tiny, "--api-key", "sésame", "--override-generation-config.max_new_tokens", 4) as locked:
        page = Page(browser, locked.url)
        page.wait_for("#key")
        page["#cancel-key"].click()
        page.wait_for("#error")
        page["#message"].send_keys("Hi", Keys.ENTER)
        page.wait_for("#key")
        assert not page["#key-refused"].is_displayed()
        page["#key"].send_keys("wrong", Keys.ENTER)
        page.wait_for("#key-refused")
        page["#key"].send_keys("sésame", Keys.ENTER)
        page.wait_for("#send")
        assert "tokens/s" in page[".stats"].text
        assert browser.execute_script("return localStorage.length + sessionStorage.length + document.cookie") == "0"
    page.ask("Still there?")
    assert "could not be reached" in page["#error"].text
    assert page.draft() == "Still there?"


def test_a_phone_sees_the_end_of_a_long_reply_without_scrolling_sideways(page, proxy):
    phone = {"width": 340, "height": 600, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        proxy.extra = {"guided_choice": ["m" * 800]}
        page.ask("Hi")
        scroller = page["#scroller"].get_property
        assert scroller("scrollHeight") > scroller("clientHeight")
        wait_until(lambda: scroller("scrollHeight") - scroller("scrollTop") <= scroller("clientHeight") + 1, "the end")
        assert max(page["html"].get_property("scrollWidth"), scroller("scrollWidth")) <= phone["width"]
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
