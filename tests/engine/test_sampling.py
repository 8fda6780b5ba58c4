"""Sampling against Transformers' logits processors, and the stop rules."""

import collections

import pytest
import torch
import transformers as hf
from support.models import END, TOKENS, load_reference, reference_logits
from support.replies import complete, random_tokens
from support.server import Server

PROMPT = random_tokens(20)


@pytest.fixture(scope="module")
def server(tiny):
    flags = ["--dtype", "float32", "--logprobs-mode", "processed_logprobs", "--max-logprobs", -1]
    with Server(tiny, *flags, "--return-tokens-as-token-ids") as running:
        yield running


@pytest.fixture(scope="module")
def reference(tiny):
    return load_reference(tiny)


def frequency_penalty(frequency, presence):
    def process(tokens, scores):
        counts = torch.bincount(tokens[0, len(PROMPT) :], minlength=scores.shape[1])
        return scores - frequency * counts - presence * (counts > 0)

    return process


CASES = {
    "temperature": ({"temperature": 0.6}, [hf.TemperatureLogitsWarper(0.6)]),
    "top_k": ({"top_k": 7}, [hf.TopKLogitsWarper(7)]),
    "top_p": ({"top_p": 0.8}, [hf.TopPLogitsWarper(0.8)]),
    "min_p": ({"min_p": 0.1}, [hf.MinPLogitsWarper(0.1)]),
    "logit_bias": ({"logit_bias": {"5": 3, "9": -2}}, [hf.SequenceBiasLogitsProcessor({(5,): 3.0, (9,): -2.0})]),
    "everything": (
        {"temperature": 1.4, "top_k": 40, "top_p": 0.9, "min_p": 0.02, "logit_bias": {"5": 7}}
        | {"repetition_penalty": 1.5, "frequency_penalty": 0.3, "presence_penalty": -0.6},
        [
            hf.SequenceBiasLogitsProcessor({(5,): 7.0}),
            hf.RepetitionPenaltyLogitsProcessor(1.5),
            frequency_penalty(0.3, -0.6),
            hf.TemperatureLogitsWarper(1.4),
            hf.MinPLogitsWarper(0.02),
            hf.TopKLogitsWarper(40),
            hf.TopPLogitsWarper(0.9),
        ],
    ),
}


def expected_logprobs(reference, tokens, processors):
    scores = reference_logits(reference, tokens)[-1:, :TOKENS]
    for process in processors:
        scores = process(torch.tensor([tokens]), scores)
    return scores[0].log_softmax(-1)


@pytest.mark.parametrize("case", CASES)
def test_distribution_at_every_step(server, reference, case):
    fields, processors = CASES[case]
    reply = complete(
        server, PROMPT, **{"temperature": 1} | fields, seed=3, max_tokens=25, logprobs=272, ignore_eos=True
    )
    for step, reported in enumerate(reply["logprobs"]["top_logprobs"]):
        expected = expected_logprobs(reference, PROMPT + reply["token_ids"][:step], processors).clamp(min=-9999)
        actual = torch.tensor([reported.get(f"token_id:{token}", -9999) for token in range(TOKENS)])
        assert torch.allclose(actual, expected, atol=2e-3)
        assert expected[reply["token_ids"][step]] > -9999


def test_draws_follow_the_distribution(server, reference):
    draws = 6000
    body = {"prompt": PROMPT, "temperature": 1, "top_k": 12, "max_tokens": 1, "n": draws, "seed": 0}
    choices = server.post("/v1/completions", body | {"return_token_ids": True}).json()["choices"]
    counts = collections.Counter(choice["token_ids"][0] for choice in choices)
    expected = expected_logprobs(reference, PROMPT, [hf.TopKLogitsWarper(12)]).exp() * draws
    assert set(counts) == set(expected.nonzero()[:, 0].tolist())
    chi_square = sum((count - expected[token]) ** 2 / expected[token] for token, count in counts.items())
    assert chi_square < 31.3  # The 0.1% point for 11 degrees of freedom.


