"""Each proposer's draft logits are those of a PyTorch implementation, since a broken one also gives the right text."""

import shutil

import pytest
import torch
from speculation.draft_probe import BLOCK, check_logits, lucky, prompt, replies, rounds, run
from support.block_heads import DSpark, ParallelEagle
from support.heads import Eagle, Eagle3, Medusa, MlpSpeculator, Target
from support.models import TOKENS, save_byte_tokenizer, tiny_model

FLOAT_BYTES = 4


class DraftModel:
    method = "draft_model"

    def __init__(self, folder):
        self.draft = Target(folder)
        self.columns = torch.arange(self.draft.vocab)

    def logits(self, tokens, chain):
        """A token that it lacks has an embedding of zeros."""
        known = torch.tensor(tokens + chain[:-1])
        rows = self.draft.model.get_input_embeddings()(known % self.draft.vocab) * (known < self.draft.vocab)[:, None]
        return self.draft.model(inputs_embeds=rows[None]).logits[0, -len(chain) :].detach()


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """Deep enough that EAGLE-3's three default layers differ."""
    return Target(tiny_model(tmp_path_factory.mktemp("target"), num_hidden_layers=8))


@pytest.fixture(
    scope="module", params=["medusa", "mlp_speculator", "eagle", "eagle3", "draft_model", "dspark", "p_eagle"]
)
def drafter(request, target, tmp_path_factory):
    """An oracle and its folder."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "draft_model":
        return DraftModel(tiny_model(folder, seed=1)), folder
    if block := {"dspark": DSpark, "p_eagle": ParallelEagle}.get(request.param):
        head = block(target)
        return head, head.save(folder)
    kind = {"medusa": Medusa, "mlp_speculator": MlpSpeculator, "eagle": Eagle, "eagle3": Eagle3}[request.param]
    head = kind(target)
    return head, head.authors().save(folder)


def check_every_step_drafted(reply, prompt_size):
    """Each round follows from the last one's accepted guesses, up to the last token, which needs no draft."""
    committed = prompt_size + 1
    for tokens, chain, _ in rounds(reply):
        assert len(tokens) == committed
        misses = [depth for depth, token in enumerate(chain) if [token] != reply["tokens"][committed + depth :][:1]]
        committed += 1 + min(misses, default=len(chain))
    assert committed >= len(reply["tokens"]) - 1


def layout(name, kind, saved_as="authors", saving=None, **design):
    return pytest.param(kind, design, saved_as, saving or {}, id=f"{kind.method}-{name}")


LAYOUTS = [
    layout("authors", Medusa, heads=5),
    layout("two-blocks", Medusa, blocks=2),
    layout("version-2", Medusa, output="target"),
    layout("whole-model", Medusa, "whole_model"),
    layout("vllm", Medusa, "vllm", bias=False),
    layout("vllm-prefixed", Medusa, "vllm", {"prefix": "medusa_heads."}, blocks=2),
    layout("vllm-shared-output", Medusa, "vllm", output="shared"),
    layout("vllm-token-map", Medusa, "vllm", reduced=90),
    layout("vllm-token-map-whole", Medusa, "vllm", {"whole_outputs": True}, reduced=90),
    layout("untied", MlpSpeculator, stages=4),
    layout("wide-bare", MlpSpeculator, saving={"prefix": ""}, inner=100),
    layout("tied", MlpSpeculator, tied=True, scale_input=True, inner=100),
    layout("tied-pickle", MlpSpeculator, saving={"file": "pytorch_model.bin"}, tied=True),
    layout("tied-once", MlpSpeculator, saving={"duplicates": False}, tied=True, scale_input=True, inner=100),
    layout("authors", Eagle, embedding="copy", rope_theta=500000.0),
    layout("safetensors", Eagle, saving={"file": "model.safetensors"}, fc_bias=True),
    layout("qwen2", Eagle, fc_bias=True, qkv_bias=True, embedding="own", model_type="qwen2", rope_theta=1e6),
    layout("two-layers", Eagle, num_hidden_layers=2),
    layout("vllm", Eagle, "vllm", fc_bias=True, qkv_bias=True),
    layout("vllm-placeholders", Eagle, "vllm", {"prefix": "model.", "placeholder_norms": True}, embedding="own"),
    layout("vllm-token-map", Eagle, "vllm", {"prefix": "model.model.", "whole_output": False}, reduced=90),
    layout("vllm-token-map-whole", Eagle, "vllm", reduced=90),
    layout("speculators", Eagle, "speculators"),
    layout("speculators-layernorms", Eagle, "speculators", fc_bias=True, layernorms=True),
    layout("authors", Eagle3, reduced=90),
    layout("whole-vocabulary", Eagle3, saving={"file": "model.safetensors"}, embedding="copy", head_dim=32),
    layout("two-layers", Eagle3, num_hidden_layers=2),
    layout("final-state", Eagle3, taps=[]),
    layout("speculators", Eagle3, "speculators", reduced=90, flags=["norm_before_residual"], rope_theta=1e6),
    layout("qwen3", Eagle3, "speculators", model_type="qwen3", head_dim=20),
    layout("norm-before-fc", Eagle3, "speculators", flags=["norm_before_fc"]),
    layout("fc-norm", Eagle3, "speculators", flags=["fc_norm", "norm_output"]),
    layout("narrow", Eagle3, "speculators", reduced=90, hidden_size=40, embedding="own", flags=["fc_norm"]),
    layout("both-spellings", Eagle3, rope_theta=20.0, rope_parameters={"rope_type": "default", "rope_theta": 1e6}),
    layout("scaled", Eagle3, "speculators", rope_theta=500.0, rope_scaling={"type": "linear", "factor": 4.0}),
    layout("sliding", Eagle3, "speculators", layer_types=["sliding_attention"], sliding_window=5),
    layout("layer-ids", Eagle3, "speculators", taps=[7, 0, 3, 4]),
]


