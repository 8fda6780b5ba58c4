#include "lora/build_adaptation.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <utility>

#include "lora/fused_experts.h"
#include "lora/host_matrix.h"
#include "lora/module_arithmetic.h"
#include "models/weights/tensor_views.h"

namespace outrider {
namespace {

// Each patch costs an operation in every step. Beyond these, the whole matrix is replaced instead.
constexpr std::size_t kMostPatches = 32;
constexpr int kLargestPatchedShare = 4;

// The part of an update that concerns some rows. Those beyond its end are left as they are.
UpdateSpec::Part rows_of(const UpdateSpec::Part& whole, RowRange rows) {
  const auto cut = [&](const std::vector<float>& values, std::ptrdiff_t width, float filler) {
    if (values.empty()) return values;
    std::vector<float> part(values.begin() + rows.first * width,
                            values.begin() + std::min(std::ssize(values), (rows.first + rows.count) * width));
    part.resize(rows.count * width, filler);
    return part;
  };
  return {whole.rank, whole.down, cut(whole.up, whole.rank, 0), cut(whole.output_scale, 1, 1), cut(whole.bias, 1, 0)};
}

bool is_empty(const UpdateSpec::Part& part) { return part.rank == 0 && part.bias.empty(); }

bool is_of_other_stage(const ModuleInfo& module) {
  const Linear& linear = module.derived.empty() ? module.linear : module.derived.front().first;
  return linear.weight().place() == ShardedWeight::Place::kOtherStage;
}

class AdaptationBuilder {
 public:
  AdaptationBuilder(Rank& rank, Device& loader) : rank_(rank), device_(loader) {}

  std::unique_ptr<Adaptation> build(const AdapterFiles& files) {
    std::map<const void*, std::vector<const ModuleTensors*>> fused;
    for (const auto& [name, tensors] : files.modules) {
      if (tensors.module->role == ModuleInfo::Role::kNorm) {
        add_norm(tensors);
      } else if (is_of_other_stage(*tensors.module)) {
        continue;
      } else if (tensors.module->is_table()) {
        add_table(tensors);
      } else if (tensors.module->has_tokens()) {
        add_head(tensors);
      } else if (!tensors.module->derived.empty()) {
        add_derived(tensors);
      } else if (!tensors.module->part_rows.empty()) {
        for (const ModuleTensors* part : rearranged(tensors)) fused[tensors.module->linear.key()].push_back(part);
      } else {
        fused[tensors.module->linear.key()].push_back(&tensors);
      }
    }
    for (const auto& [key, parts] : fused) add_product(parts);
    for (const auto& [mixture, tensors] : files.mixtures) {
      if (!is_of_other_stage(*mixture->experts.front().up)) add_mixture(*mixture, tensors);
    }
    result_->has_only_updates &= result_->norms.empty();
    return std::move(result_);
  }

 private:
  // In the format of `like`.
  std::unique_ptr<ShardedWeight> load(const Linear& like, std::vector<WeightSpec::Part> parts) {
    WeightSpec spec = like.stored();
    spec.parts = std::move(parts);
    return load(spec);
  }

  std::unique_ptr<ShardedWeight> load(const WeightSpec& spec) {
    auto weight = std::make_unique<ShardedWeight>(rank_, spec);
    weight->load(device_, spec);
    result_->bytes += weight->local_bytes();
    result_->has_only_updates = false;
    return weight;
  }

  void set_update(Adaptation::Matrix& matrix, const Linear& linear, const UpdateSpec& spec) {
    if (std::ranges::all_of(spec.parts, is_empty)) return;
    const ShardedWeight& weight = matrix.replacement ? *matrix.replacement : linear.weight();
    const bool is_on_host = weight.place() == ShardedWeight::Place::kHost;
    if (is_on_host && !cpu_) cpu_ = rank_.cpu().make_loader();
    matrix.update = weight.load_update(is_on_host ? *cpu_ : device_, spec);
    if (matrix.update) result_->bytes += matrix.update->bytes;
  }

  void add_norm(const ModuleTensors& tensors) {
    Norm norm = tensors.module->norm;
    const float* key = norm.weight.get();
    if (tensors.weight) {
      std::vector<float> weights = finite_floats(*tensors.weight);
      for (float& weight : weights) weight += norm.offset;
      norm.weight = upload_vector(device_, weights);
    }
    if (tensors.bias) norm.bias = upload_vector(device_, finite_floats(*tensors.bias));
    result_->norms.emplace(key, std::move(norm));
  }

  void add_product(std::span<const ModuleTensors* const> modules) {
    const Linear& linear = modules.front()->module->linear;
    Adaptation::Matrix& matrix = result_->products[linear.key()].whole;
    if (std::ranges::any_of(modules, [](const ModuleTensors* tensors) { return tensors->weight.has_value(); })) {
      std::vector<WeightSpec::Part> parts = linear.stored().parts;
      for (const ModuleTensors* tensors : modules) {
        WeightSpec::Part& part = parts[tensors->module->part];
        if (tensors->weight) part = {*tensors->weight, part.bias};
      }
      for (WeightSpec::Part& part : parts) {
        if (linear.is_transposed()) part.matrix = part.matrix.transposed();
      }
      matrix.replacement = load(linear, std::move(parts));
    }
    UpdateSpec spec{std::vector<UpdateSpec::Part>(linear.stored().parts.size())};
    for (const ModuleTensors* tensors : modules) spec.parts[tensors->module->part] = update_of(*tensors, device_);
    set_update(matrix, linear, spec);
  }

