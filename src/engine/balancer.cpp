#include "engine/balancer.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <ranges>

namespace outrider {
namespace {

constexpr std::size_t kStride = 64;
// What one more running sample is taken to cost a request, in tokens of its prompt.
constexpr double kTokensPerSample = 512;

std::vector<std::size_t> hash_prefixes(const Request& request) {
  const std::hash<std::string_view> hash_of;
  std::size_t hash =
      hash_of(fmt::format("{} {} {}", request.tenant, fmt::ptr(request.adapter.get()), request.cache_salt));
  std::vector<std::size_t> hashes;
  for (std::size_t first = 0; first + kStride <= request.prompt.size(); first += kStride) {
    hash = hash * 31 + hash_of({reinterpret_cast<const char*>(&request.prompt[first]), kStride * sizeof(TokenId)});
    hashes.push_back(hash);
  }
  return hashes;
}

}  // namespace

Balancer::Balancer(int replicas, std::int64_t cached_tokens) : cached_tokens_(cached_tokens), replicas_(replicas) {}

// A prefix counts for less the more requests are using it, since one that is in demand is worth having twice.
Balancer::Choice Balancer::choose(const Request& request) {
  const std::vector<std::size_t> hashes = hash_prefixes(request);
  const std::scoped_lock lock(mutex_);
  std::size_t best = 0;
  double best_gain = -std::numeric_limits<double>::infinity();
  for (std::size_t turn = 0; turn < replicas_.size(); ++turn) {
    const std::size_t index = (next_ + turn) % replicas_.size();
    double gain = -kTokensPerSample * replicas_[index].load;
    for (const std::size_t hash : hashes) {
      const std::shared_ptr<void>* users = replicas_[index].prefixes.find(hash);
      if (users == nullptr) break;
      gain += static_cast<double>(kStride) / static_cast<double>(users->use_count());
    }
    if (gain <= best_gain) continue;
    best = index;
    best_gain = gain;
  }
  next_ = best + 1;

  Replica& chosen = replicas_[best];
  std::vector<std::shared_ptr<void>> used;
  for (const std::size_t hash : hashes | std::views::reverse) {
    const std::shared_ptr<void>* users = chosen.prefixes.find(hash);
    used.push_back(chosen.prefixes.put(hash, users != nullptr ? *users : std::make_shared<bool>(), kStride));
  }
  while (chosen.prefixes.total_size() > cached_tokens_) chosen.prefixes.erase_oldest();
  const int samples = std::clamp(request.params.candidates(), 1, 1 << 10);
  chosen.load += samples;
  return {static_cast<int>(best), {nullptr, [this, &chosen, samples, used = std::move(used)](void* /*nothing*/) {
                                     const std::scoped_lock own_lock(mutex_);
                                     chosen.load -= samples;
                                   }}};
}

}  // namespace outrider
