#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "device/device.h"

namespace outrider {

// Passes everything on to a CPU, and shows an observer each draft guess with the logits behind it.
class WatchedDevice final : public Device {
 public:
  struct Guess {
    std::uint64_t seed;
    int position;
    int depth;  // In its chain.
    std::vector<float> logits;
    TokenId token;
    int batch;  // How many guesses were made at once.
    float confidence_logit = 0;
  };

  WatchedDevice(std::unique_ptr<Device> inner, std::function<void(const Guess&)> observer)
      : inner_(std::move(inner)), observer_(std::move(observer)) {}

  void run(const Operation& operation) override {
    if (const auto* op = std::get_if<SelectOp>(&operation)) {
      const std::vector<float> values = inner_->download(op->logits);
      const auto batch = static_cast<int>(std::ranges::count(op->rows, true, &RowSampling::rank_choices));
      for (int i = 0; i < op->logits.count; ++i, ++selections_) {
        const auto logits = std::span(values).subspan(std::size_t{1} * i * op->logits.width, op->logits.width);
        if (!guesses_.empty() && op->rows[i].given != kNoToken && op->rows[i].columns > 0) {
          const auto judged = std::ranges::find(guesses_, selections_ - op->logits.count, &Selected::first);
          judged->second.confidence_logit = logits[0] - logits[1];
        } else if (!op->rows[i].rank_choices) {
          if (op->rows[i].columns > 0) depths_.erase(op->rows[i].seed);
        }
        if (!op->rows[i].rank_choices) continue;
        guesses_.emplace_back(selections_, Guess{op->rows[i].seed,
                                                 op->rows[i].position.resolve(op->futures),
                                                 depths_[op->rows[i].seed]++,
                                                 {logits.begin(), logits.end()},
                                                 kNoToken,
                                                 batch});
      }
    }
    inner_->run(operation);
  }

  void begin_pass(bool recurs) override {
    selections_ = 0;
    guesses_.clear();
    inner_->begin_pass(recurs);
  }

  std::future<PassResult> end_pass() override {
    PassResult result = inner_->end_pass().get();
    for (auto& [index, guess] : guesses_) {
      guess.token = result.selections[index].token;
      observer_(guess);
    }
    return std::async(std::launch::deferred, [result = std::move(result)] { return result; });
  }

  std::string kernels() const override { return inner_->kernels(); }
  DeviceMemory memory() const override { return inner_->memory(); }
  void synchronize() override { inner_->synchronize(); }
  bool is_asynchronous() const override { return false; }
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
  std::unique_ptr<KvCache> view_cache(const KvCache& whole, int first_head, const CacheShape& shape) const override {
    return inner_->view_cache(whole, first_head, shape);
  }
  void read_block(const KvCache& cache, int block_size, BlockBytes<std::byte> block) override {
    inner_->read_block(cache, block_size, block);
  }
  void write_block(KvCache& cache, int block_size, BlockBytes<const std::byte> block) override {
    inner_->write_block(cache, block_size, block);
  }
  std::int64_t workspace_bytes(const WorkspaceSize& size) const override { return inner_->workspace_bytes(size); }
  void reserve_workspace(const WorkspaceSize& size) override { inner_->reserve_workspace(size); }

 private:
  using Selected = std::pair<int, Guess>;

  std::unique_ptr<Device> inner_;
  std::function<void(const Guess&)> observer_;
  std::map<std::uint64_t, int> depths_;  // The guesses for each seed since it was last sampled.
  int selections_ = 0;                   // In this pass.
  std::vector<Selected> guesses_;
};

}  // namespace outrider
