"""The chat page, in headless Chromium."""

import base64
import hashlib
import json
import re
import threading

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select
from support.adapters import module_flags, save_adapter
from support.browser import Page, Proxy, open_chromium
from support.conversations import WEATHER, agent_server, call_text, saying
from support.models import tiny_model
from support.proposers import speculation_flags
from support.server import Server, wait_until
from support.vision import data_url, picture

MARKUP = "<img src=x onerror=\"document.title='ran'\"></script><b>&amp;</b>"
ADAPTER = "<i>a&amp;  b</i>"
CODE = 'if a < b:\n\tprint("<b>")'
MARKDOWN = f"""## Plan

Use **bold**, `a<b` and [a link](https://example.com/a).

3. three
   - inner

| Name | Size |
|---|--:|
| x | 12 |

```python
{CODE}
```"""
ALL_STORED = """
const result = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
const all = [];
for (const { name } of await indexedDB.databases()) {
  const database = await result(indexedDB.open(name));
  for (const store of database.objectStoreNames) {
    all.push(await result(database.transaction(store).objectStore(store).getAll()));
  }
}
return JSON.stringify(all);
"""
HOSTILE = """<script>document.title = 'ran'</script>

<iframe src=URL/frame></iframe> <svg onload="document.title='ran'"> <link rel=stylesheet href=URL/style>

![a secret](URL/image) ![](data:image/png;base64,AAAA) ![by name][name]

[one](javascript:document.title='ran') [two](JaVa&#x53;cript:alert(1)) [three](data:text/html,x) [four](/sleep)
[five](URL/link '" onmouseover="alert(1)') <vbscript:x>

```"><img/src=URL/fence>
</code></pre><img src=URL/code>
```

[name]: URL/named
"""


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


def stream(*pieces):
    """A canned reply with a token for each pair of text and whether it was drafted."""
    events = [chunk([(text.encode(), drafted)], content=text) for text, drafted in pieces]
    return 200, "".join(events) + "data: [DONE]\n\n"


def sent(proxy):
    return [message["content"] for message in proxy.requests[-1]["messages"]]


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
    assert page.fetched()[1:] == [f"{proxy.url}/v1/models", f"{proxy.url}/v1/chat/completions"]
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
    assert page.texts(".question, .author, .content") == [MARKUP, ADAPTER, MARKUP.replace("&amp;", "&")]
    assert page.texts("#chats .open") == [MARKUP]
    proxy.canned = 400, json.dumps({"error": {"message": MARKUP}})
    page.ask("Again")
    assert page.texts("#error") == [MARKUP]
    assert page.texts("img, i, b:not(#live b)") == []
    assert page.browser.title == "Outrider"


def test_the_tint_follows_the_servers_flags(page, proxy):
    text = "naïve 日本語 🙂 naïve 日本語 🙂\nnaïve 日本 end"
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


def test_random_bytes_and_special_tokens_are_kept_as_the_server_sent_them(page, proxy):
    proxy.extra = {"seed": 1, "temperature": 2, "max_tokens": 600, "ignore_eos": True}
    page.ask("Hi")
    assert page[".stats"].text.endswith("cut off at the length limit")
    reply = "".join(choice["delta"].get("content") or "" for choice in proxy.choices)
    proxy.canned = stream()
    page.ask("More")
    assert sent(proxy) == ["Hi", reply, "More"]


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
    assert not page[".reasoning"].is_displayed()
    page[".thoughts summary"].click()
    assert page[".reasoning"].is_displayed()
    assert page.runs(".reasoning") == [("Hm", True), (", </", False), ("t", True)]
    assert page.runs(".content") == [("t", True), ("o 日", False), ("本!", True), ("d", False)]
    page.ask("More")
    assert proxy.requests[1]["messages"][1] == {"role": "assistant", "content": "to 日本!d"}


