"""/inference/v1/generate. The oracles are Transformers' filters and routers."""

import base64
import io
import json

import numpy
import pytest
import torch
import transformers
from support.gpu import SMALL_CACHE, emulated, outrider
from support.models import TOKENS, load_reference, reference_logits, tiny_model
from support.proposers import speculation_flags
from support.replies import complete, random_tokens
from support.server import Server

pytestmark = pytest.mark.filterwarnings("ignore")

PATH = "/inference/v1/generate"
PROMPT = random_tokens(40)
DENSE_BETWEEN = {"num_hidden_layers": 3, "mlp_only_layers": [1]}
MASKS = ("--return-sampling-mask", "--logprobs-mode", "processed_logprobs", "--dtype", "float32")


def generate(server, prompt=PROMPT, **params):
    response = server.post(PATH, {"token_ids": prompt, "sampling_params": {"seed": 1, "ignore_eos": True} | params})
    assert response.status_code == 200, response.text
    return response.json()["choices"]


@pytest.fixture(scope="module", params=["cpu", "gpu"])
def masking(tiny, request):
    with Server(tiny, *MASKS, *SMALL_CACHE, env=emulated() if request.param == "gpu" else {}) as server:
        yield server


@pytest.mark.parametrize(
    ("params", "warper"),
    [
        ({"top_k": 7}, transformers.TopKLogitsWarper(7)),
        ({"top_k": 999, "top_p": 0.8}, transformers.TopPLogitsWarper(0.8)),
        ({"top_k": 99, "min_p": 0.1}, transformers.MinPLogitsWarper(0.1)),
    ],
)
def test_masks_are_what_the_filters_keep(tiny, masking, params, warper):
    (choice,) = generate(masking, max_tokens=5, temperature=0.7, logprobs=2, **params)
    logits = reference_logits(load_reference(tiny), PROMPT + choice["token_ids"])[len(PROMPT) - 1 : -1, :TOKENS]
    expected = warper(None, logits / 0.7).log_softmax(-1)
    assert choice["sampling_mask"] == [row.isfinite().nonzero()[:, 0].tolist() for row in expected]
    for row, token, entry in zip(expected, choice["token_ids"], choice["logprobs"]["content"], strict=True):
        assert entry["token_id"] == entry["top_logprobs"][0]["token_id"] == token and len(entry["top_logprobs"]) <= 3
        assert entry["logprob"] == pytest.approx(float(row[token]), abs=0.002)


def test_it_answers_as_a_completion_does(masking):
    params = {"max_tokens": 6, "temperature": 1, "top_k": 9, "seed": 1, "ignore_eos": True}
    first, second = generate(masking, n=2, **params)
    assert first["token_ids"] == complete(masking, PROMPT, **params)["token_ids"] != second["token_ids"]
    assert first["logprobs"] is first["routed_experts"] is None and first["finish_reason"] == "length"
    stream = masking.post(PATH, {"token_ids": PROMPT, "sampling_params": params, "stream": True}).text
    chunks = [json.loads(line[6:])["choices"][0] for line in stream.splitlines() if line.startswith("data: {")]
    for key in "token_ids", "sampling_mask":
        assert [item for chunk in chunks for item in chunk[key]] == first[key]
    (greedy,) = generate(masking, max_tokens=2, temperature=0)
    assert greedy["sampling_mask"] == [[token] for token in greedy["token_ids"]]
    assert generate(masking, max_tokens=1, temperature=1)[0]["sampling_mask"] is None


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"sampling_params": {}}, "token_ids"),
        ({"token_ids": [1]}, "sampling_params"),
        ({"token_ids": [10**6], "sampling_params": {}}, "token_ids"),
        ({"token_ids": [1], "sampling_params": {"logprobs": 21}}, "logprobs"),
        ({"token_ids": [1], "sampling_params": {"top_p": 0.9}}, "top_k"),
        ({"token_ids": [1], "sampling_params": {}, "features": {"a": 1}}, "features"),
    ],
)
def test_bad_requests(masking, body, field):
    response = masking.post(PATH, body)
    assert response.status_code == 400 and response.json()["error"]["param"] == field


def test_it_is_off_unless_asked_for(tiny, tiny_server, masking):
    assert "--enable-scale-out" in tiny_server.post(PATH, {}).json()["error"]["message"]
    assert "processed_logprobs" in outrider("serve", tiny, "--return-sampling-mask").stderr
    assert masking.http.get(PATH).status_code == 405
    assert masking.http.get("/version").json()["version"].startswith("0.32.0+outrider.")


@pytest.mark.parametrize(
    ("flags", "gpu"), [((), False), (("-pp", 3, "-tp", 2, "-ep"), False), (("--cpu-expert-layers", 1), True)], ids=str
)
def test_routed_experts_are_the_routers_choices(flags, gpu, tmp_path):
    model = tiny_model(tmp_path, "qwen3_5_moe_text" if gpu else "qwen3_moe", **{} if gpu else DENSE_BETWEEN)
    flags += ("--enable-return-routed-experts", "--dtype", "float32", *SMALL_CACHE)
    drafts = speculation_flags({"method": "ngram"}, adaptive=False)

    def routed(**params):
        (choice,) = generate(server, max_tokens=12, allowed_token_ids=[64, 65], **params)
        return choice["token_ids"], numpy.load(io.BytesIO(base64.b64decode(choice["routed_experts"])))

    with Server(model, *flags, *drafts, "--max-num-batched-tokens", 25, env=emulated() if gpu else {}) as server:
        tokens, experts = routed()
        assert (routed()[1] == experts).all() and (routed(routed_experts_prompt_start=33)[1] == experts[33:]).all()
    with torch.no_grad():
        scores = load_reference(model)(torch.tensor([PROMPT + tokens[:-1]]), output_router_logits=True).router_logits
    expected = [layer.topk(2).indices.sort().values for layer in scores]
    if not gpu:
        expected.insert(1, torch.zeros_like(expected[0]))
    assert experts.tolist() == torch.stack(expected, 1).tolist()
