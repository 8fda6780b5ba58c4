#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <optional>

#include "parallel/collectives.h"

namespace outrider {

// One of the devices that a model is divided among. Every rank runs the same model code on its own shard.
class Rank {
 public:
  // The only one. `options` are those of its device.
  explicit Rank(Device& device, DeviceOptions options = {}) : device_(device), options_(std::move(options)) {}
  // All ranks are made at once. With `shares_memory`, they are on one host and use its memory.
  Rank(Device& device, Link& host, bool shares_memory, bool divides_experts = false, DeviceOptions options = {});
  Rank(const Rank&) = delete;

  Device& device() const { return device_; }
  int index() const { return index_; }
  int count() const { return count_; }
  bool shares_memory() const { return shares_memory_; }
  bool divides_experts() const { return divides_experts_; }
  // Its share of the host's cores, for experts that its GPU has no room for. It is opened when it is first asked for.
  Device& cpu();
  // Only for one of several.
  parallel::Collectives& collectives() { return collectives_.value(); }

  // Work that involves no other rank. One of several that fails skips all further work, but still takes part in the
  // collectives that the others wait in, until `raise_failure`.
  template <typename Work>
  void attempt(const Work& work) {
    if (count_ == 1) return work();
    try {
      if (!failure_) work();
    } catch (const DeviceLost&) {
      throw;
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  }
  void run(const Operation& operation) {
    attempt([&] { device_.run(operation); });
  }
  void raise_failure();

  // What all ranks take together. Where they have memories of their own, what one has left is of no use to another, so
  // each counts as the largest.
  template <typename BytesOf>
  std::int64_t room_for(const BytesOf& bytes_of) const {
    std::int64_t total = 0;
    std::int64_t largest = 0;
    for (int rank = 0; rank < count_; ++rank) {
      const std::int64_t bytes = bytes_of(rank);
      total += bytes;
      largest = std::max(largest, bytes);
    }
    return shares_memory_ ? total : largest * count_;
  }

 private:
  Device& device_;
  DeviceOptions options_;
  std::unique_ptr<Device> cpu_;
  int index_ = 0;
  int count_ = 1;
  bool shares_memory_ = true;
  bool divides_experts_ = false;
  std::optional<parallel::Collectives> collectives_;
  std::exception_ptr failure_;
};

}  // namespace outrider
