import dataclasses
import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from outrider import LLM, EngineArgs, SamplingParams, TokensPrompt
from outrider.lora.request import LoRARequest
from outrider.sampling_params import GuidedDecodingParams, StructuredOutputsParams
from outrider.utils import FlexibleArgumentParser
from support.models import load_reference, reference_logits, tiny_model
from support.replies import complete, random_tokens, varied_requests
from support.server import SMALL_MODEL, Server
from transformers import AutoTokenizer

GREEDY = SamplingParams(temperature=0, max_tokens=8)


def texts(outputs):
    return [sample.text for output in outputs for sample in output.outputs]


def test_log_probabilities_are_those_of_transformers(llm, tiny):
    prompt = random_tokens(12)
    [output] = llm.generate(
        TokensPrompt(prompt_token_ids=prompt), SamplingParams(logprobs=2, prompt_logprobs=1, ignore_eos=True)
    )
    [sample] = output.outputs
    tokens = prompt + sample.token_ids
    expected = reference_logits(load_reference(tiny), tokens).log_softmax(-1)
    positions = output.prompt_logprobs + sample.logprobs
    assert positions[0] is None and len(positions) == len(tokens) == 28
    for row, token, entries in zip(expected, tokens[1:], positions[1:], strict=False):
        assert next(iter(entries)) == token and row.argmax().item() in entries
        for other, entry in entries.items():
            assert (entry.logprob, entry.rank) == (
                pytest.approx(row[other].item(), abs=2e-3),
                (row >= row[other]).sum(),
            )
    assert sample.cumulative_logprob == sum(
        entries[token].logprob for token, entries in zip(sample.token_ids, sample.logprobs, strict=True)
    )


def test_every_sampling_option_means_what_it_does_in_the_server(llm, tiny):
    requests = varied_requests(22)
    with Server(tiny, "--dtype", "float32") as server:
        expected = [complete(server, **request) for request in requests]
    prompts = [request.pop("prompt") for request in requests]
    for request in requests:
        request["logit_bias"] = {int(token): bias for token, bias in request.get("logit_bias", {}).items()}
    outputs = llm.generate(prompts, [SamplingParams(**{"temperature": 0} | request) for request in requests])
    for output, choice in zip(outputs, expected, strict=True):
        keys = ("text", "token_ids", "finish_reason", "stop_reason")
        assert [getattr(output.outputs[0], key) for key in keys] == [choice[key] for key in keys]


def test_every_form_of_prompt(llm):
    ids = llm.get_tokenizer().encode("abc")
    forms = [
        "abc",
        {"prompt": "abc"},
        {"prompt_token_ids": ids},
        ids,
        numpy.array(ids),
        torch.tensor(ids),
        ("abc",),
        iter(["abc"]),
    ]
    replies = [texts(llm.generate(form, GREEDY)) for form in forms] + [
        texts(llm.generate(None, GREEDY, prompt_token_ids=[ids]))
    ]
    assert len(replies[0]) == 1 and replies == [replies[0]] * 9
    assert llm.generate([]) == []
    [cut] = llm.generate("xyzabc", dataclasses.replace(GREEDY, truncate_prompt_tokens=3))
    assert texts([cut]) == replies[0]


def test_truncating_to_minus_one_leaves_room_for_the_reply(tiny):
    llm, tokens = LLM(tiny, max_model_len=32), list(range(40))
    for max_tokens, kept in [(8, 24), (None, 31), (100, 16)]:
        [output] = llm.generate(tokens, SamplingParams(max_tokens=max_tokens, truncate_prompt_tokens=-1))
        assert output.prompt_token_ids == tokens[-kept:]


def test_outputs_have_times_and_can_be_pickled(llm):
    before = time.time()
    [output] = llm.generate("abc", SamplingParams(n=3, logprobs=1, ignore_eos=True))
    metrics = output.metrics
    times = [
        metrics.arrival_time,
        metrics.first_scheduled_time,
        metrics.first_token_time,
        metrics.last_token_time,
        metrics.finished_time,
    ]
    assert before <= times[0] and times == sorted(times) and times[-1] < time.time() + 1
    assert metrics.time_in_queue == times[1] - times[0]
    assert [sample.index for sample in output.outputs] == [0, 1, 2] and output.finished
    assert pickle.loads(pickle.dumps(output)) == output and "prompt='abc'" in repr(output)
    assert repr(GREEDY) == "SamplingParams(temperature=0, max_tokens=8)"


def test_a_script_gives_the_same_output_again(tiny):
    runs = [texts(LLM(tiny, **keywords).generate(["a", "a"])) for keywords in ({}, {}, {"seed": 1})]
    assert runs[0] == runs[1] != runs[2] and runs[0][0] != runs[0][1]


