#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>

#include "device/cuda/commands.h"
#include "device/cuda/peers.h"

namespace outrider::cuda {

// Records sequences of launches as CUDA graphs, and keeps them. A graph is used only for the very same kernels, grids
// and arguments, so it cannot change a result.
class GraphCache {
 public:
  // The memory plan allows 48 MiB, and the driver keeps a few kilobytes for each launch, taken here as 4.
  static constexpr std::size_t kMostLaunches = (48 << 20) / (4 << 10);

  explicit GraphCache(int gpu) : capture_(make_stream(gpu)) {}

  // Both return null if the caller must start the launches itself.
  std::shared_ptr<const Recording> find_or_record(std::span<const Launch> launches, cudaStream_t stream);
  // For launches with exchanges among them. NCCL requires that all ranks capture an exchange or none does, and that
  // they launch graphs that were captured together. So all get the same answer, which is null if any is not `willing`.
  std::shared_ptr<const Recording> find_or_record_together(std::span<const Launch> launches, cudaStream_t stream,
                                                           Peers& peers, bool willing);

  void clear();

 private:
  using Key = std::uint64_t;  // A hash of the launches, of all ranks if they exchange.

  struct Entry {
    std::shared_ptr<const Recording> recording;
    std::int64_t last_used = 0;
  };

  bool can_record(std::span<const Launch> launches) const;
  // Both return null for none.
  std::shared_ptr<const Recording> find(Key key, std::span<const Launch> launches);
  std::shared_ptr<const Recording> record(Key key, std::span<const Launch> launches, bool has_exchanges,
                                          cudaStream_t stream);
  cudaError_t capture(std::span<const Launch> launches, Graph& graph);
  void erase(Key key);
  bool note(cudaError_t status);

  Stream capture_;
  std::unordered_map<Key, Entry> graphs_;
  std::size_t launches_ = 0;  // In all graphs.
  std::int64_t clock_ = 0;
  int failures_ = 0;
};

}  // namespace outrider::cuda
