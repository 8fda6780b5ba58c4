"""The fast kernels prove themselves at start, and any that cannot gives way without changing a reply."""

import re

import pytest
from support.adapters import module_flags, save_adapter
from support.gguf_files import TYPES, save_gguf
from support.gpu import SMALL_CACHE, counts, emulated, outrider
from support.models import tiny_model
from support.replies import NO_SPECULATION, all_at_once, one_by_one, prompt_scores, random_tokens, varied_requests
from support.server import Server

pytestmark = pytest.mark.filterwarnings("ignore")

NO_LIBRARY = {"OUTRIDER_CUBLASLT_LIBRARY": "none"}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32, "num_hidden_layers": 1}


def requests_of(*lengths):
    return [{"prompt": random_tokens(length, length), "max_tokens": 2, "prompt_logprobs": 0} for length in lengths]


class Runs:
    def __init__(self, model, requests, *flags):
        self.model, self.requests = model, requests
        self.flags = (*SMALL_CACHE, *NO_SPECULATION, "--max-num-seqs", 1, *flags)

    def run(self, folder, profile="vgpu", env=None, **settings):
        """The replies, the log, and how many products the library did for them."""
        report = folder / "report.json"
        env = emulated(profile, report=report, **settings) | (env or {})
        with Server(self.model, *self.flags, "--packed-cache-dir", folder / "cache", env=env) as server:
            before = counts(report)["library_products"]
            replies = one_by_one(server, self.requests)
            return replies, server.log(), counts(report)["library_products"] - before


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """Its MLP's first matrix has sums in two segments, and its second reads rows that need no preparing."""
    folder = tiny_model(tmp_path_factory.mktemp("deep"), hidden_size=1024, intermediate_size=512, **HEADS)
    return Runs(folder, requests_of(40, 64), "--dtype", "bfloat16", "--max-num-batched-tokens", 64)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return tiny_model(
        tmp_path_factory.mktemp("wide"),
        hidden_size=64,
        intermediate_size=512,
        attention_bias=True,
        mlp_bias=True,
        **HEADS,
    )


@pytest.fixture(scope="module")
def narrow(wide):
    save_adapter(wide, wide / "adapter")
    requests = requests_of(3, 40, 64) + [request | {"model": "adapter"} for request in requests_of(41)]
    flags = ("--dtype", "bfloat16", "--max-num-batched-tokens", 64, *module_flags({"adapter": wide / "adapter"}))
    return Runs(wide, requests, *flags)


@pytest.fixture(scope="module")
def expected(narrow, tmp_path_factory):
    replies, log, products = narrow.run(tmp_path_factory.mktemp("plain"), env=NO_LIBRARY)
    assert "products will be slower, as none cannot be loaded" in log and "with the mma kernel" in log and products == 0
    return replies


@pytest.mark.parametrize(
    ("behaviour", "is_used", "warns"),
    [("", True, False), ("splits-at-first", True, False), ("splits", False, True), ("refuses", False, True)],
)
def test_whatever_the_library_does_no_reply_changes(narrow, expected, tmp_path, behaviour, is_used, warns):
    replies, log, products = narrow.run(tmp_path, cublaslt=behaviour)
    assert replies == expected
    assert (products > 0) == is_used
    assert ("cuBLASLt has no algorithm that gives our bits" in log) == warns


def test_the_library_adds_segments_as_our_kernels_do(deep, tmp_path):
    replies, log, products = deep.run(tmp_path)
    assert products > 0 and "no algorithm" not in log
    assert replies == deep.run(tmp_path, env=NO_LIBRARY)[0]


@pytest.mark.parametrize("quantization", ["int4", "int8", "fp8"])
def test_codes_are_expanded_for_the_library(wide, tmp_path, quantization):
    runs = Runs(wide, requests_of(390), "-q", quantization, "--max-num-batched-tokens", 400)
    replies, log, products = runs.run(tmp_path)
    assert products > 0 and "no algorithm" not in log and "with the mma kernel" in log
    assert replies == runs.run(tmp_path, env=NO_LIBRARY)[0]
    (verdicts,) = (tmp_path / "cache").glob("*.verdicts")
    assert "raw rows" in verdicts.read_text() and "rows of experts" in verdicts.read_text()


