"""Pausing, sleeping and replacing weights. The oracle for new weights is a server that started with them."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.adapters import save_adapter
from support.gpu import emulated
from support.models import tiny_model
from support.proposers import PROPOSERS, speculation_flags
from support.replies import all_at_once, answer, complete, varied_requests
from support.server import Server, wait_until

SHORT = {"prompt": "Once upon a time", "max_tokens": 8, "logprobs": 1, "ignore_eos": True}
ENDLESS = {"prompt": "Once", "max_tokens": 12000, "ignore_eos": True, "temperature": 1, "seed": 1, "speculation": False}
LONG_CONTEXT = "--hf-overrides", '{"max_position_embeddings": 32768}'


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return [tiny_model(tmp_path_factory.mktemp("weights"), "llama", seed=seed) for seed in (0, 1)]


@pytest.fixture
def server(models):
    with Server(models[0], "--dev-mode", *LONG_CONTEXT) as running:
        yield running


def control(server, path, **body):
    response = server.post(path, body)
    assert response.status_code == 200, response.text


def wait_for(server, metric, count):
    wait_until(lambda: server.metrics()[f"vllm:num_requests_{metric}"] == count, f"{count} {metric}")


def generated(server):
    return server.metrics()["vllm:generation_tokens_total"]


def test_a_pause_during_a_sleep_that_waits_is_kept(server):
    with ThreadPoolExecutor(2) as pool:
        pool.submit(complete, server, **ENDLESS)
        wait_for(server, "running", 1)
        asleep = pool.submit(control, server, "/sleep?mode=wait")
        control(server, "/pause?mode=wait")
        asleep.result()
    control(server, "/wake_up")
    assert server.http.get("/is_paused").json() == {"is_paused": True}


@pytest.mark.parametrize(("stop", "go_on"), [("/pause", "/resume"), ("/sleep", "/wake_up")])
def test_a_request_that_is_kept_has_the_same_reply(server, stop, go_on):
    with ThreadPoolExecutor(2) as pool:
        kept = pool.submit(complete, server, **ENDLESS)
        wait_for(server, "running", 1)
        control(server, f"{stop}?mode=keep")
        state = "is_paused" if stop == "/pause" else "is_sleeping"
        assert server.http.get(f"/{state}").json() == {state: True}
        before = generated(server)
        later = pool.submit(answer, server, SHORT)
        wait_for(server, "waiting", 1 if stop == "/pause" else 2)
        assert generated(server) == before < ENDLESS["max_tokens"] and server.http.get("/health").is_success
        control(server, go_on)
        assert later.result() == answer(server, SHORT)
        assert kept.result()["token_ids"] == complete(server, **ENDLESS)["token_ids"]


@pytest.mark.parametrize(("query", "reason"), [("", "abort"), ("?mode=wait", "length")])
def test_what_a_pause_does_to_a_running_request(server, query, reason):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(complete, server, **ENDLESS)
        wait_for(server, "running", 1)
        control(server, f"/pause{query}")
        assert server.metrics()["vllm:num_requests_running"] == 0
        assert running.result()["finish_reason"] == reason
    assert server.post("/pause?mode=later", {}).status_code == 400


@pytest.mark.parametrize(("query", "reason"), [("", "abort"), ("?mode=wait", "length")])
def test_a_request_that_has_outlived_an_update_is_still_an_earlier_one(server, models, query, reason):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(complete, server, **ENDLESS)
        wait_for(server, "running", 1)
        control(server, "/pause?mode=keep")
        control(server, "/update_weights", weight_dir=str(models[1]))
        control(server, f"/pause{query}")
        assert running.result()["finish_reason"] == reason


def test_a_client_may_leave_while_the_engine_sleeps(server):
    control(server, "/sleep")
    with server.connect() as connection:
        body = json.dumps(SHORT)
        head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        connection.sendall(f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode())
        wait_for(server, "waiting", 1)
    wait_for(server, "waiting", 0)


@pytest.mark.parametrize(
    ("family", "proposer", "flags"),
    [
        ("llama", "eagle3", ()),
        ("qwen3_5_text", "ngram", ("-q", "int8")),
        ("mixtral", "draft_model", ("-tp", 2)),
        ("llama", "eagle", ("--device", "cuda", "--max-model-len", 128)),
    ],
)
def test_new_weights_answer_as_a_new_server_does(family, proposer, flags, tmp_path):
    old, new = (tiny_model(tmp_path / f"model{seed}", family, seed=seed) for seed in (0, 1))
    save_adapter(old, tmp_path / "adapter", use_dora=True, target_modules=["o_proj"])
    flags += (*speculation_flags(PROPOSERS[proposer](old, tmp_path / "draft")), "--dev-mode", "--enable-lora")
    flags += ("--lora-modules", f"tuned={tmp_path / 'adapter'}")
    env = emulated() if "cuda" in flags else None
    requests = [*varied_requests(3, longest_prompt=40, most_tokens=6), SHORT | {"model": "tuned"}]
    with Server(new, *flags, env=env) as server:
        expected = all_at_once(server, requests)
    with Server(old, *flags, env=env) as server:
        assert all_at_once(server, requests) != expected
        before = generated(server)
        control(server, "/update_weights", weight_dir=str(new))
        assert generated(server) == before
        assert all_at_once(server, requests) == expected
        shutil.rmtree(new)  # Trainers keep only their latest.
        control(server, "/sleep")
        control(server, "/wake_up")
        assert all_at_once(server, requests) == expected


def test_a_running_request_goes_on_from_its_tokens_with_the_new_weights(server, models):
    with ThreadPoolExecutor(1) as pool:
        mixed = pool.submit(complete, server, **ENDLESS | {"temperature": 0})
        wait_for(server, "running", 1)
        control(server, "/pause?mode=keep")
        count = int(generated(server))
        control(server, "/update_weights", weight_dir=str(models[1]))
        control(server, "/resume")
        reply = mixed.result()
    start = reply["prompt_token_ids"] + reply["token_ids"][:count]
    assert complete(server, start, max_tokens=20, ignore_eos=True)["token_ids"] == reply["token_ids"][count:][:20]


def test_a_failed_update_leaves_the_old_weights(server, models, tmp_path):
    expected = answer(server, SHORT)
    cut = shutil.copytree(models[1], tmp_path / "cut")
    (cut / "model.safetensors").write_bytes((cut / "model.safetensors").read_bytes()[:-100])
    for folder in cut, tmp_path, tmp_path / "absent", tiny_model(tmp_path / "wider", "llama", hidden_size=96):
        response = server.post("/update_weights", {"weight_dir": str(folder)})
        assert response.status_code == 400 and "are not updated" in response.text
        assert answer(server, SHORT) == expected


def test_weights_that_are_overwritten_during_sleep_are_not_mixed(models, tmp_path):
    shutil.copytree(models[0], tmp_path, dirs_exist_ok=True)
    with Server(models[1]) as other, Server(tmp_path, "--dev-mode") as server:
        control(server, "/sleep")
        shutil.copyfile(models[1] / "model.safetensors", tmp_path / "model.safetensors")
        assert "have been overwritten" in server.post("/wake_up", {}).text
        control(server, "/update_weights", weight_dir=str(tmp_path))
        assert answer(server, SHORT) == answer(other, SHORT)


def test_what_trainers_ask_about_the_server(models):
    with Server(models[0], "--dev-mode", "--enable-lora", "--max-lora-rank", 8, "--dtype", "float32") as server:
        config = server.http.get("/server_info?config_format=json").json()["vllm_config"]
        assert config["model_config"]["dtype"] == "torch.float32" and config["model_config"]["quantization"] is None
        assert config["lora_config"]["max_lora_rank"] == 8 and config["parallel_config"]["data_parallel_size"] == 1
        assert server.http.get("/get_world_size").json() == {"world_size": 1}
