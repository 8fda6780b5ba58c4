"""Pipeline stages, which change no bit of a reply."""

import re

import pytest
from support.adapters import module_flags, save_adapter
from support.gpu import SMALL_CACHE, emulated
from support.models import tiny_model
from support.mpi import mpirun
from support.proposers import PROPOSERS, speculation_flags
from support.refusal import refusal
from support.replies import NO_SPECULATION, all_at_once, complete, one_by_one, random_tokens, varied_requests
from support.server import Server

pytestmark = pytest.mark.filterwarnings("ignore")

REQUESTS = [request | {"model": [None, "adapter"][i % 2]} for i, request in enumerate(varied_requests(12, 200, 30))]


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    model = tiny_model(folder / "model", num_hidden_layers=8)
    save_adapter(model, folder / "adapter", use_dora=True, modules_to_save=["lm_head", "norm"])
    return model, *module_flags({"adapter": folder / "adapter"})


@pytest.fixture(scope="module")
def expected(deep):
    def replies(ranks):
        with Server(*deep, "-tp", ranks, *NO_SPECULATION, "--no-enable-prefix-caching") as server:
            return one_by_one(server, REQUESTS)

    return {ranks: replies(ranks) for ranks in (1, 2)}


def partition(server):
    return [int(count) for count in re.search(r"stages of ([\d, ]+) layers", server.log())[1].split(",")]


@pytest.mark.parametrize("proposer", PROPOSERS)
def test_with_every_kind_of_draft(deep, expected, proposer, tmp_path):
    draft = speculation_flags(PROPOSERS[proposer](deep[0], tmp_path), adaptive=False)
    with Server(*deep, "-pp", 3, *draft) as server:
        assert all_at_once(server, REQUESTS) == expected[1]
        assert server.metrics()["vllm:spec_decode_num_draft_tokens_total"] > 0


def test_a_head_sees_the_states_of_every_stage(deep, tmp_path):
    """A wrong tap would change what it drafts, and no reply."""
    draft = speculation_flags(PROPOSERS["eagle3"](deep[0], tmp_path), adaptive=False)

    def drafted(stages):
        with Server(deep[0], "-pp", stages, *draft) as server:
            fields = {"allowed_token_ids": [64, 65], "max_tokens": 100, "return_drafted": True}
            return complete(server, random_tokens(200), **fields)["drafted"]

    assert drafted(4) == drafted(1) != [False] * 100


@pytest.mark.parametrize(("ranks", "stages", "replicas", "launcher"), [(2, 2, 1, ()), (1, 8, 1, ()), (2, 2, 2, mpirun)])
def test_with_ranks_and_replicas(deep, expected, ranks, stages, replicas, launcher):
    with Server(
        *deep, "-tp", ranks, "-pp", stages, "-dp", replicas, launcher=launcher and launcher(ranks * stages)
    ) as server:
        assert all_at_once(server, REQUESTS) == expected[ranks]


def test_searches_and_grammars_that_sit_steps_out_do_not_keep_others_from_them(deep):
    requests = [{"prompt": "a", "max_tokens": 20, "use_beam_search": True, "n": width} for width in (8, 3)]
    requests += [{"prompt": "b", "max_tokens": 40, "structured_outputs": {"regex": "[a-z ]{99}"}}]
    requests += [{"prompt": "c", "max_tokens": length} for length in (3, 7, 18, 60)]
    with Server(deep[0]) as server:
        alone = one_by_one(server, requests)
    with Server(deep[0], "-pp", 2) as server:
        assert all_at_once(server, requests) == alone


def test_activations_larger_than_one_message(tmp_path):
    model = tiny_model(tmp_path, hidden_size=1200)
    requests = [{"prompt": random_tokens(900, seed), "max_tokens": 2, "logprobs": 1} for seed in range(3)]
    with Server(model) as server:
        alone = one_by_one(server, requests)
    with Server(model, "-pp", 2, launcher=mpirun(2)) as server:
        assert all_at_once(server, requests) == alone


def test_unequal_gpus_get_unequal_shares(tmp_path):
    model = tiny_model(tmp_path, num_hidden_layers=8)
    flags = [*SMALL_CACHE, "--max-model-len", 300, "--max-num-seqs", 8]
    requests = varied_requests(3, 40, 9)
    with Server(model, *flags, env=emulated()) as server:
        alone = one_by_one(server, requests)
    with Server(model, *flags, "-pp", 2, env=emulated(gpus=2, memory=3 << 30, first_memory=1 << 30)) as server:
        assert partition(server) == [1, 7]  # The first also has the embedding and the head.
        assert all_at_once(server, requests) == alone


def test_a_given_partition(deep):
    with Server(deep[0], "-pp", 3, env={"VLLM_PP_LAYER_PARTITION": "1, 5,2"}) as server:
        assert partition(server) == [1, 5, 2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("-pp", 9), "at most 8 stages"),
        (("-pp", 2, "--pipeline-layer-partition", "4,5"), "add up to the model's 8 layers"),
        (("-pp", 2, "--pipeline-layer-partition", "4,x"), "must be numbers"),
        (("-pp", 16, "-dp", 17), "the most is 256"),
    ],
)
def test_refusals(deep, flags, message):
    assert message in refusal(deep[0], *flags)


def test_layers_that_share_a_cache_stay_together(tmp_path):
    model = tiny_model(tmp_path, "gemma4_text")
    assert "may cut before 1" in refusal(model, "-pp", 2, "--pipeline-layer-partition", "3,2")
