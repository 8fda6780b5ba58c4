#include "device/cuda/graph_cache.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/log.h"

namespace outrider::cuda {
namespace {

// In a row. A single failure may only mean that memory was short.
constexpr int kMostFailures = 3;

template <typename T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// Never zero, which is a rank's refusal.
template <typename T>
std::uint64_t hash_of(std::span<const T> values) {
  return std::hash<std::string_view>()(bytes_of(values)) | 1;
}

bool holds_on_all(Peers& peers, bool own) { return std::ranges::count(peers.gather(own ? 1 : 0), 0) == 0; }

}  // namespace

std::shared_ptr<const Recording> GraphCache::find_or_record(std::span<const Launch> launches, cudaStream_t stream) {
  if (!can_record(launches)) return nullptr;
  const Key key = hash_of(launches);
  std::shared_ptr<const Recording> recording = find(key, launches);
  return recording ? recording : record(key, launches, false, stream);
}

// One rank's launches may recur where another's do not, so the key is made of all. A graph that any rank lacks is
// replaced on all, and so those under one key are always from one capture.
std::shared_ptr<const Recording> GraphCache::find_or_record_together(std::span<const Launch> launches,
                                                                     cudaStream_t stream, Peers& peers, bool willing) {
  const std::vector<Key> keys = peers.gather(willing && can_record(launches) ? hash_of(launches) : 0);
  if (std::ranges::count(keys, 0) > 0) return nullptr;
  const Key key = hash_of(std::span(keys));
  if (auto found = find(key, launches); holds_on_all(peers, found != nullptr)) return found;
  if (auto made = record(key, launches, true, stream); holds_on_all(peers, made != nullptr)) return made;
  erase(key);
  return nullptr;
}

void GraphCache::clear() {
  graphs_.clear();
  launches_ = 0;
}

bool GraphCache::can_record(std::span<const Launch> launches) const {
  return failures_ < kMostFailures && !launches.empty() && launches.size() <= kMostLaunches;
}

std::shared_ptr<const Recording> GraphCache::find(Key key, std::span<const Launch> launches) {
  const auto found = graphs_.find(key);
  if (found == graphs_.end() || bytes_of(std::span(found->second.recording->launches)) != bytes_of(launches))
    return nullptr;
  found->second.last_used = ++clock_;
  failures_ = 0;
  return found->second.recording;
}

std::shared_ptr<const Recording> GraphCache::record(Key key, std::span<const Launch> launches, bool has_exchanges,
                                                    cudaStream_t stream) {
  erase(key);
  while (launches_ + launches.size() > kMostLaunches)
    erase(std::ranges::min_element(graphs_, {}, [](const auto& entry) { return entry.second.last_used; })->first);
  const StallingCall stalling;
  auto recording = std::make_shared<Recording>(++clock_, std::vector(launches.begin(), launches.end()), has_exchanges);
  if (!note(capture(launches, recording->graph)) || !note(recording->graph.instantiate(stream))) return nullptr;
  failures_ = 0;
  launches_ += launches.size();
  graphs_[key] = {recording, clock_};
  return recording;
}

cudaError_t GraphCache::capture(std::span<const Launch> launches, Graph& graph) {
  // In this mode, other threads may go on allocating meanwhile. NCCL needs it where ranks are threads.
  cudaError_t status = cudaStreamBeginCapture(capture_.get(), cudaStreamCaptureModeThreadLocal);
  if (status != cudaSuccess) return status;
  for (const Launch& launch : launches) {
    if (status == cudaSuccess) status = launch.start(launch, capture_.get());
  }
  cudaGraph_t nodes = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(capture_.get(), &nodes);
  graph.nodes.reset(nodes);
  return status == cudaSuccess ? ended : status;
}

void GraphCache::erase(Key key) {
  if (const auto erased = graphs_.extract(key)) launches_ -= erased.mapped().recording->launches.size();
}

// Counts a failure, and returns whether there was none.
bool GraphCache::note(cudaError_t status) {
  if (succeeded(status)) return true;
  if (++failures_ == kMostFailures)
    log::warning("CUDA graphs do not work here ({}), so decoding will be slower", cudaGetErrorString(status));
  return false;
}

}  // namespace outrider::cuda
