#include "engine/loading/placement_plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "base/host.h"
#include "engine/loading/engine_options.h"

namespace outrider {
namespace {

// Once experts must go to the host, a few more cost little, and leave room for an agent's conversation.
constexpr int kContextBesideHostExperts = 65536;
// The head is as much work as its size says in decoding, and none in a prompt.
constexpr double kHeadShare = 0.5;

std::vector<int> read_partition(std::string_view text, int layers, int stages, std::span<const int> cuts) {
  std::vector<int> ends;
  for (const auto part : std::views::split(text, ',')) {
    std::string_view digits(part.begin(), part.end());
    digits.remove_prefix(std::min(digits.find_first_not_of(' '), digits.size()));
    int count = 0;
    const bool is_number = std::from_chars(digits.begin(), digits.end(), count).ptr == digits.end();
    if (!is_number || count < 1 || count > layers)
      fail("--pipeline-layer-partition must be numbers of layers, such as 10,14, not \"{}\"", text);
    ends.push_back(count + (ends.empty() ? 0 : ends.back()));
  }
  if (std::ssize(ends) != stages || ends.back() != layers)
    fail("--pipeline-layer-partition must be {} numbers that add up to the model's {} layers, not {}", stages, layers,
         text);
  for (const int end : std::span(ends).first(stages - 1)) {
    if (!std::ranges::binary_search(cuts, end))
      fail("no stage can begin with layer {} of this model; --pipeline-layer-partition may cut before {}", end,
           fmt::join(cuts, ", "));
  }
  return ends;
}

// Makes the largest of the stages' costs, each over its capacity, as small as it can be. `costs` are running sums.
std::vector<int> balance(std::span<const double> costs, std::span<const double> capacities, std::vector<int> cuts) {
  struct Division {
    double worst = std::numeric_limits<double>::infinity();
    std::vector<int> ends;
  };
  cuts.insert(cuts.begin(), 0);
  cuts.push_back(static_cast<int>(costs.size()) - 1);
  std::vector<Division> best(cuts.size());  // For the layers before each cut, with the stages so far.
  best.front().worst = 0;
  for (const double capacity : capacities) {
    std::vector<Division> next(cuts.size());
    for (std::size_t end = 1; end < cuts.size(); ++end) {
      for (std::size_t first = 0; first < end; ++first) {
        const double worst = std::max(best[first].worst, (costs[cuts[end]] - costs[cuts[first]]) / capacity);
        if (worst < next[end].worst) next[end] = {worst, best[first].ends};
      }
      next[end].ends.push_back(cuts[end]);
    }
    best = std::move(next);
  }
  return best.back().ends;
}

class PlacementPlanner {
 public:
  PlacementPlanner(const EngineOptions& options, const MemoryNeeds& whole, const Model& model,
                   const WeightLoader& weights, const DeclaredProposer& draft, const Hardware& hardware)
      : options_(options), whole_(whole), model_(model), hardware_(hardware), outside_bytes_(whole.weight_bytes) {
    // The header of a GGUF file that is yet to be downloaded tells only the total.
    const double scale =
        static_cast<double>(whole.weight_bytes - whole.draft_bytes) / static_cast<double>(weights.bytes());
    const std::set<const void*> lent = draft.weights ? draft.weights->borrowed() : std::set<const void*>();
    const auto take = [&](const std::vector<Linear>& matrices) {
      std::int64_t total = 0;
      for (const Linear& matrix : matrices) {
        const auto bytes = static_cast<std::int64_t>(scale * static_cast<double>(matrix.bytes()));
        total += bytes;
        if (hardware.layout.stages == 1 || !lent.contains(matrix.key())) outside_bytes_ -= bytes;
      }
      return total;
    };
    for (int layer = 0; layer < backbone().layers(); ++layer)
      layers_.push_back({take(backbone().matrices(layer)), take(backbone().expert_matrices(layer))});
  }

  MemoryNeeds run() {
    placement_.stage_ends = choose_stages();
    for (int stage = 0; stage < placement_.stages(); ++stage) stages_.push_back(needs_of(stage));
    if (!hardware_.memory().is_host) choose_host_experts();
    return total();
  }

 private:
  struct LayerBytes {
    std::int64_t shared = 0;
    std::int64_t experts = 0;
  };

  const Backbone& backbone() const { return model_.backbone(); }

