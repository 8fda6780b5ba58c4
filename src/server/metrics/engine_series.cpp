#include "server/metrics/engine_series.h"

#include <fmt/format.h>

#include "server/service.h"

namespace outrider::server {
namespace {

double ratio(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

void add_load_series(Scrape& out, const EngineStats& stats) {
  out.gauge("num_requests_running", "Sequences in the running batch.", stats.running);
  out.gauge("num_requests_waiting", "Sequences waiting to run.", stats.waiting);
  // A sequence that waits for its adapter is not told apart.
  for (const auto& [reason, count] : {std::pair{"capacity", stats.waiting}, {"deferred", 0}}) {
    out.gauge("num_requests_waiting_by_reason", "Sequences waiting to run, by reason.", count, {{"reason", reason}});
  }
  for (const char* name : {"kv_cache_usage_perc", "gpu_cache_usage_perc"}) {
    out.gauge(name, "The share of the KV cache in use, from 0 to 1.", stats.cache_usage);
  }
  out.counter("prompt_tokens_total", "Prompt tokens processed.", stats.prompt_tokens);
  out.counter("generation_tokens_total", "Tokens generated.", stats.generated_tokens);
  out.counter("mm_cache_queries_total", "Images sought in the processor cache.", stats.image_cache_queries);
  out.counter("mm_cache_hits_total", "Images found in the processor cache.", stats.image_cache_hits);
  out.counter("encoded_image_tokens_total", "Image tokens that the vision tower has computed.",
              stats.encoded_image_tokens);
  out.counter("num_preemptions_total", "Sequences evicted for lack of cache.", stats.preemptions);
  for (const char* name : {"prefix_cache_queries_total", "gpu_prefix_cache_queries_total"}) {
    out.counter(name, "Tokens looked up in the prefix cache.", stats.prefix_cache_queries);
  }
  for (const char* name : {"prefix_cache_hits_total", "gpu_prefix_cache_hits_total"}) {
    out.counter(name, "Tokens found in the prefix cache.", stats.prefix_cache_hits);
  }
  const std::int64_t restored = stats.host_hits + stats.disk_hits;
  for (const auto& [source, tokens] : {std::pair("device", stats.prefix_cache_hits - restored),
                                       {"host", stats.host_hits},
                                       {"disk", stats.disk_hits},
                                       {"p2p", 0},
                                       {"external_unspecified", 0}}) {
    out.counter("prompt_tokens_cached_by_source_total", "Tokens found in the prefix cache, by its tier.", tokens,
                {{"source", source}});
  }
  out.counter("external_prefix_cache_queries_total", "Tokens looked up in the cache's second tier.",
              stats.offload_queries);
  out.counter("external_prefix_cache_hits_total", "Tokens restored from the cache's second tier.", restored);
  out.gauge("gpu_prefix_cache_hit_rate", "The share of tokens found in the prefix cache.",
            ratio(stats.prefix_cache_hits, stats.prefix_cache_queries));
}

void add_speculation_series(Scrape& out, const EngineStats& stats) {
  out.counter("spec_decode_num_drafts_total", "Drafts verified.", stats.drafts);
  out.counter("spec_decode_num_draft_tokens_total", "Tokens drafted.", stats.draft_tokens);
  out.counter("spec_decode_num_accepted_tokens_total", "Drafted tokens accepted.", stats.accepted_tokens);
  for (std::size_t position = 0; position < stats.accepted_tokens_by_position.size(); ++position) {
    out.counter("spec_decode_num_accepted_tokens_per_pos_total", "Drafted tokens accepted, by place in the draft.",
                stats.accepted_tokens_by_position[position], {{"position", std::to_string(position)}});
  }
  const std::int64_t emitted = stats.accepted_tokens + stats.drafts;
  out.counter("spec_decode_num_emitted_tokens_total", "Tokens from steps that verified a draft.", emitted);
  out.gauge("spec_decode_draft_acceptance_rate", "The share of drafted tokens accepted.",
            ratio(stats.accepted_tokens, stats.draft_tokens));
  out.gauge("spec_decode_efficiency", "Tokens emitted, as a share of what perfect drafts would give.",
            ratio(emitted, stats.draft_tokens + stats.drafts));
}

// vLLM exports these as zeros unless their feature is on, and dashboards expect them.
void add_unused_series(Scrape& out) {
  constexpr const char* kHelp = "Of a feature that is not in use, so always zero.";
  for (const char* name : {"num_requests_swapped", "cpu_cache_usage_perc", "cpu_prefix_cache_hit_rate"}) {
    out.gauge(name, kHelp, 0);
  }
  for (const char* name :
       {"estimated_flops_per_gpu_total", "estimated_read_bytes_per_gpu_total", "estimated_write_bytes_per_gpu_total"}) {
    out.counter(name, kHelp, 0);
  }
}

}  // namespace

void add_engine_series(Scrape& out, const EngineStats& stats) {
  add_load_series(out, stats);
  add_speculation_series(out, stats);
  add_unused_series(out);
  for (const std::string state : {"awake", "weights_offloaded", "discard_all"}) {
    out.gauge("engine_sleep_state", "Whether the engine is in this state.",
              state == (stats.is_sleeping ? "discard_all" : "awake"), {{"sleep_state", state}});
  }
}

void add_adapter_series(Scrape& out, const EngineStats& stats, int max_loras,
                        std::span<const AdapterRegistry::Entry> adapters) {
  out.gauge("lora_requests_info", "The adapters in use, as labels. The value is the Unix time.",
            static_cast<double>(unix_time()),
            {{"max_lora", std::to_string(max_loras)},
             {"running_lora_adapters", fmt::format("{}", fmt::join(stats.running_adapters, ","))},
             {"waiting_lora_adapters", fmt::format("{}", fmt::join(stats.waiting_adapters, ","))}});
  const auto add = [&](const char* name, const char* help, std::int64_t DraftCounts::* counter) {
    for (const AdapterRegistry::Entry& entry : adapters) {
      const DraftCounts counts = entry.adapter->draft_counts();
      if (counts.drafts > 0) out.counter(name, help, counts.*counter, {{"lora_name", entry.adapter->source().name}});
    }
  };
  add("lora_spec_decode_num_drafts_total", "Drafts verified, by adapter.", &DraftCounts::drafts);
  add("lora_spec_decode_num_draft_tokens_total", "Tokens drafted, by adapter.", &DraftCounts::draft_tokens);
  add("lora_spec_decode_num_accepted_tokens_total", "Drafted tokens accepted, by adapter.",
      &DraftCounts::accepted_tokens);
}

}  // namespace outrider::server
