"""DeepSeek's layer of multi-token prediction, which lies in the model's own checkpoint."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from speculation.draft_probe import prompt, refusal, rounds, run
from support.heads import Checkpoint, Target, Weights
from support.models import edit_config, load_reference, tiny_model
from support.proposers import speculation_flags
from support.replies import NO_SPECULATION, all_at_once, one_by_one, varied_requests
from support.server import Server

REQUESTS = varied_requests(11, most_tokens=30)


class Mtp:
    """Its decoder layer and final norm are a model of one layer."""

    def __init__(self, folder, family="deepseek_v3"):
        self.target = Target(tiny_model(folder / "target", family))
        source = tiny_model(folder / "layer", family, seed=1, num_hidden_layers=1, first_k_dense_replace=0)
        self.decoder = load_reference(source).model.requires_grad_(False)
        stored = load_file(source / "model.safetensors")
        self.weights = Weights(0)
        self.weights |= {name.split("layers.0.")[1]: value for name, value in stored.items() if "layers.0." in name}
        self.weights["shared_head.norm.weight"] = stored["model.norm.weight"]
        self.weights["shared_head.head.weight"] = self.target.head
        self.weights["embed_tokens.weight"] = self.target.embedding
        self.weights.add_linear("eh_proj", self.target.hidden, 2 * self.target.hidden)
        for module in ("enorm", "hnorm"):
            self.weights.add_norm(module, self.target.hidden)
        file = self.target.folder / "model.safetensors"
        save_file(load_file(file) | self.tensors(self.target.layers), file)

    def tensors(self, layer):
        return {f"model.layers.{layer}.{name}": value.clone() for name, value in self.weights.items()}

    def logits(self, tokens, chain):
        """Row t pairs token t + 1 with state t, or with the layer's own output where the model has not been."""
        states = self.target.states(tokens[:-1])[-1]
        for depth in range(len(chain)):
            embedded = self.target.embedding[(tokens + chain[:depth])[1:]]
            pair = torch.cat([self.weights.norm("enorm", embedded, 1e-6), self.weights.norm("hnorm", states, 1e-6)], -1)
            output = self.decoder(inputs_embeds=self.weights.linear("eh_proj", pair)[None]).last_hidden_state
            states = torch.cat([states, output[0, -1:]])
        return states[-len(chain) :] @ self.target.head.T


@pytest.fixture(scope="module")
def mtp(tmp_path_factory):
    return Mtp(tmp_path_factory.mktemp("mtp"))


@pytest.fixture(scope="module")
def plain(mtp):
    with Server(mtp.target.folder, *NO_SPECULATION) as server:
        return one_by_one(server, REQUESTS)


@pytest.mark.parametrize("source", ["mtp", "deepseek_mtp", "the model", "a file of its own"])
def test_draft_logits(mtp, source, tmp_path):
    config = {"method": source}
    if source == "the model":
        config = {"model": str(mtp.target.folder)}
    if source == "a file of its own":
        config = {"model": str(Checkpoint({}, mtp.tensors(0)).save(tmp_path))}
    request = {"prompt": prompt(21), "allowed": [5, 50], "temperature": 1, "max_tokens": 20}
    config |= {"adaptive": False, "num_speculative_tokens": 3}
    report = run(mtp.target.folder, None, [[request]], speculative_config=config)
    (reply,) = report["replies"]
    assert report["method"] == "mtp" and reply["accepted"] > 0
    for tokens, chain, logits in rounds(reply):
        torch.testing.assert_close(logits, mtp.logits(tokens, chain), atol=2e-4, rtol=0)


def test_a_layer_with_an_indexer(tmp_path):
    mtp = Mtp(tmp_path, "deepseek_v32")
    request = {"prompt": prompt(21), "allowed": [5, 50], "temperature": 1, "max_tokens": 20}
    config = {"method": "mtp", "adaptive": False, "num_speculative_tokens": 3}
    (reply,) = run(mtp.target.folder, None, [[request]], speculative_config=config)["replies"]
    assert reply["accepted"] > 0
    for tokens, chain, logits in rounds(reply):
        torch.testing.assert_close(logits, mtp.logits(tokens, chain), atol=2e-4, rtol=0)


@pytest.mark.parametrize("adaptive", [True, False])
def test_replies_are_those_of_plain_decoding(mtp, plain, adaptive):
    flags = ["--block-size", 11, "--long-prefill-token-threshold", 70]
    with Server(mtp.target.folder, *speculation_flags({"method": "mtp"}, adaptive=adaptive), *flags) as server:
        assert all_at_once(server, REQUESTS) == plain
        assert adaptive or server.metrics()["vllm:spec_decode_num_accepted_tokens_total"] > 0


def test_files_in_the_working_directory_are_not_the_models(mtp, tmp_path, monkeypatch):
    (tmp_path / "quantize_config.json").write_text("not JSON")
    monkeypatch.chdir(tmp_path)
    assert run(mtp.target.folder, None, speculative_config={"method": "mtp", "adaptive": False})["method"] == "mtp"


def test_on_ranks(mtp):
    replies = []
    for flags in (NO_SPECULATION, speculation_flags({"method": "mtp"}, adaptive=False)):
        with Server(mtp.target.folder, *flags, "--tensor-parallel-size", 2) as server:
            replies.append(all_at_once(server, REQUESTS[:4]))
    assert replies[0] == replies[1]


def test_a_model_without_the_layer_is_refused(tiny, tmp_path):
    options = {"speculative_config": {"method": "mtp"}}
    assert "LlamaForCausalLM has no layer of multi-token prediction" in refusal(tiny, None, **options)
    edit_config(tiny_model(tmp_path, "deepseek_v3"), num_nextn_predict_layers=1)
    assert "was saved without its layer of multi-token prediction" in refusal(tmp_path, None, **options)
