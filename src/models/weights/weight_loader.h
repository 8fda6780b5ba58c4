#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/weight_files.h"
#include "models/weights/module_info.h"
#include "models/weights/precision.h"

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
  WeightLoader(Rank& rank, std::optional<TensorMap> tensors, Precision precision, std::string origin);

  Rank& rank() const { return rank_; }
  Device& device() const { return rank_.device(); }
  const Precision& precision() const { return precision_; }
  bool is_dummy() const { return !tensors_; }
  const std::string& origin() const { return origin_; }

  // Once all are declared: a matrix that `lender` has too is shared with it rather than loaded again.
  void borrow_from(const WeightLoader& lender, bool in_any_format);
  // Another model's matrix, for use in this one. If that is divided otherwise, this one gets a copy.
  Linear adopt(const Linear& other);

  // A checkpoint of a model without its head lacks the names' first part, such as "model.", and is read all the same.
  const CheckpointTensor* find(std::string_view name) const;
  const std::optional<TensorMap>& tensors() const { return tensors_; }
  bool has(std::string_view name) const { return find(name) != nullptr; }
  // Throws Error if the tensor is missing or has another shape.
  HostTensor take(const std::string& name, const std::vector<std::int64_t>& shape);
  // The same, with its codes if it is quantized.
  WeightSpec::Part take_matrix(const std::string& name, const std::vector<std::int64_t>& shape);
  // One of the matrices that a tensor of three dimensions stacks.
  bool has_stack(const std::string& name) const { return has(name) || has(name + ".0.weight"); }
  WeightSpec::Part take_stacked(const std::string& name, int index, const std::vector<std::int64_t>& shape);
  // Accounts for the tensors whose names contain `part`, which are known not to matter.
  void ignore(std::string_view part);
  // The same for a module that is not served, such as a vision tower. Adapters' tensors for it are left out too.
  void leave_out(std::string_view part);
  bool is_left_out(std::string_view name) const;
  // Lets the checkpoint, and adapters, have names that begin with `stored` where the family's begin with `own`.
  void add_alias(std::string own, std::string stored) { aliases_.emplace_back(std::move(own), std::move(stored)); }
  // For a family whose checkpoints differ from it in more than how names begin. Before anything is taken.
  void rename(std::string (*own_name)(std::string stored));

  Linear linear(const std::vector<Module>& modules, int inputs, Layout layout = Layout::kPlain);
  Linear linear(WeightSpec stored, bool transposed = false);
  // Lets adapters change such a matrix, as the module of that name.
  Linear as_module(const std::string& name, const Linear& linear);
  // A module that holds several matrices, or has its outputs in another order: each part is made of the listed ones.
  Linear rearranged(const Module& module, int inputs, std::vector<std::vector<int>> part_rows,
                    Layout layout = Layout::kPlain);
  // Makes an MLP the next expert of `mixture`, such as model.layers.0.mlp.experts.
  void add_expert(const std::string& mixture, const MlpNames& names, const Linear& up, const Linear& down);
  // Matrices that take a module's place, and are never quantized. An adapter that changes it gets its own copies.
  std::vector<Linear> derived(const Module& module, int inputs, const std::vector<Derivation>& derivations);
  // An embedding table or a head.
  Linear tokens(const Module& module, int width);
  // Any other that rows are looked up in, such as one of positions.
  Linear table(const Module& module, int width);
  Linear embedding(const Module& module, int width, bool tied);
  // The model's lm_head, which is the embedding itself if they are tied.
  Linear head(const Linear& embedding, bool tied);
  // For a model that gives no logits: `head` then returns the embedding, whatever the checkpoint has.
  void leave_out_head() { has_head_ = false; }
  // Matrices that are declared from now on keep the checkpoint's values.
  void stop_quantizing() { quantizes_ = false; }

  // `offset` is added to the stored weights.
  Norm rms_norm(const std::string& module, int width, float epsilon, float offset = 0);
  Norm layer_norm(const std::string& module, int width, float epsilon, bool has_bias = true);

  const std::map<std::string, ModuleInfo, std::less<>>& modules() const { return modules_; }
  // Null if there is none. As for tensors, the name's first part may be missing.
  const ModuleInfo* find_module(std::string_view name) const;
  const ModuleInfo* find_module(ModuleInfo::Role role) const;
  const std::map<std::string, MixtureInfo, std::less<>>& mixtures() const { return mixtures_; }
  const MixtureInfo* find_mixture(std::string_view name) const;

  // Throws Error naming the tensors that nothing took.
  void check_all_taken() const;
  const std::vector<Linear>& matrices() const { return declared_; }
  // The keys of the lender's matrices that it uses.
  std::set<const void*> borrowed() const;
  std::int64_t bytes() const;
  // `loader` is the device itself, or one made by it for this thread.
  void load(Device& loader);

 private:
  Norm norm(const std::string& module, int width, float epsilon, bool centered, bool has_bias, float offset);
  std::vector<Linear> without_experts() const;

  Rank& rank_;
  std::optional<TensorMap> tensors_;
  Precision precision_;
  std::string origin_;
  std::vector<std::pair<std::string, std::string>> aliases_;
  std::vector<std::string> left_out_;
  std::set<const HostTensor*> taken_;
  std::vector<Linear> declared_;
  std::map<std::string, ModuleInfo, std::less<>> modules_;
  std::map<std::string, MixtureInfo, std::less<>> mixtures_;
  std::map<const void*, Linear> adopted_;
  bool has_head_ = true;
  bool quantizes_ = true;
};

}  // namespace outrider