def test_the_servers_reasoning_and_tool_calls_are_folded(browser, tiny):
    with agent_server(tiny) as server, Proxy(server) as proxy:
        proxy.extra = saying("<think>Easy.</think>Four.")
        page = Page(browser, proxy.url)
        page.ask("Two and two?")
        assert page.texts(".reasoning, .content") == ["Easy.", "Four."]

        page["#new-chat"].click()
        page["#toggle-settings"].click()
        page["#tools"].send_keys("[")
        page.ask("Is it cold?")
        assert "not JSON" in page["#error"].text
        tool = {"type": "function", "function": WEATHER}
        page["#tools"].send_keys(json.dumps(tool), "]")
        proxy.extra = saying("<think>Look.</think>" + call_text("weather", city="Oslo"))
        page.ask("")
        assert proxy.requests[-1]["tools"] == [tool]
        assert page[".call summary"].text == "Tool call: weather"
        assert not page[".arguments"].is_displayed()
        page[".call summary"].click()
        assert json.loads(page[".arguments"].text) == {"city": "Oslo"}

        proxy.extra = saying("<think>So.</think>Yes.")
        page[".call textarea"].send_keys("-3")
        page.press(".calls button")
        _, calling, result = proxy.requests[-1]["messages"]
        assert result == {"role": "tool", "tool_call_id": calling["tool_calls"][0]["id"], "content": "-3"}
        assert page.texts(".content") == ["", "Yes."]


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
    assert [text.strip() for text in sent(proxy)] == [*kept, "Next"]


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
    with Server(tiny, "--api-key", "sésame-9", "--override-generation-config.max_new_tokens", 4) as locked:
        page = Page(browser, locked.url)
        page.wait_for("#key")
        page["#cancel-key"].click()
        page.wait_for("#error")
        page["#message"].send_keys("Hi", Keys.ENTER)
        page.wait_for("#key")
        assert not page["#key-refused"].is_displayed()
        page["#key"].send_keys("wrong", Keys.ENTER)
        page.wait_for("#key-refused")
        page["#key"].send_keys("sésame-9", Keys.ENTER)
        page.wait_until_idle()
        assert "tokens/s" in page[".stats"].text
        assert browser.execute_script("return localStorage.length + sessionStorage.length + document.cookie") == "0"
        stored = browser.execute_script(ALL_STORED)
        assert '"Hi"' in stored and "same-9" not in stored
        page["#toggle-live"].click()
        wait_until(lambda: page["#cache b"].text.endswith("%"), "the metrics")
    page.wait_for("#live-error")
    page.ask("Still there?")
    assert "could not be reached" in page["#error"].text
    assert page.draft() == "Still there?"