  // Experts that the adapter changes one by one are among the products already.
  void add_mixture(const MixtureInfo& mixture, const FusedExperts& fused) {
    std::map<const void*, std::vector<const ModuleTensors*>> products;
    const std::vector<ModuleTensors> modules = split_experts(mixture, fused);
    for (const ModuleTensors& tensors : modules) {
      if (tensors.rank > 0 || tensors.bias) products[tensors.module->linear.key()].push_back(&tensors);
    }
    for (const auto& [key, parts] : products) add_product(parts);
    const auto update = [&](const ModuleInfo* module) {
      return result_->products[module->linear.key()].whole.update.get();
    };
    std::vector<ExpertsOp::Update>& updates = result_->mixtures[mixture.experts.front().up->linear.key()];
    for (const MixtureInfo::Expert& expert : mixture.experts)
      updates.push_back({update(expert.up), update(expert.down)});
  }

  // Each part counts as a module of its own, with its rows of the adapter's tensors.
  std::vector<const ModuleTensors*> rearranged(const ModuleTensors& whole) {
    const ModuleInfo& module = *whole.module;
    std::vector<const ModuleTensors*> parts;
    for (int index = module.part; const std::vector<int>& rows : module.part_rows) {
      auto& [info, part] = parts_.emplace_back(
          ModuleInfo{
              .name = module.name, .outputs = static_cast<int>(rows.size()), .linear = module.linear, .part = index++},
          whole);
      part.module = &info;
      part.rows = info.outputs;
      for (std::optional<HostTensor>* tensor : {&part.up, &part.up_bias, &part.magnitude, &part.weight, &part.bias}) {
        if (*tensor) *tensor = select_rows(**tensor, rows);
      }
      parts.push_back(&part);
    }
    return parts;
  }

  // The module is never multiplied as it stands, so the adapter is merged into it, and its matrices made again.
  void add_derived(const ModuleTensors& tensors) {
    const WeightSpec::Part merged = merged_module(tensors, device_);
    for (const auto& [linear, derive] : tensors.module->derived)
      result_->products[linear.key()].whole.replacement = load(linear, derive(merged).parts);
  }

  // PEFT saves a whole table where a few rows, or none, were trained. Only those that differ are kept.
  void replace_rows(const ModuleTensors& tensors, const HostTensor& matrix, bool may_differ,
                    Adaptation::Change& change) {
    const Linear& linear = tensors.module->linear;
    const int own = linear.outputs();
    std::vector<RowRange> ranges;
    if (may_differ) ranges = differing_rows(matrix.rows(0, std::min(own, tensors.rows)), own_matrix(*tensors.module));
    const int changed =
        std::transform_reduce(ranges.begin(), ranges.end(), 0, std::plus(), [](RowRange range) { return range.count; });
    if (ranges.size() > kMostPatches || changed > own / kLargestPatchedShare) {
      change.whole.replacement = load(linear, {{stacked({matrix}, own)}});
      ranges.clear();
    }
    if (tensors.rows > own) ranges.push_back({own, tensors.rows - own});
    WeightSpec patch = linear.stored();
    patch.split = {Split::Kind::kReplicated};
    for (const auto [first, count] : ranges) {
      patch.parts = {{matrix.rows(first, count)}};
      change.patches.push_back({first, {load(patch)}});
    }
  }

  void add_head(const ModuleTensors& tensors) {
    const Linear& linear = tensors.module->linear;
    Adaptation::Change& change = result_->products[linear.key()];
    replace_rows(tensors, adapted_matrix(tensors), tensors.weight || tensors.trained_rows, change);
    const UpdateSpec::Part update = update_of(tensors, device_);
    set_update(change.whole, linear, {{rows_of(update, {0, linear.outputs()})}});
    for (auto& [first, rows] : change.patches)
      set_update(rows, linear, {{rows_of(update, {first, rows.replacement->outputs()})}});
  }

  void add_table(const ModuleTensors& tensors) {
    const Linear& linear = tensors.module->linear;
    Adaptation::Change& change = result_->tables[linear.key()];
    result_->has_only_updates = false;
    // For a table DoRA rescales columns, which a lookup cannot do, so the adapter gets a table of its own.
    if (tensors.magnitude) return replace_rows(tensors, merged_dora_table(tensors, device_), true, change);
    replace_rows(tensors, adapted_matrix(tensors), tensors.weight || tensors.trained_rows, change);
    if (tensors.rank == 0) return;
    const DType dtype = linear.stored().dtype;
    const std::vector<float> up = scaled(*tensors.up, tensors.scale, tensors.up->elements());
    change.down = load(
        {.parts = {{stacked({tensors.down->transposed()}, std::max(tensors.rows, linear.outputs()))}}, .dtype = dtype});
    change.up = load({.parts = {{HostTensor::from_floats(tensors.up->name, tensors.up->shape, up)}}, .dtype = dtype});
  }

  Rank& rank_;
  Device& device_;
  std::unique_ptr<Device> cpu_;  // A loader, for experts on the host.
  std::deque<std::pair<ModuleInfo, ModuleTensors>> parts_;
  std::unique_ptr<Adaptation> result_ = std::make_unique<Adaptation>();
};

}  // namespace

std::unique_ptr<Adaptation> build_adaptation(const AdapterFiles& files, Rank& rank, Device& loader) {
  return AdaptationBuilder(rank, loader).build(files);
}

}  // namespace outrider
