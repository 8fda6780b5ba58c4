"""A draft's method is detected from its files, and files that do not fit the model are refused at start by name."""

import json
import os

import pytest
import torch
from speculation.draft_probe import prompt, refusal, rounds, run
from support.heads import Eagle, Eagle3, Medusa, MlpSpeculator, Target
from support.models import tiny_model
from support.server import DATA

PUBLISHED_CONFIGS = DATA / "draft_configs"

CHECKPOINTS = {
    "medusa": lambda target: Medusa(target).authors(),
    "medusa-2": lambda target: Medusa(target, output="target").authors(),
    "medusa-vllm": lambda target: Medusa(target, reduced=90).vllm(),
    "mlp": lambda target: MlpSpeculator(target).authors(),
    "mlp-tied": lambda target: MlpSpeculator(target, tied=True).authors(),
    "eagle": lambda target: Eagle(target, qkv_bias=True).authors(),
    "eagle-vllm": lambda target: Eagle(target, fc_bias=True, reduced=90).vllm(),
    "eagle-speculators": lambda target: Eagle(target, fc_bias=True, layernorms=True).speculators(),
    "eagle3": lambda target: Eagle3(target, reduced=90).authors(),
    "eagle3-speculators": lambda target: Eagle3(target, reduced=90, flags=["fc_norm"], taps=[1, 3]).speculators(),
}


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return Target(tiny_model(tmp_path_factory.mktemp("target"), num_hidden_layers=8))


@pytest.fixture(scope="module")
def narrower(tmp_path_factory):
    return Target(tiny_model(tmp_path_factory.mktemp("narrower"), num_hidden_layers=8, hidden_size=48))


@pytest.fixture(scope="module")
def wordier(tmp_path_factory):
    return Target(tiny_model(tmp_path_factory.mktemp("wordier"), num_hidden_layers=8, vocab_size=400))


def unprefixed(name):
    """What is left of a tensor's name in every layout."""
    for prefix in ("speculator.", "midlayer.", "transformer.", "fusion_", "pre_lm_head_layer"):
        name = name.removeprefix(prefix)
    return name


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_head_for_another_hidden_size(target, narrower, tmp_path, name):
    message = refusal(target.folder, CHECKPOINTS[name](narrower).save(tmp_path))
    assert f"{tmp_path}" in message
    assert "hidden size of 48, and this one's is 72" in message


@pytest.mark.parametrize("name", [name for name in CHECKPOINTS if name != "medusa-2"])
def test_head_for_another_vocabulary(target, wordier, tmp_path, name):
    message = refusal(target.folder, CHECKPOINTS[name](wordier).save(tmp_path))
    assert "vocabulary of 400, and this one's is 260" in message


def test_head_for_a_deeper_model(target, tmp_path):
    head = Eagle3(target, taps=[2, 16, 29]).authors().save(tmp_path)
    assert "reads layer 16 of a model that has 8" in refusal(target.folder, head)


@pytest.mark.parametrize("name", [name for name in CHECKPOINTS if name != "mlp-tied"])
def test_each_missing_tensor_is_named(target, tmp_path, name):
    checkpoint = CHECKPOINTS[name](target)
    whole = checkpoint.tensors
    for missing in whole.keys() - {"t2d"}:
        checkpoint.tensors = {key: tensor for key, tensor in whole.items() if key != missing}
        assert unprefixed(missing) in refusal(target.folder, checkpoint.save(tmp_path)), missing


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_each_misshapen_tensor_is_named(target, tmp_path, name):
    checkpoint = CHECKPOINTS[name](target)
    whole = checkpoint.tensors
    for key, tensor in whole.items():
        for misshapen in (tensor[:-1], tensor[None]):
            checkpoint.tensors = whole | {key: misshapen}
            assert key in refusal(target.folder, checkpoint.save(tmp_path)), key


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_unexplained_tensor_is_named(target, tmp_path, name):
    checkpoint = CHECKPOINTS[name](target)
    checkpoint.tensors["gate.weight"] = torch.zeros(3)
    assert "does not explain: gate.weight" in refusal(target.folder, checkpoint.save(tmp_path))


def test_tied_tensors_that_differ(target, tmp_path):
    checkpoint = MlpSpeculator(target).authors()
    checkpoint.config["tie_weights"] = True
    message = refusal(target.folder, checkpoint.save(tmp_path))
    assert "emb.1.weight" in message and "tie_weights" in message


