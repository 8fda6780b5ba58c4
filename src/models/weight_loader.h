#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/weight_files.h"
#include "models/layers.h"
#include "models/precision.h"

namespace outrider {

// Hands out a checkpoint's tensors as layers. Matrices are only declared at first, so that every name and shape is
// checked, and the memory is known, before anything large is read.
class WeightLoader {
 public:
  enum class Layout : std::uint8_t {
    kPlain,
    kGated,       // Two modules give activation(first) * second.
    kTransposed,  // Stored as [inputs, outputs].
  };

  // Without `tensors` the weights are made up. `origin` names the checkpoint in messages.
  WeightLoader(Device& device, std::optional<TensorMap> tensors, Precision precision, std::string origin);

  Device& device() const { return device_; }
  const Precision& precision() const { return precision_; }
  bool is_dummy() const { return !tensors_; }
  const std::string& origin() const { return origin_; }

  // From now on, a matrix that `lender` has declared too is shared with it rather than loaded again.
  void borrow_from(const WeightLoader& lender, bool in_any_format) {
 lender_ = &lender;
 borrows_any_format_ = in_any_format;
}

  // A checkpoint of a model without its head lacks the names' first part, such as "model.", and is read all the same.
  const HostTensor* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  // Throws Error if the tensor is missing or has another shape.
  HostTensor take(const std::string& name, const std::vector<std::int64_t>& shape);
  // Accounts for the tensors whose names contain `part`, which are known not to matter.
  void ignore(std::string_view part);

  Linear linear(const std::vector<Module>& modules, int inputs, Layout layout = Layout::kPlain);
  Linear linear(WeightSpec stored, bool transposed = false);
  Norm rms_norm(const std::string& module, int width, float epsilon);
  Norm layer_norm(const std::string& module, int width, float epsilon);
  Buffer vector(const std::string& name, int width);
  Buffer upload(std::span<const float> values);

  // Throws Error naming the tensors that nothing took.
  void check_all_taken() const;
  std::int64_t bytes() const { return bytes_; }
  void load();

 private:
  Device& device_;
  std::optional<TensorMap> tensors_;
  Precision precision_;
  std::string origin_;
  std::set<const HostTensor*> taken_;
  std::vector<Linear> declared_;
  const WeightLoader* lender_ = nullptr;
 bool borrows_any_format_ = false;
  std::int64_t bytes_ = 0;
};

}  // namespace outrider
