"""`outrider bench speculation` counts what the engine drafted. Nothing here depends on how long it took."""

import json
import shlex
import subprocess

import pytest
from support.adapters import save_adapter
from support.server import Server, binary

PROMPTS = ["Count: 1 2 3 1 2 3", "Tell me a story", "Why is the sky blue?", "Name a fruit"]


@pytest.fixture
def bench(tiny, tmp_path):
    def run(*arguments, prompts=PROMPTS):
        (tmp_path / "prompts").write_text("\n".join(prompts))
        output = tmp_path / "out.json"
        files = ["--prompts", tmp_path / "prompts", "--output-json", output]
        command = [binary(), "bench", "speculation", tiny, *files, "--output-len", 21, *arguments]
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
        return result, json.loads(output.read_text()) if output.exists() else None

    return run


def chat(server, prompt):
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 21, "temperature": 0}
    return server.post("/v1/chat/completions", body)


@pytest.mark.parametrize("load", [[], ["--max-concurrency", 3, "--temperature", 0.8]])
def test_lookup_is_tried_against_plain_decoding(bench, load):
    result, saved = bench(*load)
    assert result.returncode == 0, result.stderr
    assert [entry["method"] for entry in saved["proposers"]] == ["ngram", "suffix"]
    for entry in saved["proposers"]:
        assert (entry["num_prompts"], entry["different_replies"]) == (4, 0)
        assert entry["output_tokens"] == entry["plain_output_tokens"]
        assert entry["speedup"] == pytest.approx(entry["plain_seconds"] / entry["seconds"])
    assert "Every reply is identical" in result.stdout
    assert (saved["best_flags"] or "None of these pays") in result.stdout


def test_a_perfect_draft_fills_its_chain_and_its_flags_can_be_pasted(bench, tiny, tmp_path):
    draft = tmp_path / "it's a $draft"
    draft.symlink_to(tiny)
    result, saved = bench("--proposer", draft, "--fixed-chain", 3, "--no-plain")
    (entry,) = saved["proposers"]
    first, second, third = entry["acceptance_by_position"]
    assert 3.5 < entry["tokens_per_step"] == pytest.approx(1 + first + second + third)  # Replies may end in mid-chain.
    assert "speedup" not in entry
    flag, config = shlex.split(result.stdout.splitlines()[-1])
    assert flag == "--speculative-config"
    assert json.loads(config) == {"model": str(draft), "adaptive": False, "num_speculative_tokens": 3}


@pytest.mark.parametrize("length", [1, 21])
def test_no_gain_is_judged_without_plain_decoding(bench, length):
    """Replies of one token accept no draft, and longer ones do."""
    result, saved = bench("--no-plain", "--fixed-chain", 3, "--output-len", length)
    assert result.returncode == 0 and "no gain was measured" in result.stdout
    assert not any(verdict in result.stdout for verdict in ["fastest", "pays", "identical"])
    assert (saved["best_flags"], saved["compared_with_plain"]) == (None, False)
    assert any(entry["num_accepted_tokens"] for entry in saved["proposers"]) == (length > 1)


def test_counts_are_those_of_a_server_that_sees_each_prompt_once(bench, tiny):
    """So suffix decoding has not learnt a reply from the warm-up, the plain run or a repeated line."""
    _, saved = bench("--proposer", "suffix", "--fixed-chain", 3, prompts=PROMPTS + PROMPTS)
    (entry,) = saved["proposers"]
    with Server(tiny, "--speculative-config", json.dumps(entry["speculative_config"])) as server:
        for prompt in PROMPTS:
            chat(server, prompt)
        metrics = server.metrics()
    assert entry["output_tokens"] == metrics["vllm:generation_tokens_total"]
    for count in ("num_drafts", "num_draft_tokens", "num_accepted_tokens"):
        assert entry[count] == metrics[f"vllm:spec_decode_{count}_total"] > 0


def test_an_adapter_answers(bench, tiny, tmp_path):
    save_adapter(tiny, tmp_path / "adapter")
    _, saved = bench("--proposer", tiny, "--fixed-chain", 3, "--adapter", tmp_path / "adapter")
    (entry,) = saved["proposers"]
    assert entry["tokens_per_step"] < 3.5 and entry["different_replies"] == 0


def test_a_proposer_that_fails_loses_no_other(bench, tmp_path):
    lookup = '{"method": "ngram", "prompt_lookup_max": 2}'
    result, saved = bench("--proposer", tmp_path / "missing", "eagle", "--proposer", lookup)
    missing, eagle, ngram = saved["proposers"]
    assert "missing" in missing["error"] and "needs a" in eagle["error"] and ngram["num_prompts"] == 4
    assert result.returncode == 1 and result.stdout.count("failed: ") == 2
    assert "of the rest" in result.stdout  # The verdict is not about those that failed.


def test_prompts_come_from_the_whole_file_and_bad_ones_are_named(bench):
    lines = [json.dumps({"prompt": text}) for text in ["a", "b", "too long " * 200, "c"]]
    result, saved = bench("--proposer", "ngram", "--num-prompts", 2, prompts=[*lines, '{"prompt": '])
    assert saved["proposers"][0]["num_prompts"] == 2
    assert "prompts:5: it is not valid JSON" in result.stderr and "Passed over 1 of the prompts" in result.stderr


def test_mistakes_are_named(bench):
    assert "has no prompts" in bench(prompts=[])[0].stderr
    assert "not valid JSON" in bench("--proposer", "{method: ngram}")[0].stderr
    assert "--proposer" in bench("--num-speculative-tokens", 3)[0].stderr
    assert "--fixed-chain" in bench("--help")[0].stdout
