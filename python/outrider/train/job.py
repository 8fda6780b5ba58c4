"""One run of the command: generate, train, publish."""

import gc
import json
import os
import shlex
import shutil
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from outrider import _core
from outrider.engine.arg_utils import open_model
from outrider.train.arguments import Arguments
from outrider.train.batch import make_batch, take_samples
from outrider.train.budget import Budget, say
from outrider.train.checkpoint import Checkpoint
from outrider.train.generation import Generation, TooFewReplies
from outrider.train.head import Head
from outrider.train.identity import identify, identify_v2
from outrider.train.methods import METHODS, fastest_method, method_of
from outrider.train.out_folder import check_out
from outrider.train.prompts import PromptFormat, Prompts
from outrider.train.questions import with_some_held_out
from outrider.train.race import race_default
from outrider.train.samples import SampleStore
from outrider.train.sources import find_folders, read_logit_cap
from outrider.train.target import Target
from outrider.train.trainer import Trainer
from outrider.train.vocabulary import choose_vocabulary, count_tokens
from outrider.train.work_folder import WorkFolder, claimed, save_tensors, write_whole

# By the devices of the engine and the trainer. The slower gets more of the time.
_GENERATING_SHARE = {("cpu", "cpu"): 0.4, ("cuda", "cuda"): 0.65, ("cpu", "cuda"): 0.9, ("cuda", "cpu"): 0.1}
_NEW_RATE, _INIT_RATE = 0.018, 0.01
_FITTED_ANCHORS = 24_000
_RACING_SHARE, _MOST_RACING_SECONDS = 0.03, 60
_ADAPTER_NAME = "adapter"


@dataclass
class _Replies:
    """What generating leaves to training."""

    target: Target
    store: SampleStore
    held_out_lines: list[str]


def run(arguments: Arguments, began: float) -> None:
    torch.set_flush_denormal(True)  # Softmax makes many such numbers, and a CPU is slow with them.
    prompts = Prompts(arguments.prompts)
    folders = find_folders(arguments)
    as_version_2 = partial(identify_v2, arguments, prompts, folders)
    arguments = _with_template_read(arguments)
    with claimed(arguments.out):
        check_out(arguments.out, arguments.overwrite, arguments.prompts, folders)
        work = WorkFolder(arguments.out, identify(arguments, prompts), as_version_2)
        if work.spent:
            say(f"Resuming after {work.spent / 60:.1f} of {arguments.minutes:g} minutes.")
        try:
            budget = Budget(60 * arguments.minutes, work.spent, began)
            held_out = _Job(arguments, prompts, work, budget).run()
        except TooFewReplies:
            work.remove()  # It has nothing to resume, and would refuse other prompts.
            raise
        except torch.OutOfMemoryError:
            raise ValueError("the GPU has too little memory to train; free some, or go on with --device cpu") from None
        _race(arguments, held_out)


def _racing_seconds(arguments: Arguments) -> float:
    return min(_RACING_SHARE * 60 * arguments.minutes, _MOST_RACING_SECONDS)


def _race(arguments: Arguments, prompts: list[list[int]]) -> None:
    """The head is already published, so nothing is lost if this fails."""
    gc.collect()
    torch.cuda.empty_cache()  # The engine needs the GPU's memory again.
    try:
        race = race_default(arguments, prompts, _racing_seconds(arguments))
    except (ValueError, RuntimeError, MemoryError, OSError, KeyboardInterrupt) as error:
        say(f"warning: the head was not measured against lookup: {str(error) or 'interrupted'}")
        return
    print(race.verdict())
    file = arguments.out / "training.json"
    report = json.loads(file.read_text()) | {"race": asdict(race)}
    write_whole(file, lambda path: path.write_text(json.dumps(report, indent=2) + "\n"))


def _with_template_read(arguments: Arguments) -> Arguments:
    """A template in a pipe can be read only once."""
    path = arguments.engine.get("chat_template", "")
    if not os.path.exists(path) or os.path.isfile(path):
        return arguments
    return replace(arguments, engine=arguments.engine | {"chat_template": _core.read_text_file(Path(path))})


def _serving_command(arguments: Arguments) -> str:
    flags = ["--speculative-config", json.dumps({"model": str(arguments.out)})]
    if arguments.adapter:
        module = {"name": _ADAPTER_NAME, "path": arguments.adapter, "speculative_model": str(arguments.out)}
        flags = ["--enable-lora", "--lora-modules", json.dumps(module)]
    return shlex.join(["outrider", "serve", arguments.model, *flags])


