"""`outrider train-draft` on a small random model, and the engine's acceptance of what it makes."""

import json
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from gguf import GGMLQuantizationType
from outrider import LLM, SamplingParams
from outrider.engine.arg_utils import open_model
from outrider.lora.request import LoRARequest
from outrider.train import __main__ as command
from outrider.train import dspark, job, methods, questions, race, trainer
from outrider.train.arguments import parse_arguments
from outrider.train.budget import Interrupted
from outrider.train.job import run
from outrider.train.methods import METHODS
from outrider.train.prompts import PromptFormat, Prompts
from outrider.train.samples import SampleStore
from safetensors.torch import load_file
from support.adapters import save_adapter
from support.gguf_files import save_gguf
from support.models import load_reference, tiny_model
from support.package import start_python
from support.server import wait_until
from transformers import AutoConfig

# Release 0.1.0 trained these heads for this model, and was stopped by Ctrl-C after 48 steps in `job`.
RELEASE = Path(__file__).with_name("release_0_1")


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
    def words(out, *flags, model=model, prompts=prompts):
        usual = ["--prompts", prompts, "--dtype=float32", "--threads=1", "--max-tokens=40"]
        return [str(word) for word in [model, *usual, "--out", out, *flags]]

    return words


@pytest.fixture(scope="module")
def train(words):
    """Counts end the job long before the clock does, so that no result depends on the machine's speed."""

    def train(out, *flags, epochs=3, rounds=1, **keywords):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(job, "_MOST_RACING_SECONDS", 0)
            patch.setattr(trainer, "_MOST_EPOCHS", epochs)
            patch.setattr(questions, "_MOST_ROUNDS", rounds)
            run(parse_arguments(words(out, *flags, **keywords)), time.monotonic())
        return json.loads((out / "training.json").read_text())

    return train


@pytest.fixture(scope="module")
def trained(train, tmp_path_factory):
    folders = {method: tmp_path_factory.mktemp(method) for method in METHODS}
    epochs = dict.fromkeys(METHODS, 3) | {"dspark": 10}  # Its start is not fitted to the latest token.
    return {method: (out, train(out, "--method", method, epochs=epochs[method])) for method, out in folders.items()}


def served_tokens_per_step(model, head, adapter=None):
    chain = json.loads((head / "training.json").read_text())["chain"]
    drafts = {"model": head, "adaptive": False, "num_speculative_tokens": chain}
    llm = LLM(model, dtype="float32", threads=1, enable_lora=True, speculative_config=drafts)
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
    assert report["method"] == method and [speed["method"] for speed in report["race"].values()] == ["ngram", method]


@pytest.mark.parametrize("method", METHODS)
def test_init_starts_with_what_was_learned(train, trained, tmp_path, method):
    start, before = trained[method]
    after = train(tmp_path, "--method", method, "--init", start, epochs=0.1)
    assert after["initial_tokens_per_step"] == agrees(before)
    assert after["loss"] < train(tmp_path / "new", "--method", method, epochs=0.1)["loss"]


@pytest.mark.parametrize("method", ["eagle3", "dspark", "eagle", "medusa"])
def test_a_reduced_vocabulary(model, train, tmp_path, method):
    report = train(tmp_path, "--method", method, "--draft-vocab-size", 200, epochs=1)
    tensors = load_file(tmp_path / "model.safetensors")
    assert len(tensors["d2t" if method in ("eagle3", "dspark") else "token_map"]) == 200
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


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def written(path, lines):
    path.write_text("\n".join(lines))
    return path


def in_asking_order(texts):
    """Lines that are asked in the order of `texts`."""
    order = list(range(len(texts)))
    random.Random(0).shuffle(order)
    return [texts[order.index(line)] for line in range(len(texts))]


def interrupted_after_generating(train, *words, **keywords):
    def interrupt(*_):
        raise Interrupted(signal.SIGINT)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(trainer.Trainer, "run", interrupt)
        train(*words, **keywords)


