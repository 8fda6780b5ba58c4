#pragma once

#include <functional>
#include <utility>

#include "device/device.h"

namespace outrider {

// Passes everything on to another device, and shows an observer each draft guess with the logits behind it.
class WatchedDevice final : public Device {
 public:
  struct Guess {
    const RowSampling& row;
    std::span<const float> logits;
    TokenId token;
    int batch;  // How many guesses were made at once.
  };

  WatchedDevice(std::unique_ptr<Device> inner, std::function<void(const Guess&)> observer)
      : inner_(std::move(inner)), observer_(std::move(observer)) {}

  void select_tokens(Rows logits, std::span<const RowSampling> rows, std::span<Selection> selections) override {
    const std::vector<float> values = inner_->download(logits);
    inner_->select_tokens(logits, rows, selections);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (!rows[i].rank_choices) continue;
      observer_(
          {rows[i], std::span(values).subspan(i * logits.width, logits.width), selections[i].token, logits.count});
    }
  }

  std::string kernels() const override { return inner_->kernels(); }
  DeviceMemory memory() const override { return inner_->memory(); }
  void synchronize() override { inner_->synchronize(); }
  void add_rows(Rows source, Rows target) override { inner_->add_rows(source, target); }
  std::unique_ptr<Device> make_loader() const override { return inner_->make_loader(); }
  DeviceUsage usage() const override { return inner_->usage(); }
  double measure_bandwidth() override { return inner_->measure_bandwidth(); }
  double measure_arithmetic(DType dtype, const std::optional<BlockFormat>& blocks) override {
    return inner_->measure_arithmetic(dtype, blocks);
  }
  std::unique_ptr<WeightUpdate> load_update(const Weight& weight, const UpdateSpec& spec) override {
    return inner_->load_update(weight, spec);
  }
  Buffer allocate(std::size_t floats) override { return inner_->allocate(floats); }
  void upload(std::span<const float> values, Rows target) override { inner_->upload(values, target); }
  std::vector<float> download(Rows source) override { return inner_->download(source); }
  std::int64_t weight_bytes(const WeightSpec& spec) const override { return inner_->weight_bytes(spec); }
  std::unique_ptr<Weight> load_weight(const WeightSpec& spec) override { return inner_->load_weight(spec); }
  std::int64_t bytes_per_slot(const CacheShape& shape) const override { return inner_->bytes_per_slot(shape); }
  std::unique_ptr<KvCache> make_cache(const CacheShape& shape, int slots) override {
    return inner_->make_cache(shape, slots);
  }
  void embed(const EmbedOp& op) override { inner_->embed(op); }
  void normalize(Rows input, const NormOp& norm, Activation activation, Rows output) override {
    inner_->normalize(input, norm, activation, output);
  }
  void linear(const LinearOp& op) override { inner_->linear(op); }
  void mix_experts(const ExpertsOp& op) override { inner_->mix_experts(op); }
  void write_cache(const StepPlan& plan, const CacheWriteOp& op) override { inner_->write_cache(plan, op); }
  void attend(const StepPlan& plan, const AttentionOp& op) override { inner_->attend(plan, op); }
  void gather_rows(Rows source, std::span<const int> rows, Rows target) override {
    inner_->gather_rows(source, rows, target);
  }
  void copy_rows(Rows source, Rows target) override { inner_->copy_rows(source, target); }
  void copy_slots(KvCache& cache, std::span<const SlotCopy> copies) override { inner_->copy_slots(cache, copies); }

 private:
  std::unique_ptr<Device> inner_;
  std::function<void(const Guess&)> observer_;
};

}  // namespace outrider
