"""One answer with images, and what is cached of them."""

import shutil

import pytest
from outrider import LLM, SamplingParams
from support.models import tiny_model
from support.vision import VOCABULARY, picture, question

SAMPLED = SamplingParams(seed=1, max_tokens=12, ignore_eos=True, logprobs=2)
FIRST, SECOND = picture(90, 70), picture(90, 70, 1)
CONVERSATIONS = [
    question(FIRST, "What is this?"),
    question(SECOND, "What is this?"),
    question(FIRST, "And what is that?"),
    question("Two: ", SECOND, FIRST, " again ", SECOND, "!"),
    question("No image at all, but " + "many words " * 9),
    question("A narrow one: ", picture(20, 130, 2), "?"),
]


def replies(llm, conversations, params=SAMPLED):
    outputs = llm.chat(conversations, params, use_tqdm=False)
    return [[(reply.token_ids, reply.logprobs) for reply in output.outputs] for output in outputs]


def encoded_tokens(llm):
    return next(metric.value for metric in llm.get_metrics() if metric.name.endswith("encoded_image_tokens"))


@pytest.mark.parametrize("family", ["gemma3", "gemma4_large", "idefics3", "qwen3_5", "qwen3_vl"])
def test_a_reply_has_the_same_bits_whatever_else_happens(family, vision_model, tmp_path, monkeypatch):
    # Qwen3-VL's tower feeds three layers, which must share the first stage.
    folder, _ = vision_model(family, num_hidden_layers=4) if family == "qwen3_vl" else vision_model(family)
    plain = LLM(folder, enable_prefix_caching=False, speculative_config={"method": "none"})
    expected = [replies(plain, [conversation])[0] for conversation in CONVERSATIONS]
    assert expected[0] != expected[1]
    draft = {"model": str(tiny_model(tmp_path, vocab_size=VOCABULARY)), "num_speculative_tokens": 3}
    shutil.copy(folder / "tokenizer.json", tmp_path)
    variants = [
        {},
        {"max_num_batched_tokens": 11, "threads": 1, "block_size": 5},
        {"mm_encoder_cache_bytes": 0, "max_model_len": 1000, "num_gpu_blocks_override": 66},
        {"enable_chunked_prefill": False, "mm_processor_cache_gb": 0},
        {"speculative_config": draft},
        {"pipeline_parallel_size": 2, "max_num_batched_tokens": 30, "kv_offloading_dir": str(tmp_path)},
    ]
    for overlaps in False, True:
        if overlaps:
            monkeypatch.setenv("OUTRIDER_FORCE_ASYNC", "1")
        for options in variants:
            llm = LLM(folder, **options)
            assert replies(llm, CONVERSATIONS * 2) == expected * 2, options
            assert replies(llm, CONVERSATIONS[::-1]) == expected[::-1], options


@pytest.mark.parametrize("caches_prefixes", [True, False])
def test_a_second_question_does_not_run_the_tower_again(caches_prefixes, vision_model):
    llm = LLM(vision_model("idefics3")[0], enable_prefix_caching=caches_prefixes)
    replies(llm, CONVERSATIONS[:1])
    once = encoded_tokens(llm)
    assert once == 10 * 16
    replies(llm, [CONVERSATIONS[2], question("With another start: ", FIRST, "?")])
    replies(llm, CONVERSATIONS[:1], SamplingParams(n=3, use_beam_search=True))
    assert encoded_tokens(llm) == once
    replies(llm, CONVERSATIONS[1:2], SamplingParams(n=4))
    assert encoded_tokens(llm) == 2 * once
    llm.reset_prefix_cache()
    replies(llm, CONVERSATIONS[:1])
    assert encoded_tokens(llm) == 3 * once


def test_truncation_leaves_out_an_image_that_it_would_cut(vision_model):
    llm = LLM(vision_model("qwen3_vl")[0])
    messages = question(FIRST, SECOND, "?")
    whole = llm.chat(messages, SAMPLED, use_tqdm=False)[0].prompt_token_ids
    cut = llm.chat(messages, SamplingParams(truncate_prompt_tokens=len(whole) - 20), use_tqdm=False)[0].prompt_token_ids
    filler = llm.get_tokenizer().convert_tokens_to_ids("<|image_pad|>")
    assert cut == whole[-len(cut) :] and 2 * cut.count(filler) == whole.count(filler)