def test_sample_i_is_seeded_with_seed_plus_i(server):
    body = {"prompt": PROMPT, "temperature": 1, "n": 3, "seed": 10, "return_token_ids": True}
    together = [choice["token_ids"] for choice in server.post("/v1/completions", body).json()["choices"]]
    assert together == [complete(server, PROMPT, temperature=1, seed=10 + i)["token_ids"] for i in range(3)]
    assert together[0] != together[1]


def test_unseeded_requests_differ(server):
    assert complete(server, PROMPT, temperature=1)["token_ids"] != complete(server, PROMPT, temperature=1)["token_ids"]


def test_padding_ids_are_never_sampled(server):
    reply = complete(server, PROMPT, temperature=2, logit_bias={"265": 100}, max_tokens=500, ignore_eos=True, seed=1)
    assert max(reply["token_ids"]) < TOKENS


def test_min_tokens_delays_the_end(server):
    reply = complete(server, PROMPT, logit_bias={str(END): 100}, min_tokens=5)
    assert (len(reply["token_ids"]), reply["token_ids"][-1]) == (6, END)
    assert (reply["finish_reason"], reply["stop_reason"]) == ("stop", None)


def test_end_token_wins_over_length_unless_ignored(server):
    fields = {"logit_bias": {str(END): 100}, "max_tokens": 1}
    assert complete(server, PROMPT, **fields)["finish_reason"] == "stop"
    assert complete(server, PROMPT, **fields, ignore_eos=True)["finish_reason"] == "length"


LETTERS = {"allowed_token_ids": [64, 65, 66], "temperature": 2, "seed": 5, "max_tokens": 80}


def test_stop_strings_and_tokens(server):
    text = complete(server, PROMPT, **LETTERS)["text"]
    stop = text[20:24]
    cut = text.index(stop)
    reply = complete(server, PROMPT, **LETTERS, stop=["never", stop])
    assert (reply["text"], reply["stop_reason"], len(reply["token_ids"])) == (text[:cut], stop, cut + 4)
    assert complete(server, PROMPT, **LETTERS, stop=stop, include_stop_str_in_output=True)["text"] == text[: cut + 4]
    assert complete(server, PROMPT, **LETTERS, stop="a", min_tokens=30)["text"] == text[: text.index("a", 30)]
    reply = complete(server, PROMPT, **LETTERS, stop_token_ids=[66])
    assert (reply["text"], reply["stop_reason"]) == (text[: text.index("c")], 66)


def test_bad_words_never_appear(server):
    assert "ab" in complete(server, PROMPT, **LETTERS)["text"]
    text = complete(server, PROMPT, **LETTERS, bad_words=["ab", "ccc"])["text"]
    assert len(text) == 80 and "ab" not in text and "ccc" not in text


def test_forbidding_every_token_fails_only_that_request(server):
    body = {"prompt": PROMPT, "allowed_token_ids": [END], "min_tokens": 2}
    response = server.post("/v1/completions", body)
    assert response.status_code == 400 and "forbid every token" in response.text
    assert complete(server, PROMPT, max_tokens=2, ignore_eos=True)["finish_reason"] == "length"


def test_chosen_ids_get_their_log_probabilities(tiny):
    with Server(tiny, "--max-logprobs", -1) as server:
        ask = {"max_tokens": 3, "return_tokens_as_token_ids": True}
        everything = complete(server, "abc", logprobs=-1, **ask)
        chosen = complete(server, "abc", logprob_token_ids=[7, 200], **ask)
    for token, whole, part in zip(
        chosen["token_ids"], everything["logprobs"]["top_logprobs"], chosen["logprobs"]["top_logprobs"], strict=True
    ):
        assert part == {f"token_id:{id}": whole[f"token_id:{id}"] for id in (7, 200, token)}


def test_a_repeated_pattern_ends_a_reply(tiny):
    rule = {"min_pattern_size": 2, "max_pattern_size": 4, "min_count": 3}
    with Server(tiny) as server:
        choice = complete(server, "x", guided_regex="zzzy(abc){9}", max_tokens=50, repetition_detection=rule)
    assert (choice["text"], choice["finish_reason"]) == ("zzzyabcabcabc", "repetition")
