#include "engine/loading/memory_advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"

namespace outrider {
namespace {

using Shortage = CacheSize::Shortage;

constexpr int kShortestContext = 256;

// A change of the options, and how the user would make it.
struct Change {
  std::string flags;
  void (*apply)(EngineOptions&) = [](EngineOptions& /*options*/) {};
};

std::string join_flags(const std::string& first, const std::string& second) {
  return first.empty() || second.empty() ? first + second : first + " " + second;
}

int wanted_context(const EngineOptions& options, const MemoryNeeds& needs) {
  return may_shorten_context(options) ? std::min(needs.max_model_len, kUsefulContext) : needs.max_model_len;
}

// From the best quality to the worst. fp8 is left out, as it is never smaller than int8.
std::vector<Change> weight_formats(const EngineOptions& options) {
  std::vector<Change> formats(1);
  if (options.dtype == "float32" || options.dtype == "float")
    formats.push_back({"--dtype auto", [](EngineOptions& changed) { changed.dtype = "auto"; }});
  if (options.quantization == "int4") return formats;
  if (options.quantization != "int8")
    formats.push_back({"--quantization int8", [](EngineOptions& changed) { changed.quantization = "int8"; }});
  formats.push_back({"--quantization int4", [](EngineOptions& changed) { changed.quantization = "int4"; }});
  return formats;
}

void narrow_cache(EngineOptions& options) { options.kv_cache_dtype = "int8"; }
void drop_draft(EngineOptions& options) { options.speculation = {.method = "none"}; }

// What else saves memory. The last is all of it together.
std::vector<Change> other_savings(const EngineOptions& options, const MemoryNeeds& needs) {
  const bool has_wide_cache = options.kv_cache_dtype != "int8" && !options.kv_cache_dtype.starts_with("fp8");
  const bool has_draft = needs.draft_bytes > 0;
  std::vector<Change> savings(1);
  if (has_wide_cache) savings.push_back({"--kv-cache-dtype int8", narrow_cache});
  if (has_draft) savings.push_back({"--spec-method none", drop_draft});
  if (has_wide_cache && has_draft) {
    savings.push_back({"--kv-cache-dtype int8 --spec-method none", [](EngineOptions& changed) {
                         narrow_cache(changed);
                         drop_draft(changed);
                       }});
  }
  return savings;
}

// Plans the model again with one change after another.
class Adviser {
 public:
  Adviser(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory,
          const EstimateNeeds& estimate)
      : options_(options),
        memory_(memory),
        estimate_(estimate),
        wanted_(wanted_context(options, needs)),
        formats_(weight_formats(options)),
        savings_(other_savings(options, needs)) {}

  // Such as "it fits with --quantization int8 (requests of up to 9000 tokens)". Empty if nothing gives the context.
  std::string ways_to_fit() {
    std::vector<std::string> ways;
    std::size_t best = formats_.size();
    for (const Change& saving : savings_) {
      // A further saving is worth naming only if it allows better weights.
      const std::optional<std::size_t> format = best_format(saving, wanted_, best);
      if (!format) continue;
      best = *format;
      ways.push_back(describe(formats_[best], saving));
    }
    return ways.empty() ? "" : fmt::format("it fits with {}", fmt::join(ways, ", or with "));
  }

  // For when that is empty.
  std::string last_resort() {
    const std::int64_t smallest = plan(formats_.back(), savings_.front()).weight_bytes;
    const std::string verdict = fmt::format(
        "no --quantization makes it fit with requests of {} tokens{}", wanted_,
        smallest > 0 ? fmt::format(" (at their smallest, the weights take {})", describe_bytes(smallest)) : "");
    for (const int tokens : {kUsefulContext, kShortestContext}) {
      for (const Change* saving : {&savings_.front(), &savings_.back()}) {
        const std::optional<std::size_t> format = best_format(*saving, tokens, formats_.size());
        if (!format) continue;
        const char* shorter = may_shorten_context(options_) ? "" : "--max-model-len auto";
        return fmt::format("{}, but it starts with {}", verdict, describe(formats_[*format], *saving, shorter));
      }
    }
    return verdict;
  }

 private:
  struct Outcome {
    std::int64_t weight_bytes = 0;
    int longest_request = 0;
  };

  // Among the first `count`. Declaring a large model takes a while, so the smallest is asked first.
  std::optional<std::size_t> best_format(const Change& saving, int tokens, std::size_t count) {
    const auto fits = [&](const Change& format) { return plan(format, saving).longest_request >= tokens; };
    if (count == 0 || !fits(formats_.back())) return std::nullopt;
    for (std::size_t i = 0; i < count; ++i) {
      if (fits(formats_[i])) return i;
    }
    return std::nullopt;
  }

  const Outcome& plan(const Change& format, const Change& saving) {
    const std::string flags = join_flags(format.flags, saving.flags);
    const auto [entry, is_new] = outcomes_.try_emplace(flags);
    if (!is_new) return entry->second;
    EngineOptions changed = options_;
    format.apply(changed);
    saving.apply(changed);
    try {
      MemoryNeeds needs = estimate_(changed);
      entry->second.weight_bytes = needs.weight_bytes + needs.offloaded_bytes;
      needs.weight_bytes += needs.unseen_bytes;
      entry->second.longest_request = choose_cache_size(changed, needs, memory_).max_model_len;
    } catch (const Error& error) {
      log::debug("{} is no remedy: {}", flags, error.what());
    }
    return entry->second;
  }

