"""`outrider train-draft` on a small random model, and the engine's acceptance of what it makes."""

import json
import random
import signal
import sys
import time

import pytest
import torch
from outrider import LLM, SamplingParams
from outrider.lora.request import LoRARequest
from outrider.train import __main__ as command
from outrider.train import generation, trainer
from outrider.train.arguments import parse_arguments
from outrider.train.job import METHODS, run
from outrider.train.samples import SampleStore
from safetensors.torch import load_file
from support.adapters import save_adapter
from support.models import load_reference, tiny_model
from support.package import start_python
from support.server import wait_until
from transformers import AutoConfig

FIXED_CHAIN = {"adaptive": False, "num_speculative_tokens": 3}


@pytest.fixture(scope="module", autouse=True)
def usual_torch_settings():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    torch.set_flush_denormal(False)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its layers are weak, so that its replies can be foreseen after seconds of training."""
    folder = tiny_model(tmp_path_factory.mktemp("model"), num_hidden_layers=4)
    reference = load_reference(folder)
    with torch.no_grad():
        reference.model.embed_tokens.weight.mul_(25)
    reference.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def prompts(tmp_path_factory):
    words = random.Random(0)
    lines = [json.dumps({"prompt": "".join(words.choices("abcdefgh ", k=12)) + "?"}) for _ in range(200)]
    path = tmp_path_factory.mktemp("prompts") / "prompts.jsonl"
    path.write_text("\n".join(lines))
    return path


@pytest.fixture(scope="module")
def words(model, prompts):
    usual = ["--prompts", prompts, "--dtype=float32", "--threads=1", "--max-tokens=40"]
    return lambda out, *flags, model=model: [str(word) for word in [model, *usual, "--out", out, *flags]]


@pytest.fixture(scope="module")
def train(words):
    """Counts end the job long before the clock does, so that no result depends on the machine's speed."""

    def train(out, *flags, epochs=3, **keywords):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(trainer, "_MOST_EPOCHS", epochs)
            patch.setattr(generation, "_MOST_ROUNDS", 1)
            run(parse_arguments(words(out, *flags, **keywords)), time.monotonic())
        return json.loads((out / "training.json").read_text())

    return train


@pytest.fixture(scope="module")
def trained(train, tmp_path_factory):
    folders = {method: tmp_path_factory.mktemp(method) for method in METHODS}
    return {method: (out, train(out, "--method", method)) for method, out in folders.items()}


def served_tokens_per_step(model, head, adapter=None):
    llm = LLM(model, dtype="float32", threads=1, enable_lora=True, speculative_config={"model": head, **FIXED_CHAIN})
    bodies = [json.loads(line)["body"] for line in (head / "held_out.jsonl").read_text().splitlines()]
    params = [SamplingParams(temperature=0, max_tokens=body["max_tokens"]) for body in bodies]
    lora = adapter and LoRARequest("adapter", 1, adapter)
    if "messages" in bodies[0]:
        llm.chat([body["messages"] for body in bodies], params, use_tqdm=False, lora_request=lora)
    else:
        llm.generate([body["prompt"] for body in bodies], params, use_tqdm=False, lora_request=lora)
    counts = {metric.name: getattr(metric, "value", None) for metric in llm.get_metrics()}
    return 1 + counts["vllm:spec_decode_num_accepted_tokens"] / counts["vllm:spec_decode_num_drafts"]