def test_tensor_under_two_names(target, tmp_path):
    checkpoint = Eagle(target).authors()
    checkpoint.tensors["model.fc.weight"] = checkpoint.tensors["fc.weight"]
    assert "fc.weight twice" in refusal(target.folder, checkpoint.save(tmp_path))


@pytest.mark.parametrize("name, tensor", [("eagle3", "d2t"), ("medusa-vllm", "token_map")])
@pytest.mark.parametrize("value", [-100, 260, 2**63 - 1])
def test_token_outside_the_vocabulary(target, tmp_path, name, tensor, value):
    checkpoint = CHECKPOINTS[name](target)
    checkpoint.tensors[tensor][7] = value
    assert f"entry 7 of {tensor}" in refusal(target.folder, checkpoint.save(tmp_path))


def test_pickle_that_names_a_function_is_not_run(target, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    checkpoint = Medusa(target).authors()
    checkpoint.tensors["extra"] = MakesFolder()
    assert "mkdir" in refusal(target.folder, checkpoint.save(tmp_path))
    assert not (tmp_path / "made").exists()


def test_draft_model_with_another_tokenizer(target, tmp_path):
    path = tiny_model(tmp_path) / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    vocab = tokenizer["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    path.write_text(json.dumps(tokenizer))
    assert f'another tokenizer: its token {vocab["b"]} is "b"' in refusal(target.folder, tmp_path)


def test_draft_model_with_another_vocabulary_and_no_tokenizer(target, tmp_path):
    for path in tiny_model(tmp_path, vocab_size=5000).glob("tokenizer*"):
        path.unlink()
    assert "5000 tokens and the model has 260" in refusal(target.folder, tmp_path)


def test_unsupported_speculator(target, tmp_path):
    checkpoint = Eagle3(target).speculators()
    checkpoint.config["speculators_model_type"] = "xpress"
    assert '"xpress" speculator' in refusal(target.folder, checkpoint.save(tmp_path))


def test_named_method_that_the_files_contradict(target, tmp_path):
    head = Eagle3(target).authors().save(tmp_path)
    assert run(target.folder, head, method="eagle")["method"] == "eagle3"
    assert "method eagle3, not medusa" in refusal(target.folder, head, method="medusa")


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_made_up_weights_need_only_the_config(target, tmp_path, name):
    checkpoint = CHECKPOINTS[name](target)
    (checkpoint.save(tmp_path) / checkpoint.file).unlink()
    method = name.split("-")[0].replace("mlp", "mlp_speculator")
    report = run(target.folder, tmp_path, [[{"prompt": prompt(9)}]], chain=2, method=method, load_format="dummy")
    assert report["method"] == method
    assert report["replies"][0]["guesses"]


def test_chain_longer_than_the_head(target, tmp_path):
    assert "at most 3 tokens" in refusal(target.folder, Medusa(target).authors().save(tmp_path), chain=4)


@pytest.mark.skipif(not PUBLISHED_CONFIGS.is_dir(), reason="needs the published configs")
@pytest.mark.parametrize("path", sorted(PUBLISHED_CONFIGS.glob("*/config.json")), ids=lambda path: path.parent.name)
def test_published_config(target, tmp_path, path):
    config = json.loads(path.read_text())
    small = {
        "hidden_size": target.hidden,
        "vocab_size": target.vocab,
        "intermediate_size": 88,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "draft_vocab_size": 90,
    }
    config |= {key: size for key, size in small.items() if key in config}
    decoder = {"num_key_value_heads": 4} | config
    if "medusa" in path.parent.name:
        head = Medusa(target, heads=5)
        checkpoint = head.whole_model() if "architectures" in config else head.authors()
    elif "eagle3" in path.parent.name.lower():
        head = Eagle3(target, reduced=90, **decoder)
        checkpoint = head.authors()
    else:
        head = Eagle(target, fc_bias=config.get("bias", True), embedding="copy", **decoder)
        checkpoint = head.authors()
    checkpoint.config = config
    report = run(target.folder, checkpoint.save(tmp_path), [[{"prompt": prompt(9)}]], chain=5)
    assert report["method"] == head.method
    tokens, chain, logits = next(rounds(report["replies"][0]))
    torch.testing.assert_close(logits, head.logits(tokens, chain), atol=2e-4, rtol=0)
