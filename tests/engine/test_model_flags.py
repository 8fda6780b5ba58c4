"""The flags that change how a model is read."""

import re
import shutil

import pytest
import torch
from support.adapters import save_adapter
from support.models import edit_config, load_reference, reference_scores, tiny_model
from support.refusal import refusal
from support.replies import complete, prompt_scores, random_tokens
from support.server import Server

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_scores_like(server, reference, length=60, **fields):
    tokens = random_tokens(length)
    error = torch.tensor(prompt_scores(server, tokens, **fields)) - reference_scores(reference, tokens)
    assert error.abs().max() < 0.002


def test_without_a_tokenizer_only_ids_pass(tmp_path):
    folder = tiny_model(tmp_path)
    with Server(folder) as server:
        expected = complete(server, [5, 6, 7], max_tokens=8)["token_ids"]
    (folder / "tokenizer.json").unlink()
    with Server(folder, "--skip-tokenizer-init", "--enable-log-requests", "--log-level", "debug") as server:
        choice = complete(server, [5, 6, 7], max_tokens=8, echo=True, logprobs=1, return_token_ids=None)
        assert (choice["text"], choice["token_ids"]) == ("", expected)
        for path, body in [
            ("/v1/completions", {"prompt": "text"}),
            ("/v1/completions", {"prompt": [5], "stop": "a"}),
            ("/v1/completions", {"prompt": [5], "guided_choice": ["a"]}),
            ("/v1/chat/completions", {"messages": [{"role": "user", "content": "text"}]}),
            ("/detokenize", {"tokens": [5]}),
        ]:
            response = server.post(path, body)
            assert response.status_code == 400 and "--skip-tokenizer-init" in response.text, body


def test_disabling_the_window_limits_the_context_to_it(tmp_path):
    folder = tiny_model(tmp_path, "mistral")
    with Server(folder, "--disable-sliding-window") as server:
        assert server.http.get("/v1/models").json()["data"][0]["max_model_len"] == 21
    flags = ["--disable-sliding-window", "--max-model-len", 64, "--dtype", "float32"]
    assert "sliding window" in refusal(folder, *flags)
    with Server(folder, *flags, env={"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}) as server:
        edit_config(folder, sliding_window=None)
        assert_scores_like(server, load_reference(folder))


def test_a_model_without_a_window_keeps_its_context(tiny):
    with Server(tiny, "--disable-sliding-window") as server:
        assert server.http.get("/v1/models").json()["data"][0]["max_model_len"] == 1024


def test_the_config_may_lie_elsewhere(tiny, tmp_path):
    weights = shutil.copytree(tiny, tmp_path / "weights", ignore=shutil.ignore_patterns("config.json"))
    with Server(weights, "--hf-config-path", tiny, "--dtype", "float32") as server:
        assert_scores_like(server, load_reference(tiny))


def test_adapters_apply_only_to_the_target_modules(tiny, tmp_path):
    adapted = save_adapter(tiny, tmp_path, target_modules=["q_proj", "v_proj", "o_proj", "up_proj", "down_proj"])
    with torch.no_grad():
        for name, weight in adapted.named_parameters():
            if re.search(r"(o|up)_proj.lora_B", name):
                weight.zero_()
    flags = ["--dtype", "float32", "--lora-modules", f"a={tmp_path}", "--lora-target-modules"]
    with Server(tiny, *flags, "qkv_proj", "down_proj") as server:
        assert_scores_like(server, adapted, model="a")
    assert "--lora-target-modules" in refusal(tiny, *flags, "k_proj")
