"""The engine's counts, under the names that the server gives Prometheus."""

from dataclasses import dataclass

from outrider import _core


@dataclass
class Metric:
    name: str
    labels: dict[str, str]


@dataclass
class Counter(Metric):
    value: int


@dataclass
class Gauge(Metric):
    value: float


@dataclass
class Vector(Metric):
    values: list[int]


@dataclass
class Histogram(Metric):
    """Only a server keeps these."""

    count: int
    sum: float
    buckets: dict[str, int]


def read_metrics(stats: _core.Stats, model_name: str) -> list[Metric]:
    labels = {"model_name": model_name, "engine": "0"}
    gauges = {
        "num_requests_running": stats.running,
        "num_requests_waiting": stats.waiting,
        "kv_cache_usage_perc": stats.cache_usage,
    }
    counters = {
        "prompt_tokens": stats.prompt_tokens,
        "generation_tokens": stats.generated_tokens,
        "encoded_image_tokens": stats.encoded_image_tokens,
        "num_preemptions": stats.preemptions,
        "prefix_cache_queries": stats.prefix_cache_queries,
        "prefix_cache_hits": stats.prefix_cache_hits,
        "spec_decode_num_drafts": stats.drafts,
        "spec_decode_num_draft_tokens": stats.draft_tokens,
        "spec_decode_num_accepted_tokens": stats.accepted_tokens,
    }
    return [
        *(Gauge(f"vllm:{name}", labels, value) for name, value in gauges.items()),
        *(Counter(f"vllm:{name}", labels, value) for name, value in counters.items()),
        Vector("vllm:spec_decode_num_accepted_tokens_per_pos", labels, stats.accepted_tokens_by_position),
    ]
