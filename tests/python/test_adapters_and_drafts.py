"""The scripts that vLLM could not run, on small random models."""

import pytest
import torch
from outrider import LLM, SamplingParams
from outrider.lora.request import LoRARequest
from support.adapters import save_adapter
from support.heads import Eagle, Target
from support.models import TOKENS, reference_logits, tiny_model

GREEDY = SamplingParams(temperature=0, ignore_eos=True)


def tokens_of(outputs):
    return [output.outputs[0].token_ids for output in outputs]


def test_lookup_with_adapters_in_the_older_spelling(tiny, tmp_path):
    adapted = [save_adapter(tiny, tmp_path / str(seed), seed) for seed in range(2)]
    llm = LLM(
        model=tiny, dtype="float32", enable_lora=True, use_v2_block_manager=True, speculative_model="[ngram]",
        num_speculative_tokens=5, ngram_prompt_lookup_min=4, ngram_prompt_lookup_max=8,
    )  # fmt: skip
    assert "Hello, my name is" in repr(llm.generate("Hello, my name is"))
    # One id for two paths, in one call.
    requests = [LoRARequest("a", 1, tmp_path / "0"), LoRARequest("b", 1, lora_local_path=str(tmp_path / "1")), None]
    outputs = llm.generate(["abc"] * 3, GREEDY, lora_request=requests)
    for output, model in zip(outputs, adapted, strict=False):
        tokens = output.prompt_token_ids + output.outputs[0].token_ids
        assert reference_logits(model, tokens)[:, :TOKENS].argmax(-1)[2:-1].tolist() == tokens[3:]
    assert [output.lora_request for output in outputs] == requests and len({*map(tuple, tokens_of(outputs))}) == 3


def test_an_eagle_head_in_the_older_spelling(tmp_path):
    model = tiny_model(tmp_path / "model", "qwen2")
    head = Eagle(Target(model), fc_bias=True, qkv_bias=True).vllm().save(tmp_path / "head")
    keywords = {
        "speculative_model": str(head),
        "speculative_draft_tensor_parallel_size": 1,
        "num_speculative_tokens": 1,
    }
    llm = LLM(model=model, dtype="bfloat16", tensor_parallel_size=4, use_v2_block_manager=True, **keywords)
    plain = LLM(model, dtype=torch.bfloat16, tensor_parallel_size=4, speculative_config={"method": "none"})
    assert tokens_of(llm.generate("abc", GREEDY)) == tokens_of(plain.generate("abc", GREEDY))


@pytest.mark.parametrize("arguments", [("a", 0, "folder"), ("a", 1), (1, 1, "folder")])
def test_a_wrong_request_is_named(arguments):
    with pytest.raises((TypeError, ValueError), match="lora_"):
        LoRARequest(*arguments)