class _Job:
    def __init__(self, arguments: Arguments, prompts: Prompts, work: WorkFolder, budget: Budget) -> None:
        self._arguments = arguments
        self._prompts = prompts
        self._work = work
        self._budget = budget
        self._device = torch.device(
            "cuda" if arguments.engine.get("device") != "cpu" and torch.cuda.is_available() else "cpu"
        )
        self._loading_seconds = 0.0
        self._start_file = work.path / "start.pt"  # The head before training. Once it exists, generating is over.

    def run(self) -> list[list[int]]:
        """Returns the held-out prompts."""
        replies = self._generate()  # The engine's memory is free again after this.
        replies.target = replies.target.to(self._device)  # Not before, as the engine may fill the GPU.
        with closing(replies.store) as store, self._budget.running():
            counts = count_tokens(store, replies.target.vocab_size)
            head = self._build(self._starting_point(replies, counts), replies.target)
            trainer = Trainer(head, store, counts, self._budget, self._work.path / "state.pt")
            racing = _racing_seconds(self._arguments) + 2 * self._loading_seconds
            trainer.run(_INIT_RATE if self._arguments.init else _NEW_RATE, racing, self._save_spent)
            held_out = [store.tokens(sample)[: sample.prompt_length].tolist() for sample in store.select(held_out=True)]
            self._work.publish(lambda folder: self._write(folder, head, trainer, replies))
        figure = f"{trainer.tokens_per_step:.2f} tokens per step"
        print(f"{figure} on held-out prompts, for a chain of {head.longest_chain}. Serve it with:")
        print(f"    {_serving_command(self._arguments)}")
        return held_out

    def _generate(self) -> _Replies:
        arguments, budget = self._arguments, self._budget
        began = budget.spent()
        model = adapted = open_model(arguments.engine | ({"enable_lora": True} if arguments.adapter else {}))
        self._loading_seconds = budget.spent() - began
        if arguments.adapter:
            adapted = model.open_adapter(_ADAPTER_NAME, arguments.adapter, "", "")
        torch.set_num_threads(model.threads)
        devices = "cpu" if _core.uses_host_memory(model) else "cuda", self._device.type
        if devices == ("cuda", "cpu"):
            say("warning: training runs on the CPU, as this PyTorch cannot use the GPU; install one built for CUDA")
        target = Target.read(model, adapted, read_logit_cap(arguments.engine))
        # A head that does not fit is refused now, before any time goes into replies.
        taps = (
            self._build(self._read_init(), target).taps
            if arguments.init
            else METHODS[arguments.method or "eagle3"].choose_taps(model.layers)
        )
        form = PromptFormat(adapted)
        self._save_spent()
        store = SampleStore(self._work.path, (len(taps) + 1) * target.hidden)
        if not self._start_file.exists():
            room = (shutil.disk_usage(self._work.path).free + store.bytes) // 2
            most_bytes = min(int(arguments.max_disk_gib * 2**30), room)
            until = budget.seconds * _GENERATING_SHARE[devices]
            torch.set_num_threads(1)  # More would spin on the engine's cores.
            with budget.running():
                generation = Generation(adapted, self._prompts, form, taps, store)
                try:
                    generation.run(budget, until, arguments.max_tokens, most_bytes, self._save_spent)
                except BaseException:
                    store.close()
                    raise
            torch.set_num_threads(model.threads)
        store.samples = with_some_held_out(store.samples, len(self._prompts))
        held_out = [
            # A reply that ended by itself had room for more.
            (self._prompts.of_question(sample.number), sample.reply_length + (not sample.is_cut))
            for sample in store.select(held_out=True)
        ]
        lines = form.batch_lines(_ADAPTER_NAME if arguments.adapter else arguments.model, held_out)
        return _Replies(target, store, list(lines))

    def _read_init(self) -> Checkpoint:
        name, engine = str(self._arguments.init), self._arguments.engine
        folder = _core.fetch_weights(name, engine.get("download_dir", ""), engine.get("hf_token", ""))
        return Checkpoint.read(folder, name)

    def _starting_point(self, replies: _Replies, counts: Tensor) -> Checkpoint:
        if not self._start_file.exists():
            start = self._read_init() if self._arguments.init else self._new_head(replies, counts)
            save_tensors(self._start_file, [start.config, start.tensors])
        return Checkpoint(*torch.load(self._start_file, map_location="cpu", weights_only=True))

    def _new_head(self, replies: _Replies, counts: Tensor) -> Checkpoint:
        target, store = replies.target, replies.store
        method = METHODS[self._arguments.method or fastest_method(sum(sample.reply_length for sample in store.samples))]
        size = self._arguments.draft_vocab_size if method.has_reduced_vocabulary else target.vocab_size
        samples = take_samples(iter(store.select(held_out=False)), _FITTED_ANCHORS)
        batch = make_batch(store, samples, target.hidden, target.device)
        torch.manual_seed(0)
        return method.initial(target, choose_vocabulary(counts, size).to(target.device), batch)

    def _build(self, checkpoint: Checkpoint, target: Target) -> Head:
        head = METHODS[self._arguments.method or method_of(checkpoint)](checkpoint, target)
        checkpoint.check_all_taken()
        return head.to(target.device)

    def _save_spent(self) -> None:
        self._work.save_spent(self._budget.spent())

    @torch.no_grad()
    def _write(self, folder: Path, head: Head, trainer: Trainer, replies: _Replies) -> None:
        arguments, store = self._arguments, replies.store
        head.export().write(folder, torch.bfloat16)
        (folder / "held_out.jsonl").write_text("".join(replies.held_out_lines))
        report = {
            "version": 1,
            "model": arguments.model,
            "adapter": arguments.adapter,
            "method": next(name for name, method in METHODS.items() if type(head) is method),
            "init": arguments.init,
            "minutes": round(self._budget.spent() / 60, 2),
            "replies": len(store.samples),
            "reply_tokens": sum(sample.reply_length for sample in store.samples),
            "steps": trainer.progress.steps,
            "trained_tokens": trainer.progress.anchors,
            "loss": round(trainer.progress.loss, 3) if trainer.progress.steps else None,
            "chain": head.longest_chain,
            "initial_tokens_per_step": round(trainer.progress.initial_tokens_per_step, 3),
            "tokens_per_step": round(trainer.tokens_per_step, 3),
        }
        (folder / "training.json").write_text(json.dumps(report, indent=2) + "\n")
