#include "models/weights/weight_loader.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/listing.h"
#include "base/log.h"
#include "models/weights/dummy_tensor.h"
#include "models/weights/same_weights.h"
#include "models/weights/tensor_views.h"

namespace outrider {
namespace {

template <typename Info>
const Info* find_named(const std::map<std::string, Info, std::less<>>& infos,
                       std::span<const std::pair<std::string, std::string>> aliases, std::string_view name) {
  for (const char* root : {"", "model.", "transformer."}) {
    if (const auto found = infos.find(root + std::string(name)); found != infos.end()) return &found->second;
  }
  for (const auto& [own, stored] : aliases) {
    if (!name.starts_with(stored)) continue;
    if (const auto found = infos.find(own + std::string(name.substr(stored.size()))); found != infos.end())
      return &found->second;
  }
  return nullptr;
}

// A GGUF file may hold a module as several matrices, each in a format of its own, whose outputs are already in the
// order that the model wants.
std::string name_of_part(const Module& module, std::size_t index) {
  return fmt::format("{}.part_{}.weight", module.name, index);
}

// Cuts the module's outputs, in the order in which it takes them, where the checkpoint has cut its matrix.
std::vector<std::vector<int>> rows_of_stored_parts(const WeightLoader& loader, const Module& module) {
  const std::vector<int> order = module.order.empty() ? consecutive(0, module.outputs) : module.order;
  std::vector<std::vector<int>> parts;
  for (auto next = order.begin(); next != order.end(); next += std::ssize(parts.back())) {
    const HostTensor* stored = loader.find(name_of_part(module, parts.size()));
    const std::int64_t rest = order.end() - next;
    const bool has_rows = stored != nullptr && !stored->shape.empty();
    parts.emplace_back(next, next + (has_rows ? std::clamp<std::int64_t>(stored->shape.front(), 1, rest) : rest));
  }
  return parts;
}

// A matrix for each list of the module's outputs.
std::vector<WeightSpec::Part> take_parts(WeightLoader& loader, const Module& module, int inputs,
                                         const std::vector<std::vector<int>>& part_rows) {
  std::vector<WeightSpec::Part> parts;
  if (!module.bias && loader.has(name_of_part(module, 0))) {
    for (const std::vector<int>& rows : part_rows)
      parts.push_back(loader.take_matrix(name_of_part(module, parts.size()), {std::ssize(rows), inputs}));
    return parts;
  }
  WeightSpec::Part whole = loader.take_matrix(module.name + ".weight", {module.outputs, inputs});
  if (module.bias) whole.bias = loader.take(module.name + ".bias", {module.outputs});
  for (const std::vector<int>& rows : part_rows) parts.push_back(select_outputs(whole, rows));
  return parts;
}

}  // namespace

WeightLoader::WeightLoader(Rank& rank, std::optional<TensorMap> tensors, Precision precision, std::string origin)
    : rank_(rank), tensors_(std::move(tensors)), precision_(precision), origin_(std::move(origin)) {}

const CheckpointTensor* WeightLoader::find(std::string_view name) const {
  if (!tensors_) return nullptr;
  auto found = tensors_->find(name);
  for (const std::string_view root : {"model.", "transformer."}) {
    if (found == tensors_->end() && name.starts_with(root)) found = tensors_->find(name.substr(root.size()));
  }
  for (const auto& [own, stored] : aliases_) {
    if (found == tensors_->end() && name.starts_with(own))
      found = tensors_->find(stored + std::string(name.substr(own.size())));
  }
  return found == tensors_->end() ? nullptr : &found->second;
}

HostTensor WeightLoader::take(const std::string& name, const std::vector<std::int64_t>& shape) {
  if (!tensors_) return dummy_tensor(name, shape);
  const HostTensor* tensor = find(name);
  if (tensor == nullptr) {
    fail("{} has no tensor {}; the weights are incomplete or belong to another config.json, so fetch them again",
         origin_, name);
  }
  if (tensor->shape != shape) {
    fail("tensor {} of {} has shape {} where {} is needed; check that the weights and config.json are of one model",
         tensor->name, origin_, describe_shape(tensor->shape), describe_shape(shape));
  }
  taken_.insert(tensor);
  return *tensor;
}

WeightSpec::Part WeightLoader::take_matrix(const std::string& name, const std::vector<std::int64_t>& shape) {
  WeightSpec::Part part{take(name, shape)};
  if (tensors_) part.codes = find(name)->codes;
  return part;
}

void WeightLoader::rename(std::string (*own_name)(std::string stored)) {
  if (!tensors_) return;
  TensorMap renamed;
  while (!tensors_->empty()) {
    auto entry = tensors_->extract(tensors_->begin());
    entry.key() = own_name(entry.key());
    if (const auto result = renamed.insert(std::move(entry)); !result.inserted)
      fail("{} holds {} under two names; check that its files are of one release", origin_, result.position->first);
  }
  tensors_ = std::move(renamed);
}

// A quantized stack has been taken apart.
WeightSpec::Part WeightLoader::take_stacked(const std::string& name, int index,
                                            const std::vector<std::int64_t>& shape) {
  const std::string own = fmt::format("{}.{}.weight", name, index);
  return has(own) ? take_matrix(own, {shape[1], shape[2]}) : WeightSpec::Part{entry_of(take(name, shape), index)};
}

void WeightLoader::ignore(std::string_view part) {
  if (!tensors_) return;
  for (const auto& [name, tensor] : *tensors_) {
    if (name.find(part) != std::string::npos) taken_.insert(&tensor);
  }
}

void WeightLoader::leave_out(std::string_view part) {
  ignore(part);
  left_out_.emplace_back(part);
}

bool WeightLoader::is_left_out(std::string_view name) const {
  return std::ranges::any_of(left_out_,
                             [&](const std::string& part) { return name.find(part) != std::string_view::npos; });
}

Linear WeightLoader::linear(const std::vector<Module>& modules, int inputs, Layout layout) {
  WeightSpec spec{.gated = layout == Layout::kGated};
  // Quantizers turn a transposed matrix the usual way round.
  const CheckpointTensor* first = find(modules.front().name + ".weight");
  const bool transposed = layout == Layout::kTransposed && (first == nullptr || !first->codes);
  std::vector<ModuleInfo> infos;
  for (const Module& module : modules) {
    ModuleInfo& info = infos.emplace_back(
        ModuleInfo{.name = module.name, .outputs = module.outputs, .part = static_cast<int>(spec.parts.size())});
    if (!module.order.empty() || has(name_of_part(module, 0))) {
      info.part_rows = rows_of_stored_parts(*this, module);
      std::ranges::move(take_parts(*this, module, inputs, info.part_rows), std::back_inserter(spec.parts));
      continue;
    }
    WeightSpec::Part& part =
        spec.parts.emplace_back(transposed ? take_matrix(module.name + ".weight", {inputs, module.outputs})
                                           : take_matrix(module.name + ".weight", {module.outputs, inputs}));
    if (module.bias) part.bias = take(module.name + ".bias", {module.outputs});
  }
  Linear fused = linear(std::move(spec), transposed);
  for (ModuleInfo& info : infos) {
    info.linear = fused;
    modules_[info.name] = info;
  }
  return fused;
}

Linear WeightLoader::rearranged(const Module& module, int inputs, std::vector<std::vector<int>> part_rows,
                                Layout layout) {
  Linear made =
      linear(WeightSpec{.parts = take_parts(*this, module, inputs, part_rows), .gated = layout == Layout::kGated});
  modules_[module.name] = {
      .name = module.name, .outputs = module.outputs, .linear = made, .part_rows = std::move(part_rows)};
  return made;
}

void WeightLoader::add_expert(const std::string& mixture, const MlpNames& names, const Linear& up, const Linear& down) {
  MixtureInfo& info = mixtures_[mixture];
  const auto add = [&](const char* ending, const Linear& linear, int part) {
    const std::string name = fmt::format("{}.{}.{}", mixture, info.experts.size(), ending);
    return &(modules_[name] = {name, ModuleInfo::Role::kExpert, linear.outputs(), linear, part});
  };
  const bool is_gated = names.gate != nullptr;
  info.experts.push_back(
      {is_gated ? add(names.gate, up, 0) : nullptr, add(names.up, up, is_gated ? 1 : 0), add(names.down, down, 0)});
  info.interleaved = names.interleaved;
}

std::vector<Linear> WeightLoader::derived(const Module& module, int inputs,
                                          const std::vector<Derivation>& derivations) {
  const Linear source = linear({module}, inputs);
  declared_.pop_back();
  std::vector<Linear> made;
  for (const Derivation& derive : derivations) {
    made.emplace_back(linear(derive(source.stored().parts.front()))).keep_unquantized();
    modules_[module.name].derived.emplace_back(made.back(), derive);
  }
  return made;
}

Linear WeightLoader::tokens(const Module& module, int width) {
  Linear matrix = linear({module}, width);
  matrix.split({Split::Kind::kVocabulary});
  return matrix;
}

Linear WeightLoader::table(const Module& module, int width) {
  Linear matrix = linear({module}, width);
  modules_[module.name].role = ModuleInfo::Role::kOtherTable;
  return matrix;
}

// As in Transformers, a head that was saved with other values than the embedding is not tied after all.
Linear WeightLoader::head(const Linear& embedding, bool tied) {
  if (!has_head_) {
    taken_.insert(find("lm_head.weight"));
    return embedding;
  }
  const Module module{"lm_head", embedding.outputs()};
  if (const HostTensor* own = find("lm_head.weight"); tied && own != nullptr) {
    tied = hold_same_values(*own, embedding.stored().parts.front().matrix);
    if (!tied) log::warning("{} ties lm_head to the embedding, but holds other values for it, which are used", origin_);
    taken_.insert(own);
  }
  Linear matrix = tied ? embedding : tokens(module, embedding.inputs());
  modules_[module.name] = {module.name, ModuleInfo::Role::kHead, module.outputs, matrix};
  return matrix;
}

Linear WeightLoader::embedding(const Module& module, int width, bool tied) {
  // Of a tied pair, either may be the one that was saved.
  const bool only_head = tied && !has(module.name + ".weight") && has("lm_head.weight");
  Linear matrix = tokens({only_head ? "lm_head" : module.name, module.outputs}, width);
  modules_[module.name] = {module.name, ModuleInfo::Role::kEmbedding, module.outputs, matrix};
  return matrix;
}

Linear WeightLoader::linear(WeightSpec stored, bool transposed) {
  const HostTensor& first = stored.parts.front().matrix;
  const auto inputs = static_cast<int>(first.shape[transposed ? 0 : 1]);
  stored.dtype = precision_.dtype;
  stored.blocks = quantizes_ ? choose_blocks(precision_, first.name, inputs) : std::nullopt;
  if (stored.gated && stored.is_mixed()) {
    log::warning("{} of {} is quantized unlike the matrix that it gates, so both are rounded to {}", first.name,
                 origin_,
                 stored.blocks ? fmt::format("{} bits", stored.blocks->bits) : std::string(name_of(stored.dtype)));
  }
  std::int64_t parameters = 0;
  for (const WeightSpec::Part& part : stored.parts) parameters += part.matrix.elements();

  Linear& linear = declared_.emplace_back();
  linear.shared_ = std::make_shared<Linear::Shared>(
      Linear::Shared{.rank = &rank_,
                     .inputs = inputs,
                     .outputs = static_cast<int>(parameters / inputs / (stored.gated ? 2 : 1)),
                     .parameters = parameters,
                     .stored = std::move(stored),
                     .transposed = transposed});
  if (const std::optional<PerHead>& blocks = linear.stored().per_head) {
    linear.shared_->inputs = blocks->heads * (inputs + blocks->carried);
    linear.shared_->outputs += blocks->heads * blocks->carried;
  }
  linear.shared_->weight.emplace(rank_, linear.shapes());
  return linear;
}

Linear WeightLoader::as_module(const std::string& name, const Linear& linear) {
  modules_[name] = {.name = name, .outputs = linear.shared_->outputs, .linear = linear};
  return linear;
}

Linear WeightLoader::adopt(const Linear& other) {
  if (other.shared_->rank == &rank_) return other;
  const auto [copy, is_new] = adopted_.try_emplace(other.key());
  if (is_new) copy->second = linear(other.stored(), other.is_transposed());
  return copy->second.with_cap(other.cap());
}

std::vector<Linear> WeightLoader::without_experts() const {
  std::set<const void*> experts;
  for (const auto& [name, module] : modules_) {
    if (module.role == ModuleInfo::Role::kExpert) experts.insert(module.linear.key());
  }
  std::vector<Linear> others = declared_;
  std::erase_if(others, [&](const Linear& linear) { return experts.contains(linear.key()); });
  return others;
}

void WeightLoader::borrow_from(const WeightLoader& lender, bool in_any_format) {
  if (&lender.rank_ != &rank_) return;
  const auto borrow = [&](const Linear& own, const Linear& other) {
    if (other.weight().place() == ShardedWeight::Place::kOtherStage) return false;
    const bool fits = (in_any_format || other.stored().blocks == own.stored().blocks) &&
                      other.is_transposed() == own.is_transposed() && are_interchangeable(other.stored(), own.stored());
    if (!fits) return false;
    own.shared_->lender = other.shared_;
    own.shared_->stored = other.stored();
    return true;
  };
  const std::vector<Linear> offered = lender.without_experts();
  for (const Linear& own : without_experts()) {
    for (const Linear& other : offered) {
      if (borrow(own, other)) break;
    }
  }
  // Thousands of experts have one shape, so each is compared only with its namesake.
  for (const auto& [name, module] : modules_) {
    if (module.role != ModuleInfo::Role::kExpert || module.part > 0) continue;
    if (const ModuleInfo* namesake = lender.find_module(name)) borrow(module.linear, namesake->linear);
  }
}

std::set<const void*> WeightLoader::borrowed() const {
  std::set<const void*> keys;
  for (const Linear& linear : declared_) {
    if (linear.shared_->lender) keys.insert(linear.shared_->lender.get());
  }
  return keys;
}

std::int64_t WeightLoader::bytes() const {
  std::int64_t total = 0;
  for (const Linear& linear : declared_) total += linear.shared_->lender ? 0 : linear.bytes();
  return total;
}

Norm WeightLoader::norm(const std::string& module, int width, float epsilon, bool centered, bool has_bias,
                        float offset) {
  if (!(epsilon >= 0)) fail("the norms of {} have a negative epsilon; restore its config.json", origin_);
  const auto vector = [&](const char* ending, float added) {
    std::vector<float> values = take(module + ending, {width}).to_floats();
    for (float& value : values) value += added;
    return upload_vector(device(), values);
  };
  Norm made{vector(".weight", offset), has_bias ? vector(".bias", 0) : nullptr, epsilon, centered, offset};
  modules_[module] = {.name = module, .role = ModuleInfo::Role::kNorm, .outputs = width, .norm = made};
  return made;
}

Norm WeightLoader::rms_norm(const std::string& module, int width, float epsilon, float offset) {
  return norm(module, width, epsilon, false, false, offset);
}

Norm WeightLoader::layer_norm(const std::string& module, int width, float epsilon, bool has_bias) {
  return norm(module, width, epsilon, true, has_bias, 0);
}

const ModuleInfo* WeightLoader::find_module(std::string_view name) const {
  return find_named(modules_, aliases_, name);
}

const MixtureInfo* WeightLoader::find_mixture(std::string_view name) const {
  return find_named(mixtures_, aliases_, name);
}

const ModuleInfo* WeightLoader::find_module(ModuleInfo::Role role) const {
  const auto found = std::ranges::find_if(modules_, [&](const auto& entry) { return entry.second.role == role; });
  return found == modules_.end() ? nullptr : &found->second;
}

void WeightLoader::check_all_taken() const {
  if (!tensors_) return;
  std::vector<std::string> names;
  for (const auto& [name, tensor] : *tensors_) {
    if (!taken_.contains(&tensor) && !tensor.is_spare) names.push_back(name);
  }
  if (names.empty()) return;
  fail("{} holds tensors that its config.json does not explain: {}; check that the two are of one model", origin_,
       list_first_few(names));
}

void WeightLoader::load(Device& loader) {
  for (const Linear& linear : declared_) {
    if (linear.shared_->lender) continue;
    WeightSpec spec = linear.shared_->stored;
    for (WeightSpec::Part& part : spec.parts) {
      if (linear.shared_->transposed) part.matrix = part.matrix.transposed();
    }
    linear.shared_->weight->load(loader, spec);
  }
}

}  // namespace outrider