def test_threads_share_one_llm(llm):
    prompts = [f"{number} and" for number in range(24)]
    with ThreadPoolExecutor(6) as pool:
        apart = list(pool.map(lambda prompt: llm.generate(prompt, GREEDY, use_tqdm=False)[0], prompts))
    assert texts(apart) == texts(llm.generate(prompts, GREEDY, priority=list(range(24))))


def test_both_spellings_of_structured_output(llm):
    params = [
        SamplingParams(structured_outputs=StructuredOutputsParams(choice=["yes"])),
        SamplingParams(guided_decoding=GuidedDecodingParams(json={"enum": [[1]]}, backend="outlines")),
    ]
    first, second = texts(llm.generate(["a", "b"], params))
    assert (first, json.loads(second)) == ("yes", [1])


def test_a_large_max_tokens_fills_the_context(llm):
    [sample] = llm.generate([1] * 1020, SamplingParams(max_tokens=32768, ignore_eos=True))[0].outputs
    assert (len(sample.token_ids), sample.finish_reason) == (4, "length")


def test_the_oldest_spelling_of_structured_output(llm):
    assert texts(llm.generate("a", guided_options_request={"guided_choice": ["yes"]})) == ["yes"]


def test_one_failed_request_loses_no_other(llm):
    impossible = SamplingParams(structured_outputs=StructuredOutputsParams(regex="a"), min_tokens=5)
    with pytest.warns(RuntimeWarning, match="min_tokens"):
        outputs = llm.generate(["a", "b"], [impossible, GREEDY])
    assert [output.outputs[0].finish_reason for output in outputs] == ["error", "length"]


def test_the_prefix_cache_and_the_metrics(tiny):
    llm = LLM(tiny)
    cached = [llm.generate("a" * 40, GREEDY)[0].num_cached_tokens for _ in range(2)]
    assert llm.reset_prefix_cache()
    assert [*cached, llm.generate("a" * 40, GREEDY)[0].num_cached_tokens] == [0, 32, 0]
    values = {metric.name: getattr(metric, "value", None) for metric in llm.get_metrics()}
    assert (values["vllm:prompt_tokens"], values["vllm:prefix_cache_hits"]) == (120, 32)


def test_the_bar_shows_tokens_a_second(llm, capsys):
    llm.generate(["a", "b"], GREEDY)
    assert "2/2" in (bar := capsys.readouterr().err) and "toks/s" in bar
    llm.generate("a", GREEDY, use_tqdm=False)
    assert capsys.readouterr().err == ""


def test_chat_and_the_tokenizer_agree_with_transformers():
    llm, reference = LLM(SMALL_MODEL, max_model_len=256), AutoTokenizer.from_pretrained(SMALL_MODEL)
    tokenizer = llm.get_tokenizer()
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = reference.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    ids = reference.encode(prompt)
    assert tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) == prompt
    assert (
        tokenizer.apply_chat_template([messages], add_generation_prompt=True) == [ids] == tokenizer([prompt]).input_ids
    )
    for skip in (False, True):
        assert tokenizer.decode(ids, skip_special_tokens=skip) == reference.decode(ids, skip_special_tokens=skip)
    for name in (f"{kind}_token{ending}" for kind in ("bos", "eos", "pad", "unk") for ending in ("", "_id")):
        assert getattr(tokenizer, name) == getattr(reference, name)
    assert tokenizer.get_vocab() == reference.get_vocab()
    outputs = llm.chat([messages, messages], GREEDY) + llm.chat(messages, GREEDY)
    assert [(output.prompt, output.prompt_token_ids) for output in outputs] == [(prompt, ids)] * 3
    assert all("Paris" in text for text in texts(outputs))


@pytest.mark.parametrize(
    ("keywords", "error", "name"),
    [
        ({"max_modle_len": 5}, TypeError, "max_model_len"),
        ({"port": 5}, TypeError, "port"),
        ({"max_model_len": "long"}, ValueError, "max_model_len"),
        ({"max_model_len": 10**6}, ValueError, "max_model_len"),
        ({"gpu_memory_utilization": float("nan")}, ValueError, "gpu_memory_utilization"),
        ({"hf_overrides": len}, TypeError, "hf_overrides"),
        ({"speculative_config": {"metod": "ngram"}}, ValueError, "metod"),
        ({"decode_context_parallel_size": 2}, ValueError, "decode_context_parallel_size"),
    ],
)
def test_a_wrong_keyword_is_named(tiny, keywords, error, name):
    with pytest.raises(error, match=name):
        LLM(tiny, **keywords)


@pytest.mark.parametrize("make", [LLM, EngineArgs])
def test_one_error_names_every_wrong_keyword_and_variable(tiny, make, monkeypatch):
    monkeypatch.setenv("VLLM_DP_SIZE", "2")
    keywords = {"max_modle_len": 5, "port": 5, "hf_overrides": len, "dtype": "int3", "enable_prompt_embeds": True}
    with pytest.raises(TypeError, match="7 things must change") as error:
        make(tiny, block_size=5000, **keywords)
    assert all(name in str(error.value) for name in [*keywords, "block_size", "VLLM_DP_SIZE"])