  // GPUs are joined for their memory, and cores for their speed.
  std::vector<int> choose_stages() const {
    const int stages = hardware_.layout.stages;
    if (stages == 1) return {backbone().layers()};
    std::vector<int> cuts = backbone().cuts();
    if (const Tower* tower = model_.tower()) std::erase_if(cuts, [&](int cut) { return cut < tower->fed_layers(); });
    if (std::ssize(cuts) < stages - 1)
      fail("this model's layers make at most {} stage{}; lower --pipeline-parallel-size", cuts.size() + 1,
           cuts.empty() ? "" : "s");
    if (const std::string& given = options_.pipeline_layer_partition; !given.empty())
      return read_partition(given, backbone().layers(), stages, cuts);
    const bool is_host = hardware_.memory().is_host;
    std::vector<double> costs{0};
    double sum =
        is_host ? kHeadShare * model_.pass_size().head.bytes : static_cast<double>(outside_bytes_ + whole_.tower_bytes);
    for (int layer = 0; const auto [shared, experts] : layers_)
      costs.push_back(sum +=
                      is_host ? backbone().pass_size(layer++).body.bytes : static_cast<double>(shared + experts));
    std::vector<double> capacities;
    for (const DeviceMemory& memory : hardware_.stages) {
      const std::int64_t room = room_beside_model(options_, {.buffer_bytes = whole_.buffer_bytes}, memory);
      capacities.push_back(is_host ? 1 : static_cast<double>(std::max<std::int64_t>(room, 1)));
    }
    return balance(costs, capacities, std::move(cuts));
  }

  MemoryNeeds needs_of(int stage) const {
    const parallel::Range own = placement_.layers_of(stage);
    const StateBytes states = backbone().state_bytes(own);
    const int groups = whole_.paging.groups();
    MemoryNeeds needs{.cache_bytes_per_token = states.per_slot * groups,
                      .bytes_per_state = states.per_state,
                      .paging = whole_.paging,
                      .buffer_bytes = whole_.buffer_bytes};
    for (const auto [shared, experts] : std::span(layers_).subspan(own.first, own.count))
      needs.weight_bytes += shared + experts;
    if (stage > 0) return needs;
    needs.weight_bytes += outside_bytes_;
    needs.tower_bytes = whole_.tower_bytes;
    needs.cache_bytes_per_token +=
        whole_.cache_bytes_per_token - model_.cache().bytes_per_slot() * groups;  // A draft's.
    return needs;
  }

  // Returns false if the host has no room for them.
  bool offload(int stage, int layer) {
    std::int64_t bytes = 0;
    for (const Linear& matrix : backbone().expert_matrices(layer)) bytes += matrix.host_bytes();
    if (host_bytes_ + bytes > hardware_.host_bytes) return false;
    host_bytes_ += bytes;
    stages_[stage].weight_bytes -= layers_[layer].experts;
    stages_[stage].offloaded_bytes += layers_[layer].experts;
    placement_.host_experts.push_back(layer);
    return true;
  }

  // Moves experts, from each stage's first layer on, for as long as it `wants` to. Returns whether the host had room.
  template <typename Wants>
  bool offload_while(const Wants& wants) {
    for (int stage = 0; stage < placement_.stages(); ++stage) {
      const parallel::Range own = placement_.layers_of(stage);
      for (int layer = own.first; layer < own.end() && wants(stage); ++layer) {
        if (layers_[layer].experts > 0 && std::ranges::count(placement_.host_experts, layer) == 0 &&
            !offload(stage, layer))
          return false;
      }
    }
    return true;
  }

  bool lacks_room(int stage, int tokens) const {
    const MemoryNeeds& own = stages_[stage];
    std::int64_t wanted = wanted_room(options_, own, tokens);
    if (const std::optional<int> blocks = options_.num_gpu_blocks_override) {
      wanted = wanted_room(options_, own, 0) + own.cache_bytes_per_token * options_.block_size * *blocks;
    } else if (options_.kv_cache_memory_bytes) {
      wanted = *options_.kv_cache_memory_bytes / whole_.cache_bytes_per_token * own.cache_bytes_per_token +
               own.bytes_per_state;
    }
    return room_beside_model(options_, own, hardware_.stages[stage]) < wanted;
  }

