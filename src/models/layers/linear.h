#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "parallel/sharded_weight.h"

// The parts that hold weights. WeightLoader makes them, and copies share the weights.
namespace outrider {

struct Adaptation;

// Consecutive rows that run under one adapter. Lists of these are in order, and leave out the model's own rows.
struct AdaptedRows {
  int first = 0;
  int count = 0;
  const Adaptation* adaptation = nullptr;
};

struct Norm {
  Buffer weight;  // Either may be null.
  Buffer bias;
  float epsilon = 0;
  bool centered = false;
  float offset = 0;  // What has been added to the checkpoint's weights.

  NormOp op() const { return {weight.get(), bias.get(), epsilon, centered}; }
  // The output may be the input.
  void apply(Rank& rank, Rows input, Rows output, std::span<const AdaptedRows> adapted) const;
};

inline const Norm* address_of(const std::optional<Norm>& norm) { return norm ? &*norm : nullptr; }

// A constant factor.
class Scale {
 public:
  Scale() = default;
  Scale(Device& device, float value) : value_(value != 1 ? upload_vector(device, {&value, 1}) : nullptr) {}

  bool is_one() const { return !value_; }
  // output (+)= value * input. The output may be the input.
  void apply(Rank& rank, Rows input, bool accumulate, Rows output) const;

 private:
  Buffer value_;
};

// One of the checkpoint's modules, such as model.layers.0.self_attn.q_proj.
struct Module {
  std::string name;
  int outputs = 0;
  bool bias = false;
  std::vector<int> order;  // In which its outputs are taken, unless that is ascending.
};

// A matrix: one module, or several that read the same input. Embedding tables are matrices too, with a row for each
// token, so that a tied head is simply a copy of the table.
class Linear {
 public:
  struct Call {
    Rows input;
    const Norm* norm = nullptr;  // Applied to the input.
    Activation activation = Activation::kNone;
    bool accumulate = false;
    Rows output;
    std::span<const AdaptedRows> adapted;
  };

  struct Lookup {
    FutureInts tokens;  // One that the table lacks gets zeros.
    float scale = 1;
    Rows output;
    std::span<const AdaptedRows> adapted;
    std::optional<Rows> addends;  // If given, the rows are put there, and then added to the output.
  };

  int inputs() const { return shared_->inputs; }
  int outputs() const { return shared_->outputs; }
  // Of the rows that it reads and writes on this rank.
  int local_inputs() const { return weight().local_inputs(); }
  int local_outputs() const { return weight().local_outputs(); }
  // For rows that it alone reads.
  DType input_type() const { return rank().device().input_type(stored()); }
  Rank& rank() const { return *shared_->rank; }
  // On all ranks.
  std::int64_t bytes() const { return ShardedWeight::room_for(rank(), shapes()); }
  std::int64_t host_bytes() const { return rank().cpu().weight_bytes(shapes()); }
  std::int64_t parameters() const { return shared_->parameters; }

  // For building adapters. Copies of a Linear have one key.
  const void* key() const { return shared_.get(); }
  const WeightSpec& stored() const { return shared_->stored; }
  bool is_transposed() const { return shared_->transposed; }
  const ShardedWeight& weight() const { return *(shared_->lender ? shared_->lender : shared_)->weight; }

  // Before the loader has run.
  void split(const Split& split) const;
  void put(ShardedWeight::Place place) const { shared_->weight->put(place); }
  void keep_unquantized() const { shared_->stored.blocks.reset(); }
  void keep_float32() const {
    keep_unquantized();
    shared_->stored.dtype = DType::kFloat32;
  }

  // A copy whose products x become cap * tanh(x / cap). Zero is no cap.
  Linear with_cap(float cap) const;
  float cap() const { return cap_; }

  // Room for an exchange of its results, which have `width` columns from all ranks together. That of the residual is
  // always there.
  void plan_exchange(BufferPlan& plan, int rows, int width) const;

  // For calibration: `observer` gets each product's rows, and the norm that is yet to be applied to them.
  using Observer = std::function<void(Rows input, const Norm* norm)>;
  void observe(Observer observer) const { shared_->observer = std::move(observer); }
  void report(Rows input, const Norm* norm) const {
    if (shared_->observer && !input.is_empty()) shared_->observer(input, norm);
  }

  void apply(const Call& call) const;
  void look_up(const Lookup& lookup) const;

 private:
  friend class WeightLoader;

  struct Shared {
    Rank* rank = nullptr;
    int inputs = 0;
    int outputs = 0;
    std::int64_t parameters = 0;
    WeightSpec stored;
    bool transposed = false;
    std::shared_ptr<Shared> lender;       // Another model's equal matrix, whose weight this one uses.
    std::optional<ShardedWeight> weight;  // Without contents until the loader has run.
    Observer observer;
  };

  // As a device is given it, though not to be read.
  WeightSpec shapes() const;

  std::shared_ptr<Shared> shared_;
  float cap_ = 0;
};

}  // namespace outrider
