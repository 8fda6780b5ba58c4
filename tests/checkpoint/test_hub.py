"""Downloads from a mock Hub, with huggingface_hub as the oracle for the cache's layout."""

import contextlib
import dataclasses
import gzip
import hashlib
import json
import os
import pty
import random
import resource
import signal
import subprocess
import time
from urllib.parse import quote

import filelock
import huggingface_hub
import pytest
from checkpoint.mock_hub import COMMIT, REPOSITORY, MockHub, Reply, git_id

from checkpoint import probe

WEIGHTS = random.Random(0).randbytes(300_000)
WEIGHTS_BLOB = hashlib.sha256(WEIGHTS).hexdigest()
STORED = "/storage/model.safetensors"
DESCRIPTIVE = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "additional_chat_templates/tool use.jinja": b"{{ tools }}",
}
NEEDED = DESCRIPTIVE | {"model.safetensors": WEIGHTS}
UNNEEDED = {
    name: name.encode()
    for name in ["README.md", "vocab.json", "pytorch_model.bin", "consolidated.safetensors", "original/config.json"]
}


@pytest.fixture
def hub():
    server = MockHub(NEEDED | UNNEEDED)
    yield server
    server.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hub"


@pytest.fixture
def env(hub, tmp_path):
    return {"HF_ENDPOINT": hub.origin + "/", "HF_HOME": str(tmp_path)}


def fetch(env, source=REPOSITORY, **settings):
    return probe.load(source, env=env, **{"stage": "fetch"} | settings)


def refusal(env, source=REPOSITORY, **settings):
    return probe.refusal(source, env=env, stage="fetch", **settings)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def python_download(hub, cache, **options):
    return huggingface_hub.snapshot_download(REPOSITORY, endpoint=hub.origin, cache_dir=cache, token=False, **options)


def python_file(hub, cache, name):
    return huggingface_hub.hf_hub_download(REPOSITORY, name, endpoint=hub.origin, cache_dir=cache, token=False)


def leave_partial_weights(cache, content):
    blobs = cache / "models--acme--tiny/blobs"
    blobs.mkdir(parents=True)
    (blobs / f"{WEIGHTS_BLOB}.incomplete").write_bytes(content)


def cut(length):
    return lambda _, reply: dataclasses.replace(reply, cut_at=length)


def instead(*reply):
    return lambda *_: Reply(*reply)


def ranges(hub):
    return [request.headers.get("Range") for request in hub.gets(STORED)]


@pytest.mark.parametrize("has_tree", [True, False])
def test_fetches_only_what_is_needed_and_only_once(hub, env, has_tree):
    hub.has_tree = has_tree
    assert contents(fetch(env, stage="describe").folder) == DESCRIPTIVE
    assert contents(fetch(env).folder) == NEEDED
    hub.requests.clear()
    assert fetch(env).log == ""
    assert hub.requests == []


def test_fetches_the_shards_that_the_index_names(hub, env):
    shards = {f"model-0000{i}-of-00006.safetensors": bytes([i]) * 50_000 for i in range(1, 7)}
    index = {"model.safetensors.index.json": json.dumps({"weight_map": dict(enumerate(shards))}).encode()}
    hub.files = UNNEEDED | DESCRIPTIVE | index | shards
    folder = fetch(env).folder
    assert contents(folder) == DESCRIPTIVE | index | shards

    (folder / min(shards)).resolve().unlink()
    hub.requests.clear()
    assert contents(fetch(env).folder) == DESCRIPTIVE | index | shards
    assert len(hub.gets("/storage/")) == 1


@pytest.mark.parametrize(
    ("names", "others", "settings"),
    [
        (["medusa_lm_head.pt"], ["README.md"], {}),
        (["config.json", "pytorch_model.bin"], ["training_args.bin"], {}),
        (["pytorch_model.bin"], ["model.safetensors"], {"format": "pt"}),
        (["tokenizer.model", "vocab.json", "merges.txt"], [], {"stage": "describe"}),
        (
            ["adapter_config.json", "adapter_model.bin", "new_embeddings.safetensors"],
            ["model.safetensors"],
            {"role": "adapter"},
        ),
    ],
)
def test_other_kinds_of_repository(hub, env, names, others, settings):
    hub.files = {name: name.encode() for name in names + others}
    assert contents(fetch(env, **settings).folder) == {name: name.encode() for name in names}