def test_sleeping_and_new_weights(tmp_path):
    old, new = (tiny_model(tmp_path / str(seed), "llama", seed=seed) for seed in (0, 1))

    def reply(llm):
        return llm.generate("Hello", SamplingParams(temperature=0, ignore_eos=True))[0].outputs[0].token_ids

    llm = LLM(old, enable_sleep_mode=True)
    before = reply(llm)
    llm.sleep(level=2)
    assert llm.llm_engine.is_sleeping()
    llm.wake_up()
    assert reply(llm) == before
    llm.update_weights(new)
    assert before != reply(llm) == reply(LLM(new))
    trained = load_reference(old).bfloat16()
    llm.update_weights(trained.state_dict())
    with pytest.raises(Exception, match="model.norm.weight"):
        llm.update_weights((name, tensor) for name, tensor in trained.state_dict().items() if ".norm." not in name)
    llm.sleep()
    llm.wake_up()
    trained.save_pretrained(tmp_path / "trained")
    assert reply(llm) == reply(LLM(tmp_path / "trained", tokenizer=str(old)))


def test_a_model_that_does_not_fit_is_given_its_plan(tiny):
    with pytest.raises(ValueError, match=r"(?s)not enough memory.*no quantization makes it fit.*Weights .* TiB"):
        LLM(tiny, load_format="dummy", hf_overrides={"intermediate_size": 60_000_000, "num_hidden_layers": 999})


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": -1}, {"temperature": "hot"}, {"top_p": 0}, {"n": 2**40}, {"n": None},
        {"max_tokens": 0}, {"max_tokens": 1.5},
        {"stop": [1]}, {"stop": ""}, {"stop_token_ids": ["a"]}, {"logit_bias": [1]}, {"seed": 2**70}, {"best_of": 0},
        {"output_kind": 1}, {"structured_outputs": {"regex": "a"}}, {"logits_processors": [len]}, {"temprature": 1},
    ],
    ids=str,
)  # fmt: skip
def test_a_wrong_sampling_value_is_named(fields):
    with pytest.raises((TypeError, ValueError), match=next(iter(fields))):
        SamplingParams(**fields)


@pytest.mark.parametrize(
    "prompt",
    [
        "",
        None,
        b"a",
        "a" * 2000,
        [10**6],
        [2**40],
        [-1],
        [1.5],
        {},
        {"prompt": 1},
        {"prompt": "a", "multi_modal_data": {"image": 1}},
    ],
    ids=lambda prompt: ascii(prompt)[:20],
)
def test_a_bad_prompt_is_named_before_any_work(llm, prompt):
    before = llm.get_metrics()
    with pytest.raises((TypeError, ValueError), match="prompt 1: "):
        llm.generate(["fine", prompt])
    assert llm.get_metrics() == before


@pytest.mark.parametrize(
    ("given", "meant"),
    [("cut \ud83d", "cut \ufffd"), ("\ude00\ud83d!", "\ufffd\ufffd!"), ("\ud83d\ud83d\ude00", "\ufffd😀")],
    ids=ascii,
)
def test_half_a_surrogate_pair_is_a_replacement_character(llm, given, meant):
    def tokens(text):
        params = SamplingParams(temperature=0, max_tokens=4, stop=[text], bad_words=[text])
        outputs = llm.generate([text, {"prompt": text, "cache_salt": text}], params)
        outputs += llm.chat([{"role": "user", "content": text}], params)
        return [(output.prompt_token_ids, output.outputs[0].token_ids) for output in outputs]

    assert tokens(given) == tokens(meant)


def test_other_mistakes_are_named(llm, tiny, tmp_path):
    with pytest.raises(ValueError, match="sampling_params has 1 entries"):
        llm.generate(["a", "b"], [GREEDY])
    with pytest.raises(ValueError, match="prompt 1: .*role"):
        llm.chat([[{"role": "user", "content": "a"}], [{"content": "b"}]])
    with pytest.raises(ValueError, match="adapter_config"):
        llm.generate("a", lora_request=LoRARequest("empty", 9, tmp_path))
    with pytest.raises(ValueError, match="enable_lora"):
        LLM(tiny).generate("a", lora_request=LoRARequest("empty", 9, tmp_path))


def test_engine_args_serve_scripts_as_a_dataclass_and_as_flags(tiny):
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    args = EngineArgs.from_cli_args(
        parser.parse_args(["--model", str(tiny), "--max-model-len", "64", "--enforce-eager"])
    )
    assert args == EngineArgs(str(tiny), max_model_len=64, enforce_eager=True)
    config = LLM(**dataclasses.asdict(dataclasses.replace(args, dtype=torch.float16))).model_config
    assert (config.max_model_len, config.dtype) == (64, "float16")
