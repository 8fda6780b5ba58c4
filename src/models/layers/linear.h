#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/device.h"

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
  void apply(Device& device, Rows input, Rows output, std::span<const AdaptedRows> adapted) const;
};

inline const Norm* address_of(const std::optional<Norm>& norm) { return norm ? &*norm : nullptr; }

// One of the checkpoint's modules, such as model.layers.0.self_attn.q_proj.
struct Module {
  std::string name;
  int outputs = 0;
  bool bias = false;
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
    std::span<const TokenId> tokens;
    float scale = 1;
    bool accumulate = false;
    Rows output;
    std::span<const AdaptedRows> adapted;
  };

  int inputs() const { return shared_->inputs; }
  int outputs() const { return shared_->outputs; }
  std::int64_t bytes() const;
  std::int64_t parameters() const { return shared_->parameters; }

  // For building adapters. Copies of a Linear have one key.
  const void* key() const { return shared_.get(); }
  const WeightSpec& stored() const { return shared_->stored; }
  bool is_transposed() const { return shared_->transposed; }
  const Weight& weight() const { return *(shared_->lender ? shared_->lender : shared_)->weight; }

  // Before the loader has run.
  void split(const Split& split) const { shared_->stored.split = split; }
  void keep_unquantized() const { shared_->stored.blocks.reset(); }

  // A copy whose products x become cap * tanh(x / cap). Zero is no cap.
  Linear with_cap(float cap) const;
  float cap() const { return cap_; }

  void apply(const Call& call) const;
  void look_up(const Lookup& lookup) const;

 private:
  friend class WeightLoader;

  struct Shared {
    Device* device = nullptr;
    int inputs = 0;
    int outputs = 0;
    std::int64_t parameters = 0;
    WeightSpec stored;
    bool transposed = false;
    std::shared_ptr<Shared> lender;  // Another model's equal matrix, whose weight this one uses.
    std::unique_ptr<Weight> weight;  // Null until the loader has run.
  };

  std::shared_ptr<Shared> shared_;
  float cap_ = 0;
};

}  // namespace outrider