@pytest.mark.parametrize("has_tree", [True, False])
def test_python_client_uses_our_cache(hub, env, cache, has_tree):
    hub.has_tree = has_tree
    folder = fetch(env).folder
    assert python_download(hub, cache, local_files_only=True, allow_patterns=list(NEEDED)) == str(folder)
    scan = huggingface_hub.scan_cache_dir(cache)
    assert scan.warnings == []
    assert [repository.size_on_disk for repository in scan.repos] == [sum(map(len, NEEDED.values()))]

    hub.has_tree = True
    (folder / "model.safetensors").unlink()
    python_download(hub, cache)
    assert contents(folder) == hub.files
    assert len(hub.gets(STORED)) == 1


def test_we_use_the_python_clients_cache(hub, env, cache):
    folder = python_download(hub, cache)
    hub.requests.clear()
    assert str(fetch(env).folder) == folder
    assert hub.requests == []


def test_we_use_a_cache_filled_file_by_file_as_transformers_does(hub, env, cache):
    for name in NEEDED:
        python_file(hub, cache, name)
    for name in ["generation_config.json", "chat_template.jinja"]:
        with pytest.raises(huggingface_hub.errors.EntryNotFoundError):
            python_file(hub, cache, name)
    hub.requests.clear()
    assert contents(fetch(env).folder) == NEEDED
    assert hub.requests == []


def test_partial_snapshot_is_completed_at_its_own_commit(hub, env, cache):
    python_file(hub, cache, "config.json")
    hub.revisions = {"main": "1" * 40, "earlier": COMMIT}
    folder = fetch(env).folder
    assert (folder.name, contents(folder)) == (COMMIT, NEEDED)


def test_snapshot_of_unknown_completeness_serves_while_the_hub_is_down(hub, env, cache):
    for name in NEEDED:
        python_file(hub, cache, name)
    hub.spoil("/", instead(503), times=10)
    hub.requests.clear()
    assert "as it is cached" in fetch(env).log
    assert len(hub.requests) == 1


def test_revisions_share_their_blobs(hub, env, cache):
    hub.revisions["refs/pr/7"] = "7" * 40
    assert fetch(env, revision=COMMIT).folder.name == COMMIT
    assert fetch(env, revision="refs/pr/7").folder.name == "7" * 40
    assert contents(cache / "models--acme--tiny/refs") == {"refs/pr/7": b"7" * 40}
    assert len(hub.gets(STORED)) == 1


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ".cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/xdg"}, "xdg/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/xdg", "HF_HOME": "~/home"}, "home/hub"),
        ({"HF_HOME": "~/home", "HUGGINGFACE_HUB_CACHE": "~/old"}, "old"),
        ({"HUGGINGFACE_HUB_CACHE": "~/old", "HF_HUB_CACHE": "~/new"}, "new"),
        ({"HF_HOME": "$HOME/${JOB}s/$UNSET/${JOB$", "JOB": "$7"}, "$7s/$UNSET/${JOB$/hub"),
    ],
)
def test_place_of_the_cache(hub, tmp_path, variables, expected):
    env = {"HF_ENDPOINT": hub.origin, "HOME": str(tmp_path)} | variables
    assert fetch(env).folder.parents[2] == tmp_path / expected
    assert fetch(env, download_dir=tmp_path / "flag").folder.parents[2] == tmp_path / "flag"


def test_offline(hub, env):
    offline = env | {"HF_HUB_OFFLINE": "Yes"}
    assert "HF_HUB_OFFLINE" in refusal(offline)
    assert hub.requests == []
    fetch(env, stage="describe")
    assert "model.safetensors of acme/tiny is not in the cache" in refusal(offline)
    fetch(env)
    assert contents(fetch(offline).folder) == NEEDED


def test_variables_mean_what_they_do_to_the_python_client(env):
    assert "forbids downloading" in refusal(env | {"TRANSFORMERS_OFFLINE": "1"})
    variables = {"TRANSFORMERS_OFFLINE": "1", "HF_HUB_OFFLINE": "0", "HF_HUB_ETAG_TIMEOUT": "0"}
    assert contents(fetch(env | variables).folder) == NEEDED