  void choose_host_experts() {
    if (options_.cpu_expert_layers || options_.cpu_offload_gb) {
      const std::int64_t bytes = bytes_of_gibibytes(options_.cpu_offload_gb.value_or(0)) * hardware_.layout.tensor;
      const int layers = options_.cpu_expert_layers.value_or(0);
      if (!offload_while([&](int stage) {
            return stages_[stage].offloaded_bytes < bytes || std::ssize(placement_.host_experts) < layers;
          }))
        fail(
            "not enough memory: the host has {} for experts, which holds those of {} layers; lower --cpu-offload-gb or "
            "--cpu-expert-layers",
            describe_bytes(hardware_.host_bytes), placement_.host_experts.size());
      return;
    }
    const int longest = whole_.max_model_len;
    const auto context = [&](int enough) {
      return may_shorten_context(options_) ? std::min(longest, enough) : longest;
    };
    const CacheSize cache = choose_cache_size(options_, total(), hardware_.memory());
    if (hardware_.memory().is_integrated ||
        (cache.shortage == CacheSize::Shortage::kNone && cache.max_model_len >= context(kUsefulContext)))
      return;
    // No stage takes the host's room for a longer context before all have enough to start.
    for (const int enough : {kUsefulContext, kContextBesideHostExperts})
      fills_host_ = !offload_while([&](int stage) { return lacks_room(stage, context(enough)); });
  }

  MemoryNeeds total() const {
    MemoryNeeds all = whole_;
    for (const auto part :
         {&MemoryNeeds::weight_bytes, &MemoryNeeds::offloaded_bytes, &MemoryNeeds::cache_bytes_per_token,
          &MemoryNeeds::bytes_per_state, &MemoryNeeds::buffer_bytes}) {
      all.*part = 0;
      for (const MemoryNeeds& stage : stages_) all.*part += stage.*part;
    }
    all.placement = placement_;
    all.host_bytes = host_bytes_;
    all.fills_host = fills_host_;
    if (!hardware_.shares_memory && placement_.stages() > 1) all.stranded_bytes = stranded_bytes(all);
    return all;
  }

  // Every stage has as many blocks and states as the tightest.
  std::int64_t stranded_bytes(const MemoryNeeds& all) const {
    const std::int64_t room = room_beside_model(options_, all, hardware_.memory());
    auto usable = static_cast<double>(room);
    for (int stage = 0; stage < placement_.stages(); ++stage) {
      const MemoryNeeds& own = stages_[stage];
      const auto own_room = static_cast<double>(room_beside_model(options_, own, hardware_.stages[stage]));
      if (own_room <= 0) usable = std::min(usable, own_room);
      for (const auto part : {&MemoryNeeds::cache_bytes_per_token, &MemoryNeeds::bytes_per_state}) {
        if (own_room > 0 && own.*part > 0)
          usable = std::min(usable, own_room * static_cast<double>(all.*part) / static_cast<double>(own.*part));
      }
    }
    return room - static_cast<std::int64_t>(usable);
  }

  const EngineOptions& options_;
  const MemoryNeeds& whole_;
  const Model& model_;
  const Hardware& hardware_;
  std::int64_t outside_bytes_;  // Of the weights that the first stage has beside its layers.
  std::vector<LayerBytes> layers_;
  Placement placement_;
  std::vector<MemoryNeeds> stages_;
  std::int64_t host_bytes_ = 0;
  bool fills_host_ = false;
};

}  // namespace

DeviceMemory Hardware::memory() const {
  DeviceMemory all = stages.front();
  for (const DeviceMemory& stage : stages | std::views::drop(1)) {
    all.limit += stage.limit;
    all.available += stage.available;
  }
  return all;
}

MemoryNeeds plan_placement(const EngineOptions& options, const MemoryNeeds& whole, const Model& model,
                           const WeightLoader& weights, const DeclaredProposer& draft, const Hardware& hardware) {
  const bool may_offload = !hardware.memory().is_host && model.backbone().chosen_experts() > 0;
  if (may_offload || hardware.layout.stages > 1)
    return PlacementPlanner(options, whole, model, weights, draft, hardware).run();
  MemoryNeeds needs = whole;
  needs.placement.stage_ends = {model.backbone().layers()};
  return needs;
}

std::string describe_placement(const MemoryNeeds& needs, const Model& model) {
  const Placement& placement = needs.placement;
  std::vector<std::string> parts;
  if (placement.stages() > 1) {
    std::vector<int> counts(placement.stages());
    std::adjacent_difference(placement.stage_ends.begin(), placement.stage_ends.end(), counts.begin());
    parts.push_back(fmt::format("stages of {} layers", fmt::join(counts, ", ")));
  }
  if (!placement.host_experts.empty()) {
    const auto has_experts = [&](int layer) { return !model.backbone().expert_matrices(layer).empty(); };
    parts.push_back(fmt::format("the experts of {} of {} layers on the CPU, in {} of the host's memory",
                                placement.host_experts.size(),
                                std::ranges::count_if(std::views::iota(0, model.backbone().layers()), has_experts),
                                describe_bytes(needs.host_bytes)));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace outrider
