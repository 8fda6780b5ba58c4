#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/link.h"
#include "device/operations.h"
#include "device/weight_spec.h"
#include "outrider/error.h"

namespace outrider {

struct DeviceOptions {
  int threads = 1;
  std::filesystem::path packed_cache_folder;  // Where quantized weights are kept between starts.
  std::int64_t packed_cache_bytes = 0;
  std::string kind = "cpu";  // Or cuda, dummy or auto.
  bool eager = false;        // No CUDA graphs.
  // Which of the host's ranks it is for, and so which GPU or which share of the cores it takes.
  int local_rank = 0;
  int local_ranks = 1;
  std::string kernels;  // A GPU's kernel set. Empty is its best.
};

// Where a device's weights, caches and buffers lie.
struct DeviceMemory {
  std::int64_t limit = 0;
  std::int64_t available = 0;
  bool is_host = true;         // Whether the host can read what `Rows` point to.
  bool is_integrated = false;  // Whether a GPU takes it from the host's all the same.
};

inline DeviceMemory lesser_of(const DeviceMemory& a, const DeviceMemory& b) {
  return {std::min(a.limit, b.limit), std::min(a.available, b.available), a.is_host && b.is_host,
          a.is_integrated || b.is_integrated};
}

// The device can never work again: a rank has gone, or a GPU has faulted.
class DeviceLost : public Error {
 public:
  using Error::Error;
};

// The largest operations that steps will ask for, from which a device sizes its own working memory.
struct WorkspaceSize {
  int rows = 0;                    // Of a product, with a row once for each of its experts.
  std::int64_t elements = 0;       // Of any matrix of activations.
  std::int64_t expert_floats = 0;  // Of those rows' inputs and inner features.
  std::int64_t logits = 0;
  DType dtype = DType::kFloat32;  // The model's.
  bool has_adapters = false;
};

// A block of a cache, and its contents in the host's memory.
template <typename Byte>
struct BlockBytes {
  int index = 0;
  Byte* bytes = nullptr;
};

struct PassResult {
  std::vector<Selection> selections;  // For each row of each SelectOp.
  double seconds = 0;                 // That the device spent on the pass.
};

// How the device's threads have been used.
struct DeviceUsage {
  std::int64_t barriers = 0;
  double parallel_seconds = 0;
};

// Operations take effect in order, but may still be queued when they return; what gives the host a result waits.
// None keeps a reference to the host's memory, and what one uses may be destroyed as soon as it has returned.
// One thread at a time may use a device, but any may allocate, upload, download, make a cache or call a const method.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string kernels() const = 0;
  virtual DeviceMemory memory() const = 0;
  // Whether it works beside the host, rather than on the host's cores.
  virtual bool is_asynchronous() const = 0;
  // For how long a call to its driver that can hang has lasted, or zero.
  virtual double stalled_seconds() const { return 0; }

  // A link between the ranks' own memories, whose transfers are queued like operations. All ranks call this at once,
  // and all get null if they must go through `host`.
  virtual std::unique_ptr<Link> connect(Link& /*host*/) { return nullptr; }
  // A device for another thread to load with while this one works. Each can use what the other has loaded.
  virtual std::unique_ptr<Device> make_loader() const = 0;

  // For benchmarks. The limits are measured on the spot, in bytes and in operations a second.
  virtual DeviceUsage usage() const = 0;
  virtual double measure_bandwidth() = 0;
  virtual double measure_arithmetic(DType dtype, const std::optional<BlockFormat>& blocks) = 0;

  virtual Buffer allocate(std::size_t floats) = 0;
  // The host's values are row after row, with no padding. Int32 rows pass as their bits.
  virtual void upload(std::span<const float> values, Rows target) = 0;
  virtual std::vector<float> download(Rows source) = 0;
  // Waits for all that is queued.
  virtual void synchronize() = 0;

  // What `load_weight` would take, without reading anything.
  virtual std::int64_t weight_bytes(const WeightSpec& spec) const = 0;
  virtual std::unique_ptr<Weight> load_weight(const WeightSpec& spec) = 0;
  virtual std::unique_ptr<WeightUpdate> load_update(const Weight& weight, const UpdateSpec& spec) = 0;
  virtual std::int64_t bytes_per_slot(const CacheShape& shape) const = 0;
  virtual std::unique_ptr<KvCache> make_cache(const CacheShape& shape, int slots) = 0;
  // Some of a cache's heads, counted through its layers, as a cache of another shape but the same type. A head may be
  // up to twice as large as those of `whole`, and then takes two of them. Views may overlap, and a slot may pass
  // between them without being cleared.
  virtual std::unique_ptr<KvCache> view_cache(const KvCache& whole, int first_head, const CacheShape& shape) const = 0;

  // Copy a block's slots, each of `bytes_per_slot`, in the device's own layout. The cache is no view. A loader may do
  // this beside steps that use other slots.
  virtual void read_block(const KvCache& cache, int block_size, BlockBytes<std::byte> block) = 0;
  virtual void write_block(KvCache& cache, int block_size, BlockBytes<const std::byte> block) = 0;

  // The type in which it wants the rows that only this weight reads. It may round them, so every pass must use it.
  virtual DType input_type(const WeightSpec& /*spec*/) const { return DType::kFloat32; }
  // An operation that needs more than was reserved still runs, if there is room.
  virtual std::int64_t workspace_bytes(const WorkspaceSize& size) const = 0;
  virtual void reserve_workspace(const WorkspaceSize& size) = 0;

  virtual void run(const Operation& operation) = 0;
  // A pass is the operations between these two, and one that is never ended gives no result. If it `recurs`, later
  // passes will have its very buffers and counts of rows, so the device may record it and replay it with their
  // contents.
  virtual void begin_pass(bool recurs) = 0;
  // Waiting for the result does not wait for later passes.
  virtual std::future<PassResult> end_pass() = 0;
};

inline IntBuffer allocate_ints(Device& device, std::size_t count) {
  return std::reinterpret_pointer_cast<int>(device.allocate(count));
}

inline IntBuffer upload_ints(Device& device, std::span<const int> values) {
  IntBuffer buffer = allocate_ints(device, values.size());
  const auto width = static_cast<int>(values.size());
  std::vector<float> bits(values.size());
  std::memcpy(bits.data(), values.data(), values.size_bytes());
  device.upload(bits, {buffer.get(), 1, width, width, DType::kInt32});
  return buffer;
}

inline Buffer upload_vector(Device& device, std::span<const float> values) {
  const auto width = static_cast<int>(values.size());
  Buffer buffer = device.allocate(width);
  device.upload(values, {buffer.get(), 1, width, width});
  return buffer;
}

}  // namespace outrider