def test_a_cache_without_links(hub, env, cache):
    linked = fetch(env, stage="describe").folder
    hub.revisions["next"] = "7" * 40
    plain = fetch(env | {"HF_HUB_DISABLE_SYMLINKS": "1"}, revision="next").folder
    assert (contents(linked), contents(plain)) == (DESCRIPTIVE, NEEDED)
    assert not any(path.is_symlink() for path in plain.rglob("*")) and not list(cache.rglob(f"blobs/{WEIGHTS_BLOB}*"))


def test_backups_are_told_to_skip_the_cache(hub, env, cache, tmp_path):
    fetch(env)
    python_file(hub, tmp_path / "theirs", "config.json")
    assert (tmp_path / "theirs/CACHEDIR.TAG").read_text().startswith((cache / "CACHEDIR.TAG").read_text())


def test_a_snapshot_that_failed_is_not_taken_for_whole(hub, env):
    hub.has_tree = False
    hub.files = {"config.json": b"{}", "vocab.json": b"[]"}
    hub.spoil("/vocab.json", lambda _, reply: reply)
    hub.spoil("/vocab.json", lambda *_: time.sleep(0.2) or Reply(403))
    assert "HTTP 403" in refusal(env, revision=COMMIT)
    assert contents(fetch(env, revision=COMMIT, stage="describe").folder) == hub.files


def test_part_of_a_file_without_a_checksum_is_not_built_on(env, cache):
    leave_partial_weights(cache, b"")
    (cache / f"models--acme--tiny/blobs/{git_id(NEEDED['config.json'])}.incomplete").write_bytes(bytes(9))
    assert contents(fetch(env).folder) == NEEDED


def test_server_that_compresses_unasked(hub, env):
    hub.spoil("/config.json", instead(200, {"Content-Encoding": "gzip"}, gzip.compress(NEEDED["config.json"])))
    assert contents(fetch(env).folder) == NEEDED


def test_resumes_after_more_breaks_than_there_are_retries(hub, env):
    hub.spoil(STORED, cut(1000), times=7)
    assert contents(fetch(env).folder) == NEEDED
    assert ranges(hub) == [None] + [f"bytes={1000 * i}-" for i in range(1, 8)]


@pytest.mark.parametrize(
    ("left", "expected"),
    [(WEIGHTS[:5000], ["bytes=5000-"]), (WEIGHTS, []), (bytes(5000), ["bytes=5000-", None]), (WEIGHTS * 2, [None])],
    ids=["part", "whole", "wrong", "too long"],
)
def test_resumes_what_an_earlier_process_left(hub, env, cache, left, expected):
    leave_partial_weights(cache, left)
    assert contents(fetch(env).folder) == NEEDED
    assert ranges(hub) == expected


def test_server_that_ignores_ranges(hub, env, cache):
    leave_partial_weights(cache, WEIGHTS[:5000])
    hub.spoil(STORED, instead(200, {}, WEIGHTS))
    assert contents(fetch(env).folder) == NEEDED
    assert ranges(hub) == ["bytes=5000-"]


def test_stalled_server_is_asked_again(hub, env):
    hub.spoil(STORED, lambda *_: time.sleep(20) or Reply(503))
    start = time.monotonic()
    assert contents(fetch(env | {"HF_HUB_DOWNLOAD_TIMEOUT": "1"}).folder) == NEEDED
    assert time.monotonic() - start < 15


@pytest.mark.parametrize("headers", [{"Retry-After": 1}, {"RateLimit": '"api";r=0;t=1'}])
def test_waits_as_long_as_a_429_asks(hub, env, headers):
    hub.spoil("/revision/", instead(429, headers))
    assert "trying again in 1.5 s" in fetch(env).log


def test_server_errors_are_retried(hub, env):
    for part in ["/revision/", "/tree/", "/config.json", STORED]:
        hub.spoil(part, instead(503, {}, b"busy"))
    assert contents(fetch(env).folder) == NEEDED


@pytest.mark.parametrize(
    ("part", "reply", "expected"),
    [
        (STORED, (200, {}, bytes(len(WEIGHTS))), "SHA-256"),
        (STORED, (200, {}, b"<html>Log in</html>"), "login page"),
        (STORED, (302, {"Location": STORED}), "redirects without end"),
        (STORED, (403,), "HTTP 403"),
        ("/revision/", (200, {}, b"<html>Log in</html>"), "login page"),
        ("/revision/", (429, {"Retry-After": 86400}), "rate limit"),
        ("/revision/", (200, {}, b'{"sha": "../../../escaped"}'), "did not answer"),
    ],
)
def test_wrong_replies_never_enter_the_snapshot(hub, env, cache, part, reply, expected):
    hub.spoil(part, instead(*reply), times=20)
    message = refusal(env)
    assert expected in message and "signature" not in message
    assert list(cache.rglob("model.safetensors")) == list(cache.rglob("*.incomplete")) == []