@pytest.fixture
def few(tmp_path):
    return written(tmp_path / "few.txt", ["abc?", "def?", "gha?"])


def test_without_a_method_the_replies_or_init_decide(train, trained, few, tmp_path, monkeypatch):
    def method(name, *flags):
        return train(tmp_path / name, *flags, prompts=few, epochs=0.1)["method"]

    assert method("short") == "eagle3" and method("continued", "--init", trained["dspark"][0]) == "dspark"
    monkeypatch.setattr(methods, "_FEWEST_DSPARK_TOKENS", 10)
    assert method("long") == "dspark"


@pytest.mark.parametrize("speed, wins", [(90, False), (101, False), (130, True)])
def test_a_head_that_does_not_beat_lookup_is_said_not_to(train, few, tmp_path, monkeypatch, capsys, speed, wins):
    monkeypatch.setattr(race, "_measure", lambda _, drafts, *__: race.Speed("ngram", 1, speed if drafts else 100))
    train(tmp_path / "head", prompts=few, epochs=0.1)
    said = capsys.readouterr().out
    assert f"{speed / 100:.2f} times the speed of lookup" in said and ("does not beat lookup" not in said) == wins


def test_dspark_in_the_size_for_a_gpu(model, train, tmp_path, monkeypatch):
    monkeypatch.setattr(dspark, "_CPU_SIZE", dspark._GPU_SIZE)
    report = train(tmp_path, "--method=dspark", epochs=0.5)
    assert report["chain"] == 7 and served_tokens_per_step(model, tmp_path) == agrees(report)


@pytest.mark.parametrize("family", ["qwen3_5_moe_text", "nemotron_h", "gemma4_text", "deepseek_v4", "gpt_oss"])
def test_other_kinds_of_model(train, prompts, family, tmp_path):
    model, out = tiny_model(tmp_path / "model", family), tmp_path / "head"
    some = written(tmp_path / "some.jsonl", prompts.read_text().splitlines()[:32])
    report = train(out, "--method=dspark", model=model, prompts=some, epochs=1)
    assert report["steps"] > 0 and served_tokens_per_step(model, out) == agrees(report)


