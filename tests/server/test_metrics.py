import re
import subprocess

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.server import Server

CURRENT_NAMES = """
    admission_rejections cache_config_info e2e_request_latency_seconds engine_sleep_state estimated_flops_per_gpu
    estimated_read_bytes_per_gpu estimated_write_bytes_per_gpu external_prefix_cache_hits external_prefix_cache_queries
    generation_tokens inter_token_latency_seconds iteration_tokens_total kv_cache_usage_perc lora_requests_info
    mm_cache_hits mm_cache_queries num_preemptions num_requests_running num_requests_waiting
    num_requests_waiting_by_reason prefix_cache_hits prefix_cache_queries prompt_tokens prompt_tokens_by_source
    prompt_tokens_cached prompt_tokens_cached_by_source request_decode_time_seconds request_generation_tokens
    request_inference_time_seconds request_max_num_generation_tokens request_params_max_tokens request_params_n
    request_prefill_kv_computed_tokens request_prefill_time_seconds request_prompt_tokens request_queue_time_seconds
    request_success request_time_per_output_token_seconds spec_decode_num_accepted_tokens spec_decode_num_draft_tokens
    request_num_preemptions spec_decode_num_drafts time_to_first_token_seconds
"""
RETIRED_NAMES = """
    avg_generation_throughput_toks_per_s avg_prompt_throughput_toks_per_s cpu_cache_usage_perc cpu_prefix_cache_hit_rate
    gpu_cache_usage_perc gpu_prefix_cache_hit_rate gpu_prefix_cache_hits gpu_prefix_cache_queries num_requests_swapped
    request_params_best_of spec_decode_draft_acceptance_rate spec_decode_efficiency spec_decode_num_emitted_tokens
    time_in_queue_requests time_per_output_token_seconds
"""
PROMPT = {"prompt": "x" * 40, "max_tokens": 2}


@pytest.fixture(scope="module")
def used(tiny):
    with Server(tiny, "--enable-lora", "--served-model-name", 'odd "name"\\\n') as server:
        server.replies = [server.post("/v1/completions", PROMPT | {"stream": stream}) for stream in (False, True)]
        server.http.post("/tokenize")
        server.http.request("BREW", "/made/up")
        yield server


def values(server, name, *labels):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return {" ".join(sample.labels[label] for label in labels): sample.value for sample in samples}


def test_every_name_of_vllms_is_there(used):
    names = {family.name for family in text_string_to_metric_families(used.http.get("/metrics").text)}
    assert {f"vllm:{name}" for name in (CURRENT_NAMES + RETIRED_NAMES).split()} - names == set()


def test_promtool_finds_nothing_beyond_vllms_naming(used):
    scrape = used.http.get("/metrics").text
    result = subprocess.run(["promtool", "check", "metrics"], input=scrape, capture_output=True, text=True)
    inherited = (
        r"vllm:\w+ metric names should not contain ':'"
        r'|vllm:iteration_tokens_total non-counter metrics should not have "_total" suffix'
        r"|vllm:avg_\w+_toks_per_s metric names should not contain abbreviated units"
    )
    findings = result.stderr.splitlines()
    assert findings and [line for line in findings if not re.fullmatch(inherited, line)] == []


def test_prompt_tokens_by_source(used):
    expected = {"local_compute": 48, "local_cache_hit": 32, "external_kv_transfer": 0}
    assert values(used, "vllm:prompt_tokens_by_source_total", "source") == expected
    names = ("prompt_tokens_total", "prompt_tokens_cached_total", "request_prefill_kv_computed_tokens_sum")
    assert [used.metrics()[f"vllm:{name}"] for name in names] == [80, 32, 48]


def test_http_traffic_is_counted_without_probes_or_made_up_labels(used):
    expected = {"POST /v1/completions 2xx": 2, "POST /tokenize 4xx": 1, "other none 4xx": 1}
    assert values(used, "http_requests_total", "method", "handler", "status") == expected
    assert used.metrics()["http_request_duration_seconds_count"] == 4
    assert used.metrics()["http_request_duration_highr_seconds_count"] == 4
    for name, sizes in (
        ("request", [len(reply.request.content) for reply in used.replies]),
        ("response", [len(reply.content) for reply in used.replies]),
    ):
        assert values(used, f"http_{name}_size_bytes_sum", "handler")["/v1/completions"] == sum(sizes)


def test_the_process_is_described_as_the_system_sees_it(used):
    process = psutil.Process(used.process.pid)
    metrics = used.metrics()
    assert metrics["process_resident_memory_bytes"] == pytest.approx(process.memory_info().rss, rel=0.2)
    assert metrics["process_virtual_memory_bytes"] == pytest.approx(process.memory_info().vms, rel=0.2)
    assert metrics["process_open_fds"] == pytest.approx(process.num_fds(), abs=2)
    assert metrics["process_max_fds"] == process.rlimit(psutil.RLIMIT_NOFILE)[0]
    assert metrics["process_cpu_seconds_total"] == pytest.approx(sum(process.cpu_times()[:2]), abs=0.2)
    assert metrics["process_start_time_seconds"] == pytest.approx(process.create_time(), abs=30)
