"""Weights that give NaN fail the requests that meet them, and leave nothing for others to meet."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import openai
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.adapters import module_flags, save_adapter
from support.proposers import PROPOSERS, speculation_flags
from support.replies import NO_SPECULATION, all_at_once, answer, complete, one_by_one
from support.server import Server, wait_until

pytestmark = pytest.mark.filterwarnings("ignore")

POISON, POISON_TEXT = 7, "("
OPENING = list(range(10, 50))
SOUND = [
    {"prompt": OPENING[:length], "max_tokens": 24, "logprobs": 2, "logit_bias": {POISON: -100}, "ignore_eos": True}
    | {"temperature": length % 2, "seed": 1}
    for length in (3, 16, 33, 40)
]
FEW_BLOCKS = ("--num-gpu-blocks-override", 24, "--max-model-len", 128, "--block-size", 16)  # So each is used again.


def edit_tensors(folder, edit):
    (file,) = [path for path in Path(folder).iterdir() if path.suffix in (".safetensors", ".bin", ".pt")]
    load, save = (load_file, save_file) if file.suffix == ".safetensors" else (torch.load, torch.save)
    tensors = load(file)
    edit(tensors)
    save(tensors, file)


def spoiled(model, folder, edit):
    edit_tensors(shutil.copytree(model, folder), edit)
    return folder


@pytest.fixture(scope="module")
def poisoned(tiny, tmp_path_factory):
    """One token's embedding is NaN."""
    folder = tmp_path_factory.mktemp("poisoned") / "model"
    return spoiled(tiny, folder, lambda tensors: tensors["model.embed_tokens.weight"][POISON].fill_(torch.nan))


@pytest.fixture(scope="module")
def expected(tiny):
    with Server(tiny, *NO_SPECULATION) as server:
        return one_by_one(server, SOUND)


def assert_fails(server, request):
    response = server.post("/v1/completions", request)
    assert response.status_code == 500 and "not finite" in response.text, response.text


def assert_only_these_fail(server, doomed, expected):
    for _ in range(2):  # The second round finds the blocks of the first.
        with ThreadPoolExecutor(len(doomed)) as pool:
            failures = [pool.submit(assert_fails, server, request) for request in doomed]
            assert all_at_once(server, SOUND) == expected
            for failure in failures:
                failure.result()
    assert server.metrics()["vllm:prefix_cache_hits_total"] > 0 and server.http.get("/health").is_success
    wait_until(lambda: server.metrics()["vllm:kv_cache_usage_perc"] == 0, "every block to come back")


@pytest.mark.parametrize(
    "flags",
    [(), ("--kv-cache-dtype", "fp8"), ("-q", "int8"), ("--dtype", "float16"), ("--tensor-parallel-size", 2)],
    ids=lambda flags: " ".join(map(str, flags)),
)
def test_a_token_whose_weights_are_nan(tiny, poisoned, flags):
    with Server(tiny, *flags, *NO_SPECULATION) as server:
        expected = one_by_one(server, SOUND)
    doomed = [{"prompt": [*OPENING[:length], POISON, *OPENING, *OPENING]} for length in (0, 16, 20, 33)]
    doomed.append({"prompt": OPENING, "allowed_token_ids": [POISON]})
    with Server(poisoned, *flags, *FEW_BLOCKS) as server:
        assert_only_these_fail(server, doomed, expected)


@pytest.mark.parametrize("flags", [(), ("-q", "int8"), ("-q", "int4"), ("-q", "fp8")], ids=" ".join)
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_quantizing_does_not_hide_one_bad_weight(tiny, tmp_path, flags, value):
    def spoil_one(tensors):
        tensors["model.layers.1.mlp.down_proj.weight"][5, 9] = value

    with Server(spoiled(tiny, tmp_path / "model", spoil_one), *flags) as server:
        assert_fails(server, SOUND[0])


