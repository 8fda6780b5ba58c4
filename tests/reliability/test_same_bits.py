"""Compares a change that is meant to keep every reply's bits with the program before it. OUTRIDER_TEST_BASELINE_DIR
names that one's build folder, and without it these are skipped."""

import os

import pytest
from support import quantized
from support.adapters import module_flags, save_adapter
from support.models import DEFAULTS, tiny_model
from support.proposers import BLOCK_DRAFTS, PROPOSERS, speculation_flags
from support.replies import one_by_one, varied_requests
from support.server import Server

BASELINE = os.environ.get("OUTRIDER_TEST_BASELINE_DIR")
REQUESTS = varied_requests(11, most_tokens=30)
SETTINGS = [(), ("--dtype", "float32"), ("-q", "int4"), ("-q", "int8", "--kv-cache-dtype", "int8"), ("-tp", 2)]

pytestmark = [pytest.mark.skipif(not BASELINE, reason="there is no baseline"), pytest.mark.filterwarnings("ignore")]


def observe(model, flags, requests):
    with Server(model, *flags) as server:
        return one_by_one(server, requests), server.metrics().get("vllm:spec_decode_num_accepted_tokens_total")


@pytest.fixture
def both(monkeypatch):
    """The replies and the count of accepted drafts, from this build and from the baseline."""

    def run(model, *flags, requests=REQUESTS):
        own = observe(model, flags, requests)
        with monkeypatch.context() as patch:
            patch.setenv("OUTRIDER_BUILD_DIR", BASELINE)
            try:
                return own, observe(model, flags, requests)
            except RuntimeError as error:
                if "the architecture" not in str(error):
                    raise
                pytest.skip("the baseline lacks this family")

    return run


@pytest.mark.parametrize("family", DEFAULTS)
def test_a_family(both, tmp_path, family):
    model = tiny_model(tmp_path, family)
    for flags in SETTINGS:
        own, baseline = both(model, *flags)
        assert own[0] == baseline[0], flags


@pytest.mark.parametrize("name", quantized.FORMATS)
def test_a_quantized_checkpoint(both, tmp_path, name):
    quantized.save_quantized(
        tiny_model(tmp_path / "source", **quantized.SHAPE), tmp_path / name, quantized.FORMATS[name]
    )
    own, baseline = both(tmp_path / name)
    assert own[0] == baseline[0]


# With fixed chains, equal acceptance shows that the drafts are the same too.
@pytest.mark.parametrize("method", [method for method in PROPOSERS if method not in BLOCK_DRAFTS])
def test_a_proposer(both, tmp_path, method):
    model = tiny_model(tmp_path / "model")
    own, baseline = both(model, *speculation_flags(PROPOSERS[method](model, tmp_path / "draft"), adaptive=False))
    assert own == baseline


def test_an_adapter(both, tmp_path):
    model = tiny_model(tmp_path / "model")
    save_adapter(model, tmp_path / "adapter", use_dora=True, modules_to_save=["input_layernorm"])
    requests = [request | {"model": "adapter"} for request in REQUESTS]
    own, baseline = both(model, *module_flags({"adapter": tmp_path / "adapter"}), requests=requests)
    assert own[0] == baseline[0]
