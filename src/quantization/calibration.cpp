#include "quantization/calibration.h"

#include <atomic>
#include <future>
#include <utility>

#include "base/error.h"
#include "base/progress_bar.h"
#include "base/rounding.h"
#include "engine/admission.h"
#include "engine/step_loop.h"
#include "quantization/calibration_prompts.h"

namespace outrider::quantization {
namespace {

constexpr int kReplyTokens = 256;
constexpr int kSequences = 32;
// Enough for the products to run at full speed.
constexpr int kRowsPerFold = 128;

// Takes the inputs of matrices while it lives.
class Recorder {
 public:
  Recorder(std::span<const Linear> matrices, ThreadPool& pool) : matrices_(matrices), pool_(pool) {
    for (const Linear& matrix : matrices) {
      Hessian& hessian = hessians_.try_emplace(matrix.key(), matrix.inputs()).first->second;
      matrix.observe([this, &hessian, &device = matrix.rank().device()](Rows input, const Norm* norm) {
        if (hessian.waiting_rows() >= kRowsPerFold) fold();
        hessian.add_rows(read(device, input, norm));
      });
    }
  }
  Recorder(const Recorder&) = delete;
  ~Recorder() {
    for (const Linear& matrix : matrices_) matrix.observe({});
  }

  Hessians finish() {
    fold();
    return std::move(hessians_);
  }

 private:
  static std::vector<float> read(Device& device, Rows input, const Norm* norm) {
    if (norm == nullptr) return device.download(input);
    const Buffer memory = device.allocate(std::size_t{1} * input.count * input.width);
    const Rows normalized{memory.get(), input.count, input.width, input.width};
    device.run(NormalizeOp{input, norm->op(), Activation::kNone, normalized});
    return device.download(normalized);
  }

  // All at once, since one matrix has too few blocks for the threads.
  void fold() {
    std::vector<std::pair<Hessian*, int>> blocks;
    for (auto& [key, hessian] : hessians_) {
      for (int index = 0; index < hessian.blocks(); ++index) blocks.emplace_back(&hessian, index);
    }
    pool_.run(static_cast<int>(blocks.size()),
              [&](int task, int /*thread*/) { blocks[task].first->fold_block(blocks[task].second); });
    for (auto& [key, hessian] : hessians_) hessian.drop_waiting_rows();
  }

  std::span<const Linear> matrices_;
  ThreadPool& pool_;
  Hessians hessians_;
};

// Returns when all replies have ended.
void generate(LoadedModel& loaded, const EngineOptions& options, int tokens) {
  const auto prompts = calibration_prompts(
      *loaded.tokenizer, has_chat_template(loaded.text_folder) ? loaded.chat_template.get() : nullptr);
  const int length = std::min(kReplyTokens, divide_up(tokens, static_cast<int>(prompts.size())));
  std::vector<std::promise<Finish>> ends(divide_up(tokens, length));
  std::atomic<int> written = 0;
  Admission admission(loaded, options);
  StepLoop loop(loaded, options);
  // They arrive together, so that every run takes the same steps and adds up their rows in the same order.
  loop.between_steps([&] {
    for (int index = 0; index < std::ssize(ends); ++index) {
      Request request{.prompt = prompts[index % prompts.size()], .params = {.max_tokens = length, .seed = index}};
      request.params.ignore_eos = true;
      request.params.detokenize = false;
      loop.add(admission.admit(std::move(request), [&, index](const OutputDelta& delta) {
        written += static_cast<int>(delta.tokens.size());
        if (delta.finish) ends[index].set_value(*delta.finish);
      }));
    }
  });
  ProgressBar progress("Calibrating", length * std::ssize(ends));
  for (std::promise<Finish>& end : ends) {
    std::future<Finish> future = end.get_future();
    while (future.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready) {
      if (progress.is_due()) progress.show(written, fmt::format(", {} tokens", written.load()));
    }
    if (const Finish finish = future.get(); finish.reason == FinishReason::kError)
      fail("the model failed on its calibration text: {}", finish.error);
  }
}

}  // namespace

EngineOptions calibration_options(EngineOptions options) {
  options.device = "cpu";
  options.tensor_parallel_size = options.pipeline_parallel_size = options.data_parallel_size = 1;
  options.enable_expert_parallel = false;
  options.cpu_offload_gb.reset();
  options.cpu_expert_layers = 0;
  options.kv_offloading_size = 0;
  options.kv_offloading_dir.clear();
  // That is close enough to measure with, in half of the memory.
  options.quantization = "int8";
  options.packed_cache_size = 0;
  // Nothing may depend on timing.
  options.speculation = {.method = "none"};
  options.images.language_model_only = true;
  options.max_num_batched_tokens = kRowsPerFold;
  options.max_num_seqs = kSequences;
  options.enable_prefix_caching = false;
  return options;
}

Hessians calibrate(LoadedModel& loaded, const EngineOptions& options, std::span<const Linear> matrices, int tokens,
                   ThreadPool& pool) {
  Recorder recorder(matrices, pool);
  generate(loaded, options, tokens);
  return recorder.finish();
}

}  // namespace outrider::quantization