def test_redirect_to_a_local_file_is_refused(hub, env, tmp_path):
    (tmp_path / "private").write_bytes(WEIGHTS)
    hub.spoil(STORED, instead(302, {"Location": (tmp_path / "private").as_uri()}))
    assert "not an http" in refusal(env)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_token_file_may_come_from_windows(hub, env, tmp_path, encoding):
    hub.required_token = "hf_test"
    (tmp_path / "token").write_text("hf_test\r\n", encoding=encoding)
    assert contents(fetch(env).folder) == NEEDED


@pytest.mark.parametrize("place", ["flag", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "file"])
def test_token_follows_a_rename_but_never_leaves_the_hub(hub, env, tmp_path, place):
    hub.required_token = "hf_test"
    (tmp_path / "token").write_text("hf_test\n" if place == "file" else "hf_stale")
    settings = {"token": "hf_test"} if place == "flag" else {}
    variables = {place: "hf_test\n"} if place.isupper() else {}
    assert contents(fetch(env | variables, "old/name", **settings).folder) == NEEDED
    assert {request.origin for request in hub.requests if "Authorization" in request.headers} == {hub.origin}
    assert hub.gets(STORED)


def test_gated_repository(hub, env):
    hub.required_token = "hf_test"
    assert f"is gated: request access at {hub.origin}/acme/tiny, and set HF_TOKEN" in refusal(env)
    message = refusal(env | {"HF_TOKEN": "hf_wrong"})
    assert "use a token that is valid" in message and "hf_wrong" not in message
    assert contents(fetch(env | {"HF_TOKEN": "hf_test"}).folder) == NEEDED


@pytest.mark.parametrize("has_tree", [True, False])
def test_an_expired_token_does_not_block_a_public_model(hub, env, has_tree):
    hub.expired_token, hub.has_tree = "hf_expired", has_tree
    result = fetch(env | {"HF_TOKEN": "hf_expired"}, "old/name")
    assert contents(result.folder) == NEEDED
    assert result.log.count("refused the token") == 1 and "hf_expired" not in result.log
    assert {request.origin for request in hub.requests if "Authorization" in request.headers} == {hub.origin}


@pytest.mark.parametrize(("is_private", "cause"), [(False, "is gated"), (True, "if it is private")])
def test_an_expired_token_is_named_where_one_is_needed(hub, env, is_private, cause):
    hub.required_token, hub.expired_token, hub.is_private = "hf_test", "hf_expired", is_private
    message = refusal(env | {"HF_TOKEN": "hf_expired"})
    assert cause in message and "refused the token" in message and "hf_expired" not in message


def test_an_expired_token_is_not_blamed_for_a_wrong_revision(hub, env):
    hub.expired_token = "hf_expired"
    assert "has no revision 'v2'" in refusal(env | {"HF_TOKEN": "hf_expired"}, revision="v2")


def test_a_good_token_without_access_is_not_called_expired(hub, env):
    hub.required_token = "hf_test"
    for name in DESCRIPTIVE:
        hub.spoil(f"/{quote(name)}", instead(403, {"X-Error-Code": "GatedRepo"}))
    message = refusal(env | {"HF_TOKEN": "hf_test"})
    assert "is gated" in message and "expired" not in message


def test_a_token_that_is_refused_once_is_still_used(hub, env):
    hub.required_token = "hf_test"
    hub.spoil("/revision/", instead(401))
    assert contents(fetch(env | {"HF_TOKEN": "hf_test"}).folder) == NEEDED


def test_wrong_names(hub, env, cache):
    assert "'acme/tinny' is neither a folder nor a model" in refusal(env, "acme/tinny")
    assert "has no revision 'v9'" in refusal(env, revision="v9")
    hub.requests.clear()
    assert "is not a revision" in refusal(env, revision="../main")
    for source in ["./acme", "models/acme/tiny", cache / "absent", "acme--tiny", ""]:
        assert "neither a folder (No such file or directory) nor a Hub id" in refusal(env, source)
    assert hub.requests == []
    assert not cache.exists()