@pytest.mark.parametrize("method", METHODS)
def test_a_head_is_overwritten_only_if_asked(train, trained, few, tmp_path, method):
    out = shutil.copytree(trained[method][0], tmp_path / "head")
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    with pytest.raises(ValueError, match="holds a draft head.*--overwrite"):
        train(out)
    with pytest.raises(ValueError, match="would destroy --prompts"):
        train(out, "--overwrite", prompts=out / "held_out.jsonl")
    assert contents(out) == before
    report = train(out, "--overwrite", "--method", method, "--init", out, epochs=0.1, prompts=few)
    assert report["replies"] == 3 and (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_nothing_but_a_head_is_ever_overwritten(model, train, trained, tmp_path, flags):
    copy, adapter, link = shutil.copytree(model, tmp_path / "model"), tmp_path / "adapter", tmp_path / "link"
    save_adapter(model, adapter)
    link.symlink_to(copy)
    mixed = shutil.copytree(trained["eagle3"][0], tmp_path / "mixed")
    shutil.copy(model / "model.safetensors", mixed)
    (tmp_path / "config.json").write_text("mine")
    before = contents(tmp_path)
    for out, more, served, cause in [
        (link, [], copy, "is the folder of MODEL"),
        (adapter, ["--adapter", adapter], model, "is the folder of --adapter"),
        (copy, [], model, "model.safetensors is not a draft head's"),
        (adapter, [], model, "adapter_model.safetensors is not a draft head's"),
        (mixed, [], model, "model.safetensors is not a draft head's"),
        (tmp_path, [], model, "config.json is not a draft head's"),
    ]:
        with pytest.raises(ValueError, match=cause) as refusal:
            train(out, *flags, *more, model=served)
        assert "--overwrite" not in str(refusal.value)
    assert contents(tmp_path) == before


def test_a_prompt_that_is_too_long_is_not_the_one_held_out(train, tmp_path):
    file = written(tmp_path / "prompts.txt", in_asking_order(["x" * 200, "abc?", "def?"]))
    report = train(tmp_path / "head", "--max-model-len=128", epochs=0.1, rounds=2, prompts=file)
    assert report["replies"] == 3 and "abc?" in (tmp_path / "head/held_out.jsonl").read_text()


@pytest.fixture
def curt_to(monkeypatch):
    """Makes replies end after one token, for the questions that `chosen` picks by number."""

    def curt_to(chosen):
        def params(seed, **keywords):
            asked.append(seed)
            return SamplingParams(seed=seed, stop_token_ids=list(range(256)) if chosen(seed) else [], **keywords)

        asked = []
        monkeypatch.setattr("outrider.train.generation.SamplingParams", params)
        return asked

    return curt_to


def test_a_held_out_prompt_without_a_reply_is_replaced(train, curt_to, tmp_path):
    curt_to(lambda number: number == 0)
    file = written(tmp_path / "prompts.txt", in_asking_order(["abc?", "def?", "gha?"]))
    report = train(tmp_path / "head", epochs=0.1, rounds=2, prompts=file)
    assert report["replies"] == 3  # The second reply to the prompt that is now held out is dropped.
    assert "def?" in (tmp_path / "head/held_out.jsonl").read_text()


def test_a_hopeless_job_fails_early_with_the_cause_and_leaves_nothing(train, curt_to, tmp_path):
    out, asked = tmp_path / "head", curt_to(lambda _: False)
    file = written(tmp_path / "prompts.txt", ["abc?", "x" * 200])
    with pytest.raises(ValueError, match="too few replies.*the context holds 128"):
        train(out, "--max-model-len=128", rounds=64, prompts=file)
    assert len(asked) <= 1 and not any(out.iterdir())
    for minutes, most_asked in [(30, 256 + 64), (1e-9, 2 * 64)]:
        asked = curt_to(lambda _: True)
        with pytest.raises(ValueError, match="too few replies.*under 3 tokens"):
            train(out, "--minutes", minutes, rounds=64)
        assert len(asked) <= most_asked and not any(out.iterdir())


def test_batch_input_is_put_to_the_model_as_the_server_would(model, tmp_path):
    chat = {"messages": [{"role": "user", "content": "a"}], "tools": [{"type": "function", "function": {"name": "f"}}]}
    bodies = [chat | {"chat_template_kwargs": {"mood": "calm"}}, {"prompt": "<user>b"}]
    prompts = Prompts([written(tmp_path / "batch", in_asking_order([json.dumps({"body": body}) for body in bodies]))])
    engine = open_model(
        {"model": model, "chat_template": "{{ tools[0].function.name if tools }} {{ mood }} {{ messages[0].content }}"}
    )
    form, read = PromptFormat(engine), [prompts.of_question(number) for number in range(2)]
    assert [engine.decode(form.tokens(prompt), True) for prompt in read] == ["f calm a", "<user>b"]
    lines = [json.loads(line) for line in form.batch_lines("model", [(prompt, 8) for prompt in read])]
    assert [line["url"] for line in lines] == ["/v1/chat/completions", "/v1/completions"]
    assert all(line["body"].items() >= body.items() for line, body in zip(lines, bodies, strict=True))


def test_device_cpu_keeps_training_off_the_gpu(words, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(job._Job, "run", lambda self: devices.append(self._device.type))
    monkeypatch.setattr(job, "_race", lambda *_: None)
    devices = []
    for flags in (["--device=cpu"], []):
        run(parse_arguments(words(tmp_path, *flags)), time.monotonic())
    assert devices == ["cpu", "cuda"]


def test_files_changed_in_place_are_not_resumed_with(model, train, trained, few, tmp_path):
    copy, adapter, out = shutil.copytree(model, tmp_path / "model"), tmp_path / "adapter", tmp_path / "head"
    start = shutil.copytree(trained["eagle3"][0], tmp_path / "start")
    save_adapter(model, adapter)
    flags, keywords = ["--adapter", adapter, "--init", start], {"model": copy, "prompts": few, "epochs": 0.1}
    interrupted_after_generating(train, out, *flags, **keywords)
    for flag, folder in [("MODEL", copy), ("--adapter", adapter), ("--init", start)]:
        (file,) = folder.glob("*.safetensors")
        weights = file.read_bytes()
        file.write_bytes(weights[:-4] + bytes(byte ^ 1 for byte in weights[-4:]))
        with pytest.raises(ValueError, match=f"the files of {flag} have changed"):
            train(out, *flags, **keywords)
        file.write_bytes(weights)
    for flag in (["--rope-theta", "500"], ["--hf-overrides", '{"rms_norm_eps": 0.1}']):
        with pytest.raises(ValueError, match=f"a job with another {flag[0]}"):
            train(out, *flags, *flag, **keywords)
    copy, adapter, start = (folder.rename(f"{folder} moved") for folder in (copy, adapter, start))
    assert train(out, "--adapter", adapter, "--init", start, **keywords | {"model": copy})["replies"] == 3


def test_a_head_and_prompts_that_powershell_saved(train, trained, few, tmp_path):
    head = shutil.copytree(trained["medusa"][0], tmp_path / "head")
    for path in (head / "config.json", few):
        path.write_text(path.read_text(), encoding="utf-16", newline="\r\n")
    assert train(head, "--method=medusa", "--init", head, "--overwrite", prompts=few, epochs=0.1)["replies"] == 3


def test_a_gguf_file_changed_in_place_is_not_resumed_with(model, train, few, tmp_path):
    file, out = tmp_path / "model.gguf", tmp_path / "head"
    save_gguf(model, file, {"": GGMLQuantizationType.F32})
    interrupted_after_generating(train, out, model=file, prompts=few)
    weights = file.read_bytes()
    file.write_bytes(weights[:-4] + bytes(byte ^ 1 for byte in weights[-4:]))
    with pytest.raises(ValueError, match="the files of MODEL have changed"):
        train(out, model=file, prompts=few)


@pytest.mark.parametrize("method", ["eagle3", "eagle", "medusa", "mlp_speculator"])
def test_the_releases_heads_are_accepted_as_it_measured(method):
    report = json.loads((RELEASE / method / "training.json").read_text())
    assert served_tokens_per_step(RELEASE / "model", RELEASE / method) == agrees(report)


def test_the_releases_work_folder_resumes(train, tmp_path, capsys):
    folder = shutil.copytree(RELEASE, tmp_path / "release")
    out, model = folder / "job", folder / "model"
    job_file = out / "unfinished/job.json"
    record = json.loads(job_file.read_text())
    record["job"]["MODEL"] = str(model.resolve())  # Version 2 knows the model by its path.
    same = {"model": model, "prompts": folder / "prompts.txt"}
    for change, cause in [({"version": 1}, "no job that this"), ({"fingerprints": {}}, "MODEL have changed")]:
        job_file.write_text(json.dumps(record | change))
        with pytest.raises(ValueError, match=cause):
            train(out, **same)
    job_file.write_text(json.dumps(record))
    interrupted_after_generating(train, out, **same)
    assert json.loads(job_file.read_text())["version"] == 3
    report = train(out, epochs=0.1, **same)
    assert (report["replies"], report["steps"]) == (6, 48) and "Resuming after" in capsys.readouterr().err
    assert served_tokens_per_step(model, out) == agrees(report)


def test_a_spent_budget_is_warned_of_and_the_result_is_synced_first(train, few, tmp_path, monkeypatch, capsys):
    def fsync(descriptor):
        if (out / "unfinished/job.json").exists():
            synced.add(os.fstat(descriptor).st_ino)

    out, synced = tmp_path / "head", set()
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(job, "_race", lambda *_: None)
    assert train(out, "--minutes=1e-9", prompts=few)["steps"] == 0
    assert "--minutes ran out after 0 training steps" in capsys.readouterr().err
    assert synced >= {path.stat().st_ino for path in [out, *out.iterdir()]}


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