@pytest.mark.parametrize("name", ["Q2_K", "IQ2_XS"])
def test_factors_and_indices_are_expanded_for_the_library(tmp_path, name):
    """The library is used only if it gives the portable kernel's bits at start."""
    source = tiny_model(tmp_path, hidden_size=256, intermediate_size=512, **HEADS)
    save_gguf(source, tmp_path / "model.gguf", {"": TYPES["Q8_0"], "ffn_gate": TYPES[name], "ffn_up": TYPES[name]})
    _, log, products = Runs(tmp_path / "model.gguf", requests_of(390), "--max-num-batched-tokens", 400).run(tmp_path)
    assert products > 0 and "no algorithm" not in log and "with the mma kernel" in log


@pytest.mark.parametrize("choice", ["1", "2"])
def test_every_shape_of_tile_gives_the_same_bits(narrow, expected, tmp_path, choice):
    replies, log, _ = narrow.run(tmp_path, env=NO_LIBRARY | {"OUTRIDER_CUDA_TILES": choice})
    assert replies == expected and "with the mma kernel" in log


def test_verdicts_are_kept_for_one_gpu_and_library(narrow, expected, tmp_path):
    def checks(**settings):
        replies, log, _ = narrow.run(tmp_path, **settings)
        assert replies == expected
        return int(re.search(r"\((\d+) checks in", log)[1])

    first = checks()
    assert first > 0 and checks() == 0
    (kept,) = (tmp_path / "cache").glob("*.verdicts")
    kept.write_text(kept.read_text().replace("true", "false"))
    assert checks() == first
    assert 0 < checks(cublaslt="splits") < first
    assert checks(capability=90) == first


@pytest.mark.parametrize(
    ("capability", "kernels"), [(86, "mma"), (89, "mma-fp8"), (90, "mma-fp8"), (100, "mma"), (120, "mma-fp8")]
)
def test_inputs_are_rounded_to_fp8_where_tensor_cores_multiply_it(capability, kernels):
    output = outrider("doctor", "--device", "cuda", "--filter", "rows/none", env=emulated(capability=capability)).stdout
    assert re.search(r"cuda_sm\d+_(\S+)", output)[1] == kernels
    assert ("mma-fp8" in output) == (capability >= 89)


@pytest.mark.parametrize("capability", [89, 90])
def test_fp8_inputs_keep_one_answer_near_that_of_float16(narrow, capability):
    env = emulated(capability=capability)
    flags = (*module_flags({"adapter": narrow.model / "adapter"}), *SMALL_CACHE, "-q", "fp8")
    requests = varied_requests(4, longest_prompt=60, most_tokens=9) + requests_of(390)
    requests += [request | {"model": "adapter"} for request in requests[:2]]
    tokens = random_tokens(40)
    with Server(narrow.model, *flags, *NO_SPECULATION, env=env) as server:
        assert "with the mma kernel for few rows, and for many in FP8 too" in server.log()
        replies, scores = one_by_one(server, requests), prompt_scores(server, tokens)
    with Server(narrow.model, *flags, "--long-prefill-token-threshold", 13, env=env) as server:
        assert all_at_once(server, requests) == replies
    unrounded = env | NO_LIBRARY | {"OUTRIDER_CUDA_KERNELS": "mma"}
    with Server(narrow.model, *flags, env=unrounded) as server:
        errors = [abs(a - b) for a, b in zip(scores, prompt_scores(server, tokens), strict=True)]
    assert 0 < sum(errors) / len(errors) < 0.25


def test_a_wrong_wgmma_gives_way_to_float16_inputs(wide, tmp_path):
    runs = Runs(wide, requests_of(3, 40), "-q", "fp8", "--max-num-batched-tokens", 64)
    replies, log, _ = runs.run(tmp_path, "faulty-wgmma", capability=90)
    assert "the mma-fp8 kernels compute wrong results" in log and "the slower mma ones are used" in log
    assert replies == runs.run(tmp_path, env={"OUTRIDER_CUDA_KERNELS": "mma"}, capability=90)[0]


def test_a_set_that_computes_wrongly_gives_way(narrow, tmp_path):
    replies, log, _ = narrow.run(tmp_path, "faulty-mma")
    assert "the mma kernels compute wrong results" in log and "cuda_sm80_portable" in log
    assert replies == narrow.run(tmp_path, env={"OUTRIDER_CUDA_KERNELS": "portable"})[0]
