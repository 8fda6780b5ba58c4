#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/activation.h"
#include "device/buffer.h"
#include "device/link.h"
#include "device/selection.h"
#include "device/step_plan.h"
#include "device/weight_spec.h"
#include "outrider/error.h"

namespace outrider {

struct DeviceOptions {
  int threads = 1;
  std::filesystem::path packed_cache_folder;  // Where quantized weights are kept between starts.
  std::int64_t packed_cache_bytes = 0;
  std::string kind = "cpu";  // Or cuda, or auto.
  bool eager = false;        // No CUDA graphs.
  // Which of the host's ranks it is for, and so which GPU or which share of the cores it takes.
  int local_rank = 0;
  int local_ranks = 1;
};

// Where a device's weights, caches and buffers lie.
struct DeviceMemory {
  std::int64_t limit = 0;
  std::int64_t available = 0;
  bool is_host = true;  // Whether the host can read what `Rows` point to.
};

// The device can never work again: a rank has gone, or a GPU has faulted.
class DeviceLost : public Error {
 public:
  using Error::Error;
};

// A matrix in whatever layout suits the device that loaded it.
struct Weight {
  virtual ~Weight() = default;

  int inputs = 0;
  int outputs = 0;
  std::int64_t bytes = 0;
};

struct WeightUpdate {
  virtual ~WeightUpdate() = default;

  std::int64_t bytes = 0;
};

struct UpdatedRows {
  int first = 0;
  int count = 0;
  const WeightUpdate* update = nullptr;
};

struct CacheShape {
  int layers = 0;
  int kv_heads = 0;
  int head_dim = 0;
  DType dtype = DType::kFloat32;  // The 8-bit types get a scale for each key and each value.
  int query_heads = 0;            // Only for dividing the cache among ranks.
  // If not zero, only keys are stored, and a value is this many of its key's first features, though never all of them.
  int latent_dim = 0;

  int value_dim() const { return latent_dim > 0 ? latent_dim : head_dim; }
};

// Keys and values for numbered slots, in the device's own layout.
struct KvCache {
  virtual ~KvCache() = default;
};

struct NormOp {
  const float* weight = nullptr;  // On the device, like the bias. Either may be null.
  const float* bias = nullptr;
  float epsilon = 0;
  bool centered = false;  // Layer norm rather than RMS norm.
};

// output (+)= activation(norm(input) x weight + bias). The output may be the input.
struct LinearOp {
  Rows input;
  std::optional<NormOp> norm;
  const Weight* weight = nullptr;
  Activation activation = Activation::kNone;
  bool accumulate = false;
  Rows output;
  std::span<const UpdatedRows> updates;  // In order of their rows.
  float cap = 0;  // If not zero, an activated x becomes cap * tanh(x / cap). Not for a weight that is split by inputs.
};

// How a row's scores rank its experts and become their shares. By default the scores themselves rank, and the shares
// are their softmax.
struct Gating {
  bool sigmoid = false;         // Instead, each score's sigmoid is both its rank and its share.
  const float* bias = nullptr;  // On the device. Added to each expert's rank, but not to its share.
  // Consecutive experts form equal groups, and a row chooses only within its best, which must hold enough experts.
  int groups = 1;
  int chosen_groups = 1;
  bool groups_by_best_two = false;  // Whether a group ranks by the sum of its best two, rather than by its best.
  float scale = 1;                  // Of the shares, after any renormalizing.
};

// A mixture of experts. Each row goes to those that rank highest for it, the lowest ids among equals, and gets the sum
// of share * down(activation(up(input))) in order of id.
struct ExpertsOp {
  static constexpr int kMostExperts = 1024;

  // The experts' matrices have the same shapes.
  struct Expert {
    const Weight* up = nullptr;
    const Weight* down = nullptr;
  };

  // An adapter's changes to an expert. Either may be null.
  struct Update {
    const WeightUpdate* up = nullptr;
    const WeightUpdate* down = nullptr;
  };

