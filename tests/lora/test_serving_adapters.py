"""Loading, unloading, naming and refusing adapters."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.adapters import module_flags, save_adapter
from support.models import tiny_model
from support.refusal import refusal
from support.replies import NO_SPECULATION, answer, complete, random_tokens
from support.server import Server, wait_until

pytestmark = pytest.mark.filterwarnings("ignore")

UPDATING = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}
REQUEST = {"prompt": random_tokens(40), "max_tokens": 8, "logprobs": 1}


@pytest.fixture(scope="module")
def folders(tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("adapters")
    for seed, name in enumerate("ab"):
        save_adapter(tiny, root / name, seed)
    return {name: root / name for name in "ab"}


@pytest.fixture(scope="module")
def server(tiny, folders):
    with Server(tiny, *module_flags(folders), "--max-lora-rank", 8, env=UPDATING) as running:
        yield running


def load(server, name, path, **fields):
    return server.post("/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(path)} | fields)


def reply_of(server, name, **fields):
    return answer(server, REQUEST | {"model": name} | fields)


def test_load_list_replace_and_unload(server, folders):
    assert load(server, "new", folders["a"]).status_code == 200
    (listed,) = [model for model in server.client.models.list() if model.id == "new"]
    assert (listed.root, listed.parent) == (str(folders["a"]), server.model)
    assert reply_of(server, "new") == reply_of(server, "a")
    assert load(server, "new", folders["b"]).status_code == 400
    assert load(server, "new", folders["b"], load_inplace=True).status_code == 200
    assert reply_of(server, "new") == reply_of(server, "b") != reply_of(server, "a")
    assert load(server, "new", folders["b"] / "nothing", load_inplace=True).status_code == 404
    assert reply_of(server, "new") == reply_of(server, "b")
    unloads = [server.post("/v1/unload_lora_adapter", {"lora_name": "new"}).status_code for _ in range(2)]
    assert unloads == [200, 404]
    assert server.post("/v1/completions", REQUEST | {"model": "new"}).status_code == 404
    assert load(server, server.model, folders["a"]).status_code == 400


def test_a_running_request_finishes_on_the_weights_that_it_began_with(server, folders):
    fields = {"max_tokens": 900, "ignore_eos": True, "n": 24, "temperature": 1, "seed": 1}
    load(server, "changing", folders["a"])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(reply_of, server, "changing", **fields)
        wait_until(lambda: 'running_lora_adapters="changing"' in server.http.get("/metrics").text, "the request")
        assert load(server, "changing", folders["b"], load_inplace=True).status_code == 200
        server.post("/v1/unload_lora_adapter", {"lora_name": "changing"})
        assert not running.done()
    assert running.result() == reply_of(server, "a", **fields | {"n": 1})


def test_the_routes_need_permission(tiny, folders):
    with Server(tiny, *module_flags(folders), "--max-loras", 3) as closed:
        assert load(closed, "new", folders["a"]).status_code == 404
        assert closed.post("/v1/unload_lora_adapter", {"lora_name": "a"}).status_code == 404
        assert 'max_lora="3"' in closed.http.get("/metrics").text


def edit_settings(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tensors(folder, edit):
    tensors = load_file(folder / "adapter_model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "adapter_model.safetensors")


def cut_off(folder):
    path = folder / "adapter_model.safetensors"
    path.write_bytes(path.read_bytes()[:-9])


QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
DAMAGE = {
    "IA3": lambda folder: edit_settings(folder, peft_type="IA3"),
    "layer_replication": lambda folder: edit_settings(folder, layer_replication=[[0, 1]]),
    "pissa": lambda folder: edit_settings(folder, init_lora_weights="pissa_niter_4"),
    "olora": lambda folder: edit_settings(folder, init_lora_weights="OLoRA"),
    "no tensors for it": lambda folder: edit_tensors(
        folder, lambda t: [t.pop(name) for name in list(t) if ".3." in name]
    ),
    "--max-lora-rank": lambda folder: edit_settings(folder, r=9),
    "[4, 100] where [3, 100]": lambda folder: edit_settings(folder, r=3),
    "lora_magnitude_vector": lambda folder: edit_settings(folder, use_dora=True),
    "regular expression": lambda folder: edit_settings(folder, rank_pattern={"(": 2}),
    "adapter_model.safetensors": cut_off,
    "adapter_config.json": lambda folder: (folder / "adapter_config.json").unlink(),
    "holds no tensors": lambda folder: edit_tensors(folder, dict.clear),
    "lacks lora_B": lambda folder: edit_tensors(folder, lambda tensors: tensors.pop(f"{QUERY}.lora_B.weight")),
    "not finite": lambda folder: edit_tensors(folder, lambda t: t[f"{QUERY}.lora_A.weight"].fill_(torch.nan)),
    "vision.fc": lambda folder: edit_tensors(folder, lambda t: t.update({"vision.fc.lora_A.weight": torch.ones(1)})),
    "another model": lambda folder: save_adapter(tiny_model(folder / "other", hidden_size=48), folder),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_adapter_is_refused_and_the_server_goes_on(server, folders, cause, tmp_path):
    folder = shutil.copytree(folders["a"], tmp_path / "bad")
    DAMAGE[cause](folder)
    response = load(server, "bad", folder)
    assert response.status_code == 400 and cause in response.json()["error"]["message"], response.text
    assert server.post("/v1/completions", REQUEST | {"model": "bad"}).status_code == 404
    assert reply_of(server, "a") != reply_of(server, None)


def test_raw_names_a_changed_mode_and_a_yaml_entry_do_no_harm(tiny, server, folders, tmp_path):
    folder = shutil.copytree(folders["a"], tmp_path / "raw")
    tensors = load_file(folder / "adapter_model.safetensors")
    raw = {"_orig_mod." + name.replace(".weight", ".default.weight"): tensor for name, tensor in tensors.items()}
    save_file(raw, folder / "adapter_model.safetensors")
    (tmp_path / "serve.yaml").write_text(f"lora-modules:\n  - name: raw\n    path: {folder}\n")
    with Server(tiny, "--config", tmp_path / "serve.yaml") as running:
        (folder / "adapter_model.safetensors").chmod(0o444)
        assert reply_of(running, "raw") == reply_of(server, "a")


def test_a_tied_model_needs_both_sides_of_a_resized_vocabulary(tmp_path):
    base = tiny_model(tmp_path / "base", tie_word_embeddings=True)
    save_adapter(
        base, tmp_path / "a", added_tokens=5, modules_to_save=["lm_head"], save={"save_embedding_layers": False}
    )
    assert "lacks the resized model.embed_tokens" in refusal(base, *module_flags({"a": tmp_path / "a"}))


def test_added_tokens_json_alone_extends_the_models_tokenizer(tiny, tmp_path):
    save_adapter(tiny, tmp_path, added_tokens=4)
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    (tmp_path / "added_tokens.json").write_text('{"<new>": 274}')
    with Server(tiny, *module_flags({"own": tmp_path})) as running:
        assert complete(running, "a<new>", model="own", allowed_token_ids=[274], max_tokens=2)["text"] == "<new><new>"
        assert running.post("/tokenize", {"model": "own", "prompt": "a<new>"}).json()["tokens"] == [64, 274]


def test_a_bad_adapter_stops_the_start(tiny, folders, tmp_path):
    cut_off(shutil.copytree(folders["a"], tmp_path / "bad"))
    assert "adapter_model.safetensors" in refusal(tiny, "--lora-modules", f"bad={tmp_path / 'bad'}")
    assert "NAME=PATH" in refusal(tiny, "--lora-modules", folders["a"])


def test_files_that_change_are_never_served_under_the_old_name(tiny, folders, tmp_path):
    folder = shutil.copytree(folders["a"], tmp_path / "a")
    with Server(tiny, *module_flags({"a": folder})) as running:
        shutil.copytree(folders["b"], folder, dirs_exist_ok=True)
        assert "have changed" in running.post("/v1/completions", REQUEST | {"model": "a"}).text
        assert reply_of(running, None)["finish_reason"] == "length"


def test_an_evicted_adapter_is_known_by_its_contents(tiny, folders, tmp_path):
    folder = shutil.copytree(folders["a"], tmp_path / "a")
    weights = folder / "adapter_model.safetensors"
    status = weights.stat()
    with Server(
        tiny, *module_flags({"a": folder, "b": folders["b"]}), "--max-loras", 1, "--max-cpu-loras", 1
    ) as running:
        first = reply_of(running, "a")
        reply_of(running, "b")
        os.utime(weights, (1, 1))
        assert reply_of(running, "a") == first
        reply_of(running, "b")
        weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
        os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert "have changed" in running.post("/v1/completions", REQUEST | {"model": "a"}).text


def test_the_resolver_stays_inside_its_folder(tiny, server, folders, tmp_path):
    shutil.copytree(folders["a"], tmp_path / "root/team/a")
    outside = shutil.copytree(folders["b"], tmp_path / "outside")
    (tmp_path / "root/link").symlink_to(outside)
    with Server(tiny, "--enable-lora", env={"VLLM_LORA_RESOLVER_CACHE_DIR": str(tmp_path / "root")}) as resolving:
        assert reply_of(resolving, "team/a") == reply_of(server, "a")
        shutil.copytree(folders["b"], tmp_path / "root/team/a", dirs_exist_ok=True)
        assert reply_of(resolving, "team/a") == reply_of(server, "b")
        for name in ["../outside", "team/../../outside", str(outside), "link", "team", ".", "team/a\0"]:
            assert resolving.post("/v1/completions", REQUEST | {"model": name}).status_code == 404, name


def test_an_adapter_brings_its_tokenizer_and_chat_template(tiny, tmp_path):
    save_adapter(tiny, tmp_path, added_tokens=4)
    (tmp_path / "chat_template.jinja").write_text("<added274>{{ messages[0].content }}")
    chat = {"messages": [{"role": "user", "content": "a"}]}
    with Server(tiny, *module_flags({"own": tmp_path})) as running:
        assert running.post("/tokenize", chat | {"model": "own"}).json()["tokens"] == [274, 64]
        assert running.post("/tokenize", chat).json()["tokens"][0] == 257
    with Server(tiny, *module_flags({"own": tmp_path}), "--chat-template", "{{ '<added275>' }}") as running:
        assert running.post("/tokenize", chat | {"model": "own"}).json()["tokens"] == [275]


def test_steady_traffic_on_one_adapter_starves_no_other(tiny, folders):
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            complete(running, [1, 2], model="a", max_tokens=200, ignore_eos=True)

    with (
        Server(tiny, *module_flags(folders), "--max-loras", 1, *NO_SPECULATION) as running,
        ThreadPoolExecutor() as pool,
    ):
        running.http.timeout = 60
        for _ in range(4):
            pool.submit(keep_busy)
        try:
            wait_until(lambda: running.metrics()["vllm:num_requests_running"] > 1, "the traffic")
            assert reply_of(running, "b") != reply_of(running, None)
        finally:
            stop.set()


@pytest.mark.unsanitized
def test_a_thousand_adapters_cost_only_the_resident_ones(tiny, tmp_path):
    save_adapter(tiny, tmp_path, r=256)
    size = (tmp_path / "adapter_model.safetensors").stat().st_size // 2
    with Server(tiny, *module_flags({f"n{i}": tmp_path for i in range(1000)}), "--max-cpu-loras", 4) as running:
        assert len(running.http.get("/v1/models").json()["data"]) == 1001
        first = reply_of(running, "n0")
        assert all(reply_of(running, f"n{i}") == first for i in range(1, 200))
        assert psutil.Process(running.process.pid).memory_info().rss < 60 * size