def agrees(report):
    return pytest.approx(report["tokens_per_step"], abs=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_the_engine_accepts_what_the_trainer_measured(model, trained, method):
    out, report = trained[method]
    assert {file.name for file in out.iterdir()} == {
        "config.json",
        "model.safetensors",
        "held_out.jsonl",
        "training.json",
    }
    # Medusa is not told the latest token, on which this model's next mostly depends.
    assert report["tokens_per_step"] > (1.01 if method == "medusa" else 1.15)
    assert served_tokens_per_step(model, out) == agrees(report)


@pytest.mark.parametrize("method", METHODS)
def test_init_starts_with_what_was_learned(train, trained, tmp_path, method):
    start, before = trained[method]
    after = train(tmp_path, "--method", method, "--init", start, epochs=0.1)
    assert after["initial_tokens_per_step"] == agrees(before)
    assert after["loss"] < train(tmp_path / "new", "--method", method, epochs=0.1)["loss"]


@pytest.mark.parametrize("method", ["eagle3", "eagle", "medusa"])
def test_a_reduced_vocabulary(model, train, tmp_path, method):
    report = train(tmp_path, "--method", method, "--draft-vocab-size", 200, epochs=1)
    tensors = load_file(tmp_path / "model.safetensors")
    assert len(tensors["d2t" if method == "eagle3" else "token_map"]) == 200
    assert served_tokens_per_step(model, tmp_path) == agrees(report)
    if method == "eagle3":
        assert tensors["t2d"].nonzero()[:, 0].tolist() == (tensors["d2t"] + torch.arange(200)).tolist()
        assert AutoConfig.from_pretrained(tmp_path).draft_vocab_size == 200


def test_a_head_for_an_adapter_beats_the_models_own(model, train, trained, tmp_path):
    adapter, out = tmp_path / "adapter", tmp_path / "head"
    save_adapter(model, adapter, added_tokens=2, lora_alpha=40)
    report = train(out, "--adapter", adapter, "--init", trained["eagle3"][0], epochs=5)
    assert report["tokens_per_step"] > report["initial_tokens_per_step"]
    assert served_tokens_per_step(model, out, adapter) == agrees(report)


def test_init_of_another_method_is_refused_before_generating(train, trained, tmp_path):
    with pytest.raises(ValueError, match="--init cannot start from .* has no tensor"):
        train(tmp_path, "--init", trained["medusa"][0])
    assert not any(tmp_path.iterdir())


def test_a_model_without_a_template_and_prompts_that_are_skipped(train, tmp_path, capsys):
    model, out, bad = tiny_model(tmp_path / "model", "gpt2", n_positions=64), tmp_path / "head", tmp_path / "bad.jsonl"
    (model / "tokenizer_config.json").write_text('{"eos_token": "<|end|>"}')
    bad.write_text("\n".join([json.dumps({"prompt": f"{i}" + "x" * 70}) for i in range(40)] + ['{"prompt": ']))
    train(out, "--prompts", bad, "--max-disk-gib=0.002", epochs=1, model=model)
    warnings = capsys.readouterr().err
    assert f"{bad}:41:" in warnings and "the context holds 64" in warnings and "plain text" in warnings
    assert "Generating ended early" in warnings
    assert served_tokens_per_step(model, out) == agrees(json.loads((out / "training.json").read_text()))


def test_out_is_never_overwritten_in_silence(train, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not empty.*--overwrite"):
        train(tmp_path)
    assert (tmp_path / "config.json").read_text() == "mine"
    train(tmp_path, "--overwrite", epochs=0.1)
    assert (tmp_path / "config.json").read_text() != "mine" and (tmp_path / "notes.txt").read_text() == "mine"


def test_a_run_resumes_after_being_killed_and_after_a_signal(model, words, train, tmp_path):
    work = tmp_path / "unfinished"
    index = work / "samples.jsonl"
    with start_python("-m", "outrider.train", *words(tmp_path)) as process:
        try:
            wait_until(lambda: index.exists() and index.read_text().count("\n") > 70, "some replies", timeout=300)
            with pytest.raises(ValueError, match="another run"):
                train(tmp_path)
        finally:
            process.kill()
    replies = index.read_text().count("\n")
    with pytest.raises(ValueError, match="another --method"):
        train(tmp_path, "--method", "medusa")

    def interrupt(self, *arguments):
        step(self, *arguments)
        signal.raise_signal(signal.SIGTERM)

    step, spent = trainer.Trainer._step, json.loads((work / "job.json").read_text())["spent"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer.Trainer, "_step", interrupt)
        patch.setattr(sys, "argv", ["train-draft", *words(tmp_path, "--max-disk-gib=0.001")])
        assert command.main() == 128 + signal.SIGTERM
    assert json.loads((work / "job.json").read_text())["spent"] > spent
    # With no time left, the result is the head that was saved after one step.
    report = train(tmp_path, "--minutes", spent / 60)
    assert (report["replies"], report["steps"]) == (replies, 1) and not work.exists()
    assert served_tokens_per_step(model, tmp_path) == agrees(report)


@pytest.mark.parametrize("torn", ["samples.bin", "samples.jsonl"])
def test_a_torn_sample_is_dropped(tmp_path, torn):
    states = torch.randn(3, 4, 8).bfloat16()
    store = SampleStore(tmp_path, 8)
    for number in range(2):
        store.add(number, False, [1, 2], [3, 4, 5], False, states[number])
    store.close()
    (tmp_path / torn).write_bytes((tmp_path / torn).read_bytes()[:-1])
    store = SampleStore(tmp_path, 8)
    store.add(2, False, [1, 2], [3, 4, 6], False, states[2])
    assert [sample.number for sample in store.samples] == [0, 2]
    assert torch.equal(torch.stack([store.states(sample) for sample in store.samples]), states[::2])
    assert store.tokens(store.samples[1]).tolist() == [1, 2, 3, 4, 6]
    store.close()


def test_without_pytorch_there_is_help_and_advice(words, tmp_path):
    script = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('outrider.train', run_name='__main__')"
    with start_python("-c", script, "--help") as process:
        assert "--minutes" in process.communicate(timeout=60)[0] and process.returncode == 0
    with start_python("-c", script, *words(tmp_path)) as process:
        assert "pip install 'outrider[train]'" in process.communicate(timeout=60)[1] and process.returncode == 1