  struct UpdatedRun {
    int first = 0;
    int count = 0;
    std::span<const Update> experts;  // One for each.
  };

  Rows input;
  Rows scores;  // A column for each expert.
  std::span<const Expert> experts;
  int chosen = 0;           // For each row.
  bool renormalize = true;  // Whether the shares of the chosen experts add up to one.
  Activation activation = Activation::kNone;
  bool accumulate = false;
  Rows output;
  Gating gating;
  std::span<const UpdatedRun> updates;  // In order of their rows.
};

struct EmbedOp {
  const Weight* table = nullptr;  // Loaded as a linear weight, so that a tied head shares it.
  std::span<const TokenId> tokens;
  float scale = 1;
  bool accumulate = false;
  Rows output;
};

// Normalizes and rotates queries (in place) and keys, head by head, and stores keys and values in the rows' slots.
struct CacheWriteOp {
  Rows queries;
  Rows keys;
  Rows values;  // Not for a latent cache.
  std::optional<NormOp> query_norm;
  std::optional<NormOp> key_norm;
  Rows rotation;  // For each row, n cosines and n sines that turn features i and i + n. May be empty.
  KvCache* cache = nullptr;
  int layer = 0;
  int first_row = 0;         // Of the plan.
  int first_rotated = 0;     // The feature of a head from which the rotation counts.
  bool interleaved = false;  // Whether it turns features 2i and 2i + 1 instead.
};

// Each row attends to its sequence's cached tokens, its ancestors and itself.
struct AttentionOp {
  Rows queries;
  const KvCache* cache = nullptr;
  int layer = 0;
  float scale = 1;
  int window = 0;  // How many positions a row sees, itself included. Zero is all.
  Rows output;
  float cap = 0;                 // If not zero, a scaled score x becomes cap * tanh(x / cap).
  const float* sinks = nullptr;  // On the device. For each query head, a score that takes weight but has no value.
};

struct SlotCopy {
  int from = 0;
  int to = 0;
};

// How the device's threads have been used.
struct DeviceUsage {
  std::int64_t barriers = 0;
  double parallel_seconds = 0;
};

// The operations that models are made of. In each, the bits of a row's result depend on that row's own inputs alone:
// never on other rows, on where the cache holds a token, or on how the work was divided.
// Operations take effect in order, but may still be queued when they return; those that give the host a result wait.
// None keeps a reference to the host's memory, and what one uses may be destroyed as soon as it has returned.
// One thread at a time may use a device, but any may allocate, upload, download, make a cache or call a const method.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string kernels() const = 0;
  virtual DeviceMemory memory() const = 0;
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
  // The host's values are row after row, with no padding.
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

  virtual void embed(const EmbedOp& op) = 0;
  virtual void normalize(Rows input, const NormOp& norm, Activation activation, Rows output) = 0;
  virtual void linear(const LinearOp& op) = 0;
  virtual void mix_experts(const ExpertsOp& op) = 0;
  virtual void write_cache(const StepPlan& plan, const CacheWriteOp& op) = 0;
  virtual void attend(const StepPlan& plan, const AttentionOp& op) = 0;
  // Target row i becomes source row `rows[i]`, in order, so ascending rows may be gathered in place.
  virtual void gather_rows(Rows source, std::span<const int> rows, Rows target) = 0;
  virtual void copy_rows(Rows source, Rows target) = 0;
  // target += source
  virtual void add_rows(Rows source, Rows target) = 0;
  // In every layer, one after another.
  virtual void copy_slots(KvCache& cache, std::span<const SlotCopy> copies) = 0;
  // Overwrites the logits.
  virtual void select_tokens(Rows logits, std::span<const RowSampling> rows, std::span<Selection> selections) = 0;
};

inline Buffer upload_vector(Device& device, std::span<const float> values) {
  const auto width = static_cast<int>(values.size());
  Buffer buffer = device.allocate(width);
  device.upload(values, {buffer.get(), 1, width, width});
  return buffer;
}

}  // namespace outrider
