"""Beams against Transformers', and the best of several samples."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from outrider import LLM, SamplingParams
from outrider.lora.request import LoRARequest
from outrider.sampling_params import BeamSearchParams, StructuredOutputsParams
from support.adapters import save_adapter
from support.models import END, load_reference, tiny_model
from support.server import Server, wait_until

PROMPTS = [[7], list(range(30, 63)), list(range(100, 147))]


def often_ending(folder, family="llama"):
    """Its end token is likely enough that beams end at different lengths."""
    reference = load_reference(tiny_model(folder, family, tie_word_embeddings=False))
    with torch.no_grad():
        reference.lm_head.weight[END] *= 3
    reference.save_pretrained(folder)
    return reference


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return folder, often_ending(folder)


def expected_beams(reference, prompt, width, **settings):
    rows = reference.generate(
        input_ids=torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        **{"num_beams": width, "num_return_sequences": width, "max_new_tokens": 24, "pad_token_id": END} | settings,
    )[:, len(prompt) :].tolist()
    return [row[: row.index(END) + 1] if END in row else row for row in rows]


def search(llm, width, lora=None, **settings):
    params = SamplingParams(n=width, use_beam_search=True, max_tokens=24, logprobs=1, **settings)
    outputs = llm.generate(PROMPTS, params, use_tqdm=False, lora_request=lora)
    return [[(beam.token_ids, beam.logprobs) for beam in output.outputs] for output in outputs]


def tokens_of(searches):
    return [[tokens for tokens, _ in beams] for beams in searches]


@pytest.mark.parametrize("width", [2, 5])
def test_beams_equal_transformers(model, width):
    llm = LLM(model[0], dtype="float32")
    lengths = set()
    for settings in {}, {"length_penalty": 0.0}, {"length_penalty": 2.5}, {"early_stopping": True}:
        expected = [expected_beams(model[1], prompt, width, **settings) for prompt in PROMPTS]
        assert tokens_of(search(llm, width, **settings)) == expected, settings
        lengths |= {len(beam) for beams in expected for beam in beams}
    assert len(lengths) > 3


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "qwen3_next"])
def test_beams_keep_their_bits_in_any_room(family, tmp_path, monkeypatch):
    reference = often_ending(tmp_path, family)
    expected = search(LLM(tmp_path, dtype="float32"), 4)
    assert tokens_of(expected) == [expected_beams(reference, prompt, 4) for prompt in PROMPTS]
    cramped = [
        {"max_num_seqs": 1},
        {"max_num_seqs": 3, "max_num_batched_tokens": 7},
        {"block_size": 4, "num_gpu_blocks_override": 22, "max_model_len": 72},
        {"enable_prefix_caching": False},
    ]
    for overlaps in False, True:
        if overlaps:
            monkeypatch.setenv("OUTRIDER_FORCE_ASYNC", "1")
        for options in cramped:
            assert search(LLM(tmp_path, dtype="float32", **options), 4) == expected, options


def test_beam_search_with_an_adapter(model, tmp_path):
    adapted, prompt = save_adapter(model[0], tmp_path), PROMPTS[1]
    llm = LLM(model[0], dtype="float32", enable_lora=True)
    lora = LoRARequest("adapter", 1, str(tmp_path))
    (output,) = llm.beam_search([{"prompt_token_ids": prompt}], BeamSearchParams(3, 24), lora)
    assert [beam.tokens for beam in output.sequences] == [prompt + beam for beam in expected_beams(adapted, prompt, 3)]
    best = output.sequences[0]
    scores = adapted(input_ids=torch.tensor([best.tokens])).logits[0, len(prompt) - 1 : -1].log_softmax(1)
    assert best.cum_logprob == pytest.approx(
        scores[range(len(scores)), best.tokens[len(prompt) :]].sum().item(), abs=1e-3
    )
    assert best.text == llm.get_tokenizer().decode(best.tokens, skip_special_tokens=True)


def test_beams_follow_a_grammar(model):
    llm = LLM(model[0], dtype="float32")
    form = StructuredOutputsParams(choice=["red", "green", "grey"])
    (output,) = llm.generate("a", SamplingParams(n=4, use_beam_search=True, structured_outputs=form), use_tqdm=False)
    texts = [beam.text for beam in output.outputs]
    assert sorted(texts[:3]) == ["green", "grey", "red"] and texts[3] == texts[2]


def test_best_of_keeps_the_likeliest_samples(model):
    llm = LLM(model[0], dtype="float32")
    (every,) = llm.generate("a", SamplingParams(n=6, seed=1, logprobs=0), use_tqdm=False)
    (best,) = llm.generate("a", SamplingParams(n=2, best_of=6, seed=1), use_tqdm=False)
    ranked = sorted(every.outputs, key=lambda sample: -sample.cumulative_logprob)
    assert [(one.index, one.text, one.logprobs) for one in best.outputs] == [(i, ranked[i].text, None) for i in (0, 1)]


def test_the_server_searches_beside_others_and_forgets_a_client_that_leaves(model):
    expected = [expected_beams(model[1], prompt, 4)[:2] for prompt in PROMPTS]
    body = {
        "prompt": PROMPTS,
        "use_beam_search": True,
        "n": 2,
        "best_of": 4,
        "max_tokens": 24,
        "return_token_ids": True,
    }
    endless = {"prompt": "a", "max_tokens": 400, "ignore_eos": True}
    with Server(model[0], "--dtype", "float32", "--max-num-seqs", 6) as server, ThreadPoolExecutor() as pool:
        others = [pool.submit(server.post, "/v1/completions", endless) for _ in range(3)]
        choices = server.post("/v1/completions", body).json()["choices"]
        assert [choice["token_ids"] for choice in choices] == sum(expected, [])
        assert all(other.result().is_success for other in others)
        with server.http.stream("POST", "/v1/completions", json=body | {"stream": True}) as stream:
            events = [json.loads(line[6:]) for line in stream.iter_lines() if line.startswith("data: {")]
        assert sorted(event["choices"][0]["token_ids"] for event in events) == sorted(sum(expected, []))
        wide = endless | {"use_beam_search": True, "n": 200, "stream": True}
        with server.http.stream("POST", "/v1/completions", json=wide):
            wait_until(lambda: server.metrics()["vllm:num_requests_waiting"] > 0, "the search to fork")
        gauges = "num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"
        wait_until(lambda: not any(server.metrics()[f"vllm:{name}"] for name in gauges), "the search to end")