def test_unreachable_hub(hub, env):
    hub.close()
    assert "check the network" in refusal(env)


def test_names_from_the_server_stay_inside_the_cache(hub, env, tmp_path):
    hub.files["additional_chat_templates/../../../../../escaped.jinja"] = b"x"
    assert contents(fetch(env, stage="describe").folder) == DESCRIPTIVE

    hub.has_tree = False
    hub.files = {"config.json": b"{}"}
    hub.spoil("/config.json", instead(200, {"ETag": '"../../../escaped"'}, b"{}"))
    assert "no usable size and ETag" in refusal(env, download_dir=tmp_path / "second")

    hub.files = {"model.safetensors.index.json": b'{"weight_map": {"w": "../../../../escaped.safetensors"}}'}
    assert "not a file inside" in refusal(env, download_dir=tmp_path / "third")
    assert list(tmp_path.rglob("escaped*")) == []


def test_download_larger_than_the_disk_is_not_begun(hub, env):
    hub.files = {"model.safetensors": WEIGHTS}
    tree = [{"type": "file", "path": "model.safetensors", "size": 1 << 60, "oid": git_id(WEIGHTS)}]
    hub.spoil("/tree/", instead(200, {}, json.dumps(tree).encode()))
    message = refusal(env)
    assert "needs 1.0 EiB more" in message and "--download-dir" in message
    assert hub.gets(STORED) == []


def test_disk_that_fills_midway(hub, env):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "make room and run again to resume" in refusal(env, preexec_fn=limit_file_size)
    assert contents(fetch(env).folder) == NEEDED
    assert ranges(hub) == [None, "bytes=100000-"]


def test_waits_for_the_python_clients_lock(hub, env, cache):
    leave_partial_weights(cache, b"")
    with filelock.FileLock(cache / f".locks/models--acme--tiny/{WEIGHTS_BLOB}.lock"):
        process = subprocess.Popen(probe.command(REPOSITORY, stage="fetch"), env=env, stderr=subprocess.PIPE, text=True)
        assert any("Waiting for another download" in line for line in process.stderr)
        (cache / f"models--acme--tiny/blobs/{WEIGHTS_BLOB}").write_bytes(WEIGHTS)
    process.communicate(timeout=30)
    assert process.returncode == 0
    assert hub.gets(STORED) == []


def test_processes_that_start_together_download_once(hub, env):
    processes = [subprocess.Popen(probe.command(REPOSITORY, stage="fetch"), env=env) for _ in range(4)]
    assert [process.wait(30) for process in processes] == [0] * 4
    assert len(hub.gets(STORED)) == 1
    assert contents(fetch(env).folder) == NEEDED


def test_bar_appears_only_on_a_terminal(hub, env, tmp_path):
    hub.spoil(STORED, lambda _, reply: time.sleep(0.2) or reply, times=2)
    log = fetch(env, download_dir=tmp_path / "piped").log
    assert "Downloading model.safetensors of acme/tiny (293.0 KiB)" in log and "\r" not in log

    screen, terminal = pty.openpty()
    subprocess.run(probe.command(REPOSITORY, stage="fetch"), env=env, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as output, contextlib.suppress(OSError):  # A terminal ends with an error.
        while piece := output.read(4096):
            shown += piece
    assert b"% of 293.0 KiB" in shown


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxy(hub, env, variable):
    proxy = MockHub({"config.json": b"through the proxy"})
    try:
        assert contents(fetch(env | {variable: proxy.origin}, stage="describe").folder) == proxy.files
        assert hub.requests == []
        assert "has no revision" in refusal(env | {variable: proxy.origin, "NO_PROXY": "127.0.0.1"}, revision="v9")
        assert len(hub.requests) == 1
    finally:
        proxy.close()


def test_private_certificate_authority(tmp_path):
    pem = tmp_path / "hub.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    hub = MockHub(NEEDED, certificate=pem)
    try:
        env = {"HF_ENDPOINT": hub.origin, "HF_HOME": str(tmp_path)}
        assert "SSL_CERT_FILE" in refusal(env)
        for variable in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]:
            assert contents(fetch(env | {variable: str(pem)}, download_dir=tmp_path / variable).folder) == NEEDED
    finally:
        hub.close()
