import json
import sys

import pytest
import torch
from outrider.train import __main__ as train_command
from outrider.train import job, questions, trainer
from support.confinement import small_disk


@pytest.fixture
def train(tiny, tmp_path, monkeypatch):
    def train(out):
        flags = ["--prompts", prompts, "--out", out, "--method=medusa", "--threads=1", "--max-tokens=40"]
        monkeypatch.setattr(sys, "argv", ["train-draft", *map(str, [tiny, *flags])])
        return train_command.main()

    prompts = tmp_path / "prompts.txt"
    prompts.write_text("abc?\ndef?\ngha?\n")
    monkeypatch.setattr(trainer, "_MOST_EPOCHS", 1)
    monkeypatch.setattr(questions, "_MOST_ROUNDS", 1)
    monkeypatch.setattr(trainer._Chore, "run_if_due", trainer._Chore.run)  # So that even a short job saves its state.
    threads = torch.get_num_threads()
    yield train
    torch.set_num_threads(threads)
    torch.set_flush_denormal(False)


@pytest.mark.parametrize(
    ("owner", "method", "room"),
    [
        (job.SampleStore, "add", 0),
        (job._Job, "_starting_point", 16384),
        (trainer.Trainer, "_save", 16384),
        (job._Job, "_write", 16384),
    ],
    ids=["replies", "first head", "training state", "result"],
)
def test_training_goes_on_wherever_the_disk_stopped_it(train, tmp_path, capsys, owner, method, room):
    def on_a_full_disk(*arguments):
        disk.fill(leaving=min(room, disk.free()))
        return original(*arguments)

    original = getattr(owner, method)
    with small_disk(tmp_path / "disk", 16 << 20) as disk:
        out = disk.path / "head"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, method, on_a_full_disk)
            assert train(out) == 1
        assert f"error: cannot write in {out}: No space left on device; make room" in capsys.readouterr().err
        assert [path.name for path in out.iterdir()] == ["unfinished"]
        assert [*out.rglob("*.part"), *out.rglob("*.safetensors")] == []
        disk.make_room()
        assert train(out) == 0
        assert json.loads((out / "training.json").read_text())["steps"] > 0 and not (out / "unfinished").exists()