def test_a_phone_sees_the_end_of_a_long_reply_without_scrolling_sideways(page, proxy):
    phone = {"width": 340, "height": 600, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        proxy.extra = saying(f"{'m' * 400}\n\n    {'m' * 80}\n\n|{'m' * 80}|b|\n|-|-|\n|c|d|")
        page.ask("Hi")
        scroller = page["#scroller"].get_property
        assert scroller("scrollHeight") > scroller("clientHeight")
        wait_until(lambda: scroller("scrollHeight") - scroller("scrollTop") <= scroller("clientHeight") + 1, "the end")
        assert max(page["html"].get_property("scrollWidth"), scroller("scrollWidth")) <= phone["width"]
        assert not page["#sidebar"].is_displayed()
        page["#toggle-chats"].click()
        page["#chats .open"].click()
        assert not page["#sidebar"].is_displayed()
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_streamed_markdown_and_its_copy_buttons(page, proxy):
    resume = threading.Event()

    def events():
        for character in MARKDOWN:
            if character == "\t":
                resume.wait()
            yield chunk([(character.encode(), False)], content=character)
        yield "data: [DONE]\n\n"

    proxy.canned = 200, events()
    page["#message"].send_keys("Hi", Keys.ENTER)
    page.wait_for_texts("article[aria-busy] pre", ["if a < b:"])
    table = page["table"]
    resume.set()
    page.wait_until_idle()
    assert page["table"] == table  # A finished block is not drawn again, which would drop a selection.
    shown = {"h2": ["Plan"], "strong": ["bold"], "p code": ["a<b"], "a[href='https://example.com/a']": ["a link"]}
    shown |= {"ol[start='3'] ul li": ["inner"], "th": ["Name", "Size"], "td": ["x", "12"], "pre": [CODE]}
    assert {selector: page.texts(f".content {selector}") for selector in shown} == shown
    assert len(page.texts(".content > *")) == 5
    assert page["td + td"].value_of_css_property("text-align") == "right"

    def copied_by(button):
        page[button].click()
        page["#message"].clear()
        page["#message"].send_keys(Keys.CONTROL, "v")
        return page.draft()

    # The clipboard is written some time after the click.
    wait_until(lambda: copied_by("figure .copy") == CODE, "the code to be copied")
    page.browser.execute_script("delete Navigator.prototype.clipboard")  # As over plain HTTP from another machine.
    wait_until(lambda: copied_by(".reply-actions .copy") == MARKDOWN, "the reply to be copied")
    assert page.browser.get_log("browser") == []


def test_the_tint_survives_markdown(page, proxy):
    source = "1. «1» **a«b**c» \\*«d» [e](http://f)«f»\n\n|g|«g»|\n|-|-|\n|«h»|h|\n\n> ```i\n> «i»\n> i«j»\n> ```"
    proxy.canned = stream(*[(text, index % 2 == 1) for index, text in enumerate(re.split("[«»]", source))])
    page.ask("Hi")
    tinted = "".join(f"«{text}»" if drafted else text for text, drafted in page.runs(".content"))
    assert tinted == "«1» a«bc» *«d» e«f»g«gh»h«i»\ni«j»"


def test_hostile_markdown_stays_inert(page, proxy):
    proxy.canned = stream(*[(line, False) for line in HOSTILE.replace("URL", proxy.url).splitlines(keepends=True)])
    page.ask("Hi")
    assert page.fetched()[1:] == [f"{proxy.url}/v1/models", f"{proxy.url}/v1/chat/completions"]
    for _ in ("as it came", "as it was stored"):
        script = "return [...document.querySelectorAll('.content *')].map((e) => [e.localName, e.getAttributeNames()])"
        tags, attributes = zip(*page.browser.execute_script(script), strict=True)
        assert set(tags) == {"p", "span", "a", "figure", "figcaption", "button", "pre", "code"}
        assert set().union(*attributes) == {"class", "dir", "type", "href", "title", "target", "rel"}
        links = page.browser.execute_script("return [...document.links].map((link) => link.href)")
        assert links == [f"{proxy.url}/{name}" for name in ("image", "named", "link")]
        assert page[".content p"].text == HOSTILE.splitlines()[0]
        assert page.browser.title == "Outrider"
        assert page.browser.get_log("browser") == []  # So the policy had nothing to block.
        page.reload()
        page.wait_for_texts(".question", ["Hi"])


def test_chats_are_there_after_a_reload(page, proxy):
    proxy.canned = stream(("**Bold** and ", False), ("drafted", True))
    Select(page["#model"]).select_by_index(1)
    page["#toggle-settings"].click()
    page["#system"].send_keys("Be brief.")
    page.ask("First")
    transcript = page["#transcript"].get_property("innerHTML")
    page["#new-chat"].click()
    page["#system"].clear()
    Select(page["#model"]).select_by_index(0)
    page.ask("Second")

    page.reload()
    page.wait_for_texts(".question", ["Second"])
    assert page.texts("#chats .open") == ["Second", "First"]
    page["#chats li:last-child .open"].click()
    page.wait_for_texts(".question", ["First"])
    assert page["#transcript"].get_property("innerHTML") == transcript
    page.ask("More")
    assert sent(proxy) == ["Be brief.", "First", "**Bold** and drafted", "More"]
    assert proxy.requests[-1]["model"] == ADAPTER

    page["#chats li:first-child .delete"].click()
    page.browser.switch_to.alert.accept()
    page.wait_for_texts("#chats .open, article", ["Second"])
    assert "First" not in page.browser.execute_script(ALL_STORED)


def test_a_reload_in_the_middle_of_a_reply_keeps_its_start(page, proxy):
    proxy.extra = {"guided_regex": "([a-z]{5} )+", "ignore_eos": True, "min_tokens": 200_000}
    page["#message"].send_keys("Go on", Keys.ENTER)
    wait_until(lambda: "Go on" in page.browser.execute_script(ALL_STORED), "the start to be stored")
    page.reload()
    page.wait_for_texts(".question", ["Go on"])
    assert page[".content"].text and page[".stats"].text.endswith("interrupted")


def test_two_tabs_do_not_overwrite_each_other(page, proxy):
    proxy.canned = stream(("Yes.", False))
    page.ask("Shared")
    browser, first, url = page.browser, page.browser.current_window_handle, page.browser.current_url
    browser.switch_to.new_window("tab")
    try:
        browser.get(url)
        page.wait_for_texts(".question", ["Shared"])
        page.ask("From the second")
    finally:
        browser.close()
        browser.switch_to.window(first)
    page.ask("From the first")
    stored = browser.execute_script(ALL_STORED)
    assert "From the first" in stored and "From the second" in stored
    assert browser.current_url != url


@pytest.mark.parametrize(
    ("method", "error", "message"),
    [
        ("IDBObjectStore.prototype.put", "QuotaExceededError", "full"),
        ("IDBDatabase.prototype.transaction", "SecurityError", "blocked"),
    ],
)
def test_storage_that_fails_loses_nothing(page, proxy, method, error, message):
    proxy.canned = stream(("Yes.", False))
    page.browser.execute_script(f"window.real = {method}; {method} = () => {{ throw new DOMException('', '{error}') }}")
    page.ask("One")
    assert f"storage is {message}" in page["#storage"].text
    page.press("#new-chat")
    page["#chats .open"].click()
    page.wait_for_texts(".question, .content", ["One", "Yes."])
    page["#new-chat"].click()
    page.browser.execute_script(f"{method} = window.real")
    page.ask("Two")
    assert not page["#storage"].is_displayed()
    page.reload()
    assert page.texts("#chats .open") == ["Two", "One"]


def test_edit_and_regenerate(page, proxy):
    proxy.canned = stream(("Old.", False))
    page.ask("One")
    page.ask("Two")
    proxy.canned = stream(("New.", False))
    page.press("article:last-child .regenerate")
    assert sent(proxy) == ["One", "Old.", "Two"]
    assert page.texts(".question, .content") == ["One", "Old.", "Two", "New."]

    proxy.canned = 503, "{}"
    page[".edit"].click()
    page.ask(" more", ".editor textarea")
    assert page.texts(".question, .content") == ["One", "Old.", "Two", "New."]
    proxy.canned = stream(("Edited.", False))
    page.press(".editor .primary")
    assert sent(proxy) == ["One more"]
    page.reload()
    page.wait_for_texts(".question, .content", ["One more", "Edited."])


def test_attached_text_and_images(page, proxy, tmp_path):
    image = picture(64, 48)
    image.save(tmp_path / "a.png")
    (tmp_path / "b.md").write_text("é\n```\n", encoding="utf-8")
    (tmp_path / "c.txt").write_text("Not wanted")
    (tmp_path / "d.bin").write_bytes(b"\xff\0")
    page["#files"].send_keys("\n".join(str(tmp_path / name) for name in ("a.png", "b.md", "c.txt", "d.bin")))
    page.wait_for("#error")
    assert page["#error"].text.startswith("d.bin is neither")
    page["#attached button:last-child"].click()
    page.ask("What are these?")  # This model reads no images.
    assert page["#error"].is_displayed() and len(page.texts("#attached button")) == 2

    proxy.canned = stream(("Files.", False))
    page.ask("")
    text = "b.md:\n````\né\n```\n````\n\nWhat are these?"
    content = [{"type": "image_url", "image_url": {"url": data_url(image)}}, {"type": "text", "text": text}]
    assert sent(proxy) == [content]
    page.reload()
    page.wait_for_texts("article .file", ["b.md"])
    wait_until(lambda: page["article img"].get_property("naturalWidth") == 64, "the stored image")
    page.press(".regenerate")
    assert len(proxy.requests) == 3 and sent(proxy) == [content]


def test_the_live_view_follows_the_metrics(page, proxy, server):
    names = ["kv_cache_usage_perc", "num_requests_running", "num_requests_waiting", "generation_tokens_total"]
    names += ["prefix_cache_hits_total", "prefix_cache_queries_total"]
    names += ["spec_decode_num_accepted_tokens_total", "spec_decode_num_draft_tokens_total"]
    real = server.http.get("/metrics").text
    assert all(f"\nvllm:{name}{{" in real for name in names)

    def metrics(*values):
        return "".join(
            f'vllm:{name}{{model_name="a}} 7"}} {value}\n' for name, value in zip(names, values, strict=True)
        )

    proxy.metrics = metrics(0, 0, 0, 1000, 0, 100, 10, 100)
    page["#toggle-live"].click()
    page.wait_for_texts("#acceptance small", ["10% since the start"])
    proxy.metrics = metrics(0.25, 3, 1, "2e+03", 50, 200, 100, 200)
    tiles = ["25%", "3 running, 1 waiting", "50%", "25% since the start", "90%", "50% since the start"]
    page.wait_for_texts(":is(#cache, #hits, #acceptance) :is(b, small)", tiles)
    assert 0 < float(page["#throughput small"].text.removeprefix("peak ")) <= 1010  # Samples are a second apart.