@pytest.mark.parametrize("kind, design, saved_as, saving", LAYOUTS)
def test_published_layout(target, tmp_path, kind, design, saved_as, saving):
    head = kind(target, **design)
    getattr(head, saved_as)(**saving).save(tmp_path)
    waves = [[{"prompt": prompt(7), "max_tokens": 6}], [lucky(head, prompt(21), max_tokens=20)]]
    report = run(target.folder, tmp_path, waves)
    assert report["method"] == head.method
    greedy, sampled = report["replies"]
    for reply in report["replies"]:
        check_logits(head, reply)
    for _, chain, logits in rounds(greedy):
        assert chain == head.columns[logits.argmax(-1)].tolist()
    assert {guess["token"] for guess in sampled["guesses"]} <= set(waves[1][0]["allowed"])
    assert sampled["accepted"] > 0


def test_whole_model_checkpoint_is_both_target_and_draft(target, tmp_path):
    head = Medusa(target)
    save_byte_tokenizer(head.whole_model().save(tmp_path))
    (reply,) = replies(tmp_path, tmp_path, [[lucky(head, prompt(9))]])
    check_logits(head, reply)


@pytest.mark.parametrize("kind", [Medusa, MlpSpeculator, Eagle, Eagle3])
def test_target_of_another_family(tmp_path, kind):
    target = Target(tiny_model(tmp_path / "target", "gpt2", n_layer=7))
    head = kind(target)
    (reply,) = replies(target.folder, head.authors().save(tmp_path / "head"), [[lucky(head, prompt(9))]])
    check_logits(head, reply)


@pytest.mark.parametrize(
    "length, options",
    [
        (1, {}),
        (BLOCK, {"block_size": 1, "num_gpu_blocks_override": 256}),
        (100, {}),
        (100, {"max_num_batched_tokens": 7}),
        (101, {"max_num_batched_tokens": 50}),
    ],
)
def test_prompt_lengths_and_chunks(target, drafter, length, options):
    head, folder = drafter
    (reply,) = replies(target.folder, folder, [[lucky(head, prompt(length), max_tokens=24)]], **options)
    check_logits(head, reply)
    check_every_step_drafted(reply, length)
    assert reply["accepted"] > 0 and reply["rejected"] > 0


def test_requests_in_one_batch(target, drafter):
    head, folder = drafter
    wave = [lucky(head, prompt(length, length), max_tokens=20) for length in (5, 40, 17)]
    for reply in replies(target.folder, folder, [wave], max_num_batched_tokens=24):
        check_logits(head, reply)
        assert max(guess["batch"] for guess in reply["guesses"]) > 1


def test_step_with_no_room_for_drafts(target, drafter):
    head, folder = drafter
    wave = [lucky(head, prompt(length, length)) for length in (50, 120)]
    for reply in replies(target.folder, folder, [wave], max_num_batched_tokens=50):
        check_logits(head, reply)