  std::string describe(const Change& format, const Change& saving, const std::string& more = "") {
    const Outcome& outcome = plan(format, saving);
    return fmt::format("{} ({} of weights, and requests of up to {} tokens)",
                       join_flags(join_flags(format.flags, saving.flags), more), describe_bytes(outcome.weight_bytes),
                       outcome.longest_request);
  }

  const EngineOptions& options_;
  const DeviceMemory& memory_;
  const EstimateNeeds& estimate_;
  const int wanted_;
  const std::vector<Change> formats_;
  const std::vector<Change> savings_;
  std::map<std::string, Outcome> outcomes_;  // By their flags.
};

std::string describe_cause(const MemoryNeeds& needs, const DeviceMemory& memory, const CacheSize& cache) {
  const std::int64_t needed = needs.weight_bytes + cache.working_bytes;
  if (cache.shortage == Shortage::kOneRequest) {
    return fmt::format("the KV cache ({}) holds {} tokens, too few for one request of {}", describe_bytes(cache.bytes),
                       cache.max_model_len, needs.max_model_len);
  }
  if (cache.shortage == Shortage::kGivenCache) {
    return fmt::format("not enough memory: a cache of {} was asked for, and only {} is left beside the model",
                       describe_bytes(cache.bytes), describe_bytes(cache.usable_bytes - needed));
  }
  const bool is_capped = cache.usable_bytes < memory.available;
  if (memory.is_host) {
    return fmt::format("not enough memory: the model needs {} and only {} is {}", describe_bytes(needed),
                       describe_bytes(cache.usable_bytes), is_capped ? "allowed" : "available");
  }
  return fmt::format("not enough GPU memory: the model needs {}, and only {} of {} is {}", describe_bytes(needed),
                     describe_bytes(cache.usable_bytes), describe_bytes(memory.limit), is_capped ? "allowed" : "free");
}

// Those that depend on what the user can spare.
std::string other_remedies(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory,
                           const CacheSize& cache) {
  std::vector<std::string_view> remedies;
  if (cache.shortage == Shortage::kOneRequest && !may_shorten_context(options))
    remedies.emplace_back("lower --max-model-len");
  if (cache.shortage == Shortage::kGivenCache)
    remedies.emplace_back("lower --kv-cache-memory-bytes or --num-gpu-blocks-override");
  if (cache.usable_bytes < memory.available && needs.weight_bytes + cache.working_bytes < memory.available)
    remedies.emplace_back("raise --gpu-memory-utilization");
  if (needs.fills_host) remedies.emplace_back("give the host more memory for experts");
  remedies.emplace_back(memory.is_host ? "raise the memory limit"
                                       : "raise --tensor-parallel-size or --pipeline-parallel-size");
  return fmt::format("{}, or use a smaller model", fmt::join(remedies, ", "));
}

std::string describe_plan(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory,
                          const CacheSize& cache) {
  std::string plan;
  const auto row = [&](std::string_view label, std::int64_t bytes, const std::string& note = "") {
    plan += fmt::format("\n  {:<16}{}{}", label, describe_bytes(bytes), note);
  };
  const bool is_given = is_cache_size_given(options);
  const int tokens = wanted_context(options, needs);
  const std::int64_t cache_bytes = is_given ? cache.bytes : one_request_bytes(needs, tokens);
  row("Weights", needs.weight_bytes - needs.draft_bytes, " in " + needs.weight_format);
  if (needs.draft_bytes > 0) row("Draft", needs.draft_bytes);
  row("Working memory", cache.working_bytes);
  row("KV cache", cache_bytes, is_given ? ", as asked" : fmt::format(" for one request of {} tokens", tokens));
  row("Total", needs.weight_bytes + cache.working_bytes + cache_bytes);
  row(memory.is_host ? "Host memory" : "GPU memory", cache.usable_bytes, " usable of " + describe_bytes(memory.limit));
  if (needs.host_bytes > 0) row("On the host", needs.host_bytes, " more, of experts");
  return plan;
}

}  // namespace

void require_fit(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory,
                 const EstimateNeeds& estimate) {
  const CacheSize cache = choose_cache_size(options, needs, memory);
  if (cache.shortage == Shortage::kNone) return;
  const std::string cause = describe_cause(needs, memory, cache);
  if (cache.shortage == Shortage::kOneRequest && is_cache_size_given(options))
    throw DoesNotFit(cause + "; lower --max-model-len, or give the cache more memory");
  Adviser adviser(options, needs, memory, estimate);
  const std::string ways = adviser.ways_to_fit();
  throw DoesNotFit(fmt::format("{}; {}. Otherwise {}{}", cause, ways.empty() ? adviser.last_resort() : ways,
                               other_remedies(options, needs, memory, cache),
                               describe_plan(options, needs, memory, cache)));
}

void warn_of_short_context(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory,
                           const EstimateNeeds& estimate) {
  const int longest = choose_cache_size(options, needs, memory).max_model_len;
  if (longest == needs.max_model_len) return;
  const int wanted = wanted_context(options, needs);
  const std::string ways =
      longest < wanted && !is_cache_size_given(options) ? Adviser(options, needs, memory, estimate).ways_to_fit() : "";
  log::warning("the KV cache holds only {} tokens, so that is the longest request rather than {}{}", longest,
               needs.max_model_len, ways.empty() ? "" : fmt::format("; for {} tokens, {}", wanted, ways));
}

}  // namespace outrider