def test_an_adapter_that_overflows(tiny, expected, tmp_path):
    """One that holds a NaN itself is refused when it is loaded."""
    for name in ("sound", "wild"):
        save_adapter(tiny, tmp_path / name)
    edit_tensors(tmp_path / "wild", lambda tensors: [tensor.mul_(1e30) for tensor in tensors.values()])
    with Server(tiny, *module_flags({name: tmp_path / name for name in ("sound", "wild")}), *FEW_BLOCKS) as server:
        adapted = answer(server, SOUND[-1] | {"model": "sound"})
        assert_only_these_fail(server, [request | {"model": "wild"} for request in SOUND], expected)
        assert answer(server, SOUND[-1] | {"model": "sound"}) == adapted


@pytest.mark.parametrize("method", ["draft_model", "medusa", "mlp_speculator", "eagle", "eagle3"])
@pytest.mark.parametrize("adaptive", [False, True])
def test_a_draft_of_nan_changes_no_reply(tiny, expected, tmp_path, method, adaptive):
    config = PROPOSERS[method](tiny, tmp_path / "draft")
    edit_tensors(
        config["model"], lambda tensors: [t.fill_(torch.nan) for t in tensors.values() if t.is_floating_point()]
    )
    with Server(tiny, *speculation_flags(config, adaptive=adaptive, num_speculative_tokens=3), *FEW_BLOCKS) as server:
        for _ in range(2):
            assert all_at_once(server, SOUND) == expected


def test_a_drafted_token_whose_weights_are_nan_changes_no_reply(tiny, poisoned, expected, tmp_path):
    def always_guess_it(tensors):
        tensors["model.embed_tokens.weight"][:, 0] = 1000
        tensors["lm_head.weight"].zero_()[POISON, 0] = 1

    config = {"model": str(spoiled(tiny, tmp_path / "draft", always_guess_it))}
    request = {"prompt": OPENING, "max_tokens": 24, "logprobs": 1}
    with Server(tiny, *NO_SPECULATION) as server:
        plain = answer(server, request)
    assert POISON not in plain["token_ids"]
    with Server(poisoned, *speculation_flags(config, adaptive=False, num_speculative_tokens=3), *FEW_BLOCKS) as server:
        assert complete(server, **request)["usage"]["completion_tokens_details"]["rejected_prediction_tokens"] > 0
        assert answer(server, request) == plain and all_at_once(server, SOUND) == expected


def test_the_clients_raise_a_failure_in_mid_stream(poisoned):
    def assert_breaks_off(pieces, error):
        text = ""
        with pytest.raises(error, match="not finite"):
            for piece in pieces:
                text += piece
        assert text in ("o", "ok", "ok(")  # The error takes the place of its step's text.

    messages = [{"role": "user", "content": "Hello"}]
    with Server(poisoned) as server:
        common = {"model": server.model, "stream": True, "extra_body": {"guided_choice": [f"ok{POISON_TEXT}no"]}}
        chat = server.client.chat.completions.create(messages=messages, **common)
        assert_breaks_off((chunk.choices[0].delta.content or "" for chunk in chat), openai.APIError)
        events = server.client.responses.create(input=messages, **common)
        assert_breaks_off((getattr(event, "delta", "") for event in events), openai.APIError)
        http = anthropic.DefaultHttpxClient(trust_env=False)
        client = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, http_client=http)
        events = client.messages.create(messages=messages, max_tokens=9, **common)
        texts = (event.delta.text for event in events if event.type == "content_block_delta")
        assert_breaks_off(texts, anthropic.APIStatusError)


def test_the_highest_temperatures_give_no_nan(tiny):
    """A NaN in the draft's confidence would change no reply, but UBSan reports it."""
    hot = {"prompt": OPENING, "max_tokens": 24, "seed": 1, "allowed_token_ids": [5, 6, 8], "top_p": 0.9, "logprobs": 0}
    flags = *speculation_flags({"model": str(tiny)}), "--logprobs-mode", "processed_logprobs"
    with Server(tiny, *flags) as server:
        reply = complete(server, **hot, temperature=3e38)
    assert set(reply["token_ids"]) == {5, 6, 8}
    assert reply["logprobs"]["token_logprobs"] == pytest.approx([-math.log(3)] * 24)