def test_preempted_requests(target, drafter):
    head, folder = drafter
    wave = [lucky(head, prompt(20, seed), max_tokens=40) for seed in range(2)]
    report = run(target.folder, folder, [wave], max_model_len=64, num_gpu_blocks_override=6)
    assert report["preemptions"] > 0
    for reply in report["replies"]:
        check_logits(head, reply)


@pytest.mark.parametrize("length", [2 * BLOCK + 1, 3 * BLOCK, 3 * BLOCK + 5])
def test_warm_cache_gives_the_same_bits(target, drafter, length):
    head, folder = drafter
    request = lucky(head, prompt(length), seed=1)
    cold, warm = replies(target.folder, folder, [[request], [request]])
    assert (cold["cached"], warm["cached"]) == (0, (length - 1) // BLOCK * BLOCK)
    assert warm["guesses"] == cold["guesses"]
    check_logits(head, warm)


def test_prefix_that_goes_on_differently(target, drafter):
    head, folder = drafter
    waves = [[lucky(head, prompt(2 * BLOCK) + prompt(5, seed), max_tokens=count)] for seed, count in [(1, 1), (2, 16)]]
    _, warm = replies(target.folder, folder, waves)
    assert warm["cached"] == 2 * BLOCK
    check_logits(head, warm)


def test_prefix_that_an_earlier_reply_wrote(target, drafter):
    head, folder = drafter
    first = lucky(head, prompt(10), max_tokens=3 * BLOCK + 1 - 10)
    (reply,) = replies(target.folder, folder, [[first]])
    _, second = replies(target.folder, folder, [[first], [lucky(head, reply["tokens"] + prompt(4))]])
    assert second["cached"] == 3 * BLOCK
    check_logits(head, second)


def test_prefix_that_a_running_request_has_just_computed(target, drafter):
    head, folder = drafter
    first, second = replies(target.folder, folder, [[lucky(head, prompt(40))] * 2])
    assert second["cached"] == 2 * BLOCK
    check_logits(head, first)
    check_logits(head, second)


def test_prefix_that_was_computed_without_speculation(target, drafter):
    """An EAGLE head has no states for such a prefix, and must not read what another text left in its blocks."""
    head, folder = drafter
    waves = [[lucky(head, prompt(60, 1))], [lucky(head, prompt(40), speculation=False)], [lucky(head, prompt(40))]]
    *_, warm = replies(target.folder, folder, waves, max_model_len=80, num_gpu_blocks_override=5)
    assert warm["cached"] == 2 * BLOCK
    if isinstance(head, DSpark | ParallelEagle):  # Their oracle cannot skip, but other leftovers must give the same.
        waves[0] = [lucky(head, prompt(60, 2))]
        assert replies(target.folder, folder, waves, max_model_len=80, num_gpu_blocks_override=5)[-1] == warm
        return
    check_logits(head, warm, **({"skipped": 2 * BLOCK - 1} if head.method.startswith("eagle") else {}))


@pytest.mark.parametrize("target_vocab, draft_vocab", [(TOKENS, 320), (320, TOKENS)])
def test_draft_model_with_other_padding(tmp_path, target_vocab, draft_vocab):
    folder = tiny_model(tmp_path / "target", vocab_size=target_vocab)
    draft = tiny_model(tmp_path / "draft", "qwen2", seed=1, vocab_size=draft_vocab)
    (reply,) = replies(folder, draft, [[{"prompt": [*prompt(9), target_vocab - 1], "max_tokens": 24}]])
    check_logits(DraftModel(draft), reply)
    for _, chain, logits in rounds(reply):
        assert chain == logits[:, :TOKENS].argmax(-1).tolist()


def test_draft_model_stops_at_the_end_of_its_context(target, tmp_path):
    draft = tiny_model(tmp_path, "gpt2", n_positions=20)
    (reply,) = replies(target.folder, draft, [[{"prompt": prompt(12), "max_tokens": 20}]])
    check_logits(DraftModel(draft), reply)
    assert max(guess["position"] for guess in reply["guesses"]) == 20
    assert len(reply["tokens"]) == 32


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_model_that_drafts_for_itself_is_always_accepted(target, dtype):
    settings = [{}, {"temperature": 1}, {"temperature": 0.7, "presence_penalty": 1.5}]
    wave = [{"prompt": prompt(9, seed), "max_tokens": 1 + 6 * 5} | request for seed, request in enumerate(settings)]
    for reply in replies(target.folder, target.folder, [wave], chain=5, dtype=dtype):
        assert (reply["accepted"], reply["rejected"]) == (5 * 5, 0)


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_experts_that_the_target_holds_are_not_loaded_again(family, tmp_path):
    model = tiny_model(tmp_path, family)
    assert run(model, model)["weight_bytes"] == run(model, None)["weight_bytes"]


def test_weights_that_the_target_holds_are_not_loaded_again(target, tmp_path):
    def weight_bytes(draft):
        return run(target.folder, draft)["weight_bytes"]

    alone = weight_bytes(None)
    assert weight_bytes(shutil.copytree(target.folder, tmp_path / "copy")) == alone

    bare = weight_bytes(Eagle(target).authors().save(tmp_path / "bare"))
    assert bare > alone
    with_copies = Eagle(target, embedding="copy").vllm()
    assert weight_bytes(with_copies.save(tmp_path / "copies")) == bare
    with_copies.tensors = {name: tensor.bfloat16() for name, tensor in with_copies.tensors.items()}
    assert weight_bytes(with_copies.save(tmp_path / "rounded")) == bare
    own = weight_bytes(Eagle(target, embedding="own").authors().save(tmp_path / "own"))
    assert own >= bare + target.embedding.numel() * FLOAT_BYTES

    tied = MlpSpeculator(target, tied=True, stages=4)
    once = weight_bytes(tied.authors(duplicates=False).save(tmp_path / "once"))
    assert weight_bytes(tied.authors().save(tmp_path / "duplicates")) == once
    untied = weight_bytes(MlpSpeculator(target, stages=4).authors().save(tmp_path / "untied"))
    assert once - alone < (untied - alone) / 3


def test_guesses_from_futures_are_those_of_the_oracle(target, drafter, monkeypatch):
    monkeypatch.setenv("OUTRIDER_FORCE_ASYNC", "1")
    head, folder = drafter
    together = [lucky(head, prompt(length), max_tokens=30) for length in (1, 16, 37)]
    answers = replies(target.folder, folder, [together], max_num_batched_tokens=24)
    for reply in answers:
        check_logits(head, reply)
    assert sum(reply["accepted"] for reply in answers) > 0


def test_a_drafts_cache_takes_only_its_own_layers_room(tmp_path):
    types = ["sliding_attention"] * 5 + ["full_attention"]
    target = Target(tiny_model(tmp_path / "target", "gemma3_text", num_hidden_layers=6, layer_types=types))
    head = Eagle3(target, head_dim=20, num_key_value_heads=target.model.config.num_key_value_heads)
    folder = head.authors().save(tmp_path / "head")
    assert 6 * run(target.folder, folder)["cache_bytes"] == 7 * run(target.folder, None)["cache_bytes"]

    # The model's layers slide, so 12 blocks hold a longer request than the draft's 12 do. It then drafts from the end.
    options = {"max_model_len": 400, "num_gpu_blocks_override": 12, "max_num_batched_tokens": 32}
    waves = [[lucky(head, prompt(100))], [lucky(head, prompt(100))], [lucky(head, prompt(300, 1), max_tokens=40)]]
    _, warm, long = replies(target.folder, folder, waves, **options)
    assert warm["cached"] == 96
    check_logits(head, warm)
    check_every_step_drafted(long, 300)
    tokens, chain, logits = next(rounds(long))
    torch.testing.assert_close(logits, head.logits(tokens, chain, skipped=7 * BLOCK - 1), atol=2e-4, rtol=0)


def test_a_pruned_head_gives_the_commonest_tokens_logits(tmp_path):
    """Before any pass is timed, a head that is most of what its model reads is worth pruning."""
    target = Target(tiny_model(tmp_path / "target", vocab_size=32768))
    head = Eagle(target)
    config = {"model": str(head.authors().save(tmp_path / "head")), "quantization": "none"}
    (reply,) = replies(target.folder, None, [[{"prompt": prompt(9), "allowed": [5]}]], speculative_config=config)
    tokens, chain, logits = next(rounds(reply))
    torch.testing.assert_close(logits[0], head.logits(tokens, chain)[0, :16384], atol=2e-4, rtol=0)
