#include "device/cuda/product_check.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "device/cuda/kernels/probes.h"
#include "device/device.h"

namespace outrider::cuda {
namespace {

// The `mma` kernel's plans for so many rows and matrices have each shape of tile, with and without split sums.
constexpr int kManyMatrices = 1024;
constexpr std::pair<int, int> kMmaCases[] = {
    {1, 0}, {9, 0}, {17, 0}, {33, 0}, {4 * kMostMmaRows, 0}, {1, 8}, {kMostMmaRows, kManyMatrices}};
constexpr int kMostProbedRows = 33;

// Returns why `work` failed, unless the GPU is lost.
template <typename Work>
std::optional<std::string> failure_of(const Work& work) {
  try {
    work();
    return {};
  } catch (const DeviceLost&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
}

std::string name_of(const WeightLayout& layout) {
  return fmt::format("{}x{} type {} bits {} span {} grid {} float8 {} levels {} segment {}", layout.lanes(),
                     layout.depth(), static_cast<int>(layout.operand), layout.bits, layout.span, layout.grid_size,
                     layout.is_float8, layout.has_levels, layout.segment_units);
}

// FP8 has no portable kernel. There the plans must agree with one that splits no sum, and the conformance suite has
// compared that kernel with the reference.
MatmulPlan reference_plan(const ProductKernels& kernels, const WeightLayout& layout, int rows, const GpuTraits& gpu) {
  return kernels.uses_float8(layout) ? kernels.plan(layout, kTile, kManyMatrices) : plan_matmul(layout, rows, gpu);
}

// A made-up product, with the reference plan's bare sums. They do not depend on the number of rows, so the first of
// them serve for fewer.
class Probe {
 public:
  Probe(Queue& queue, ProductKernels& kernels, WeightLayout layout, int rows)
      : queue_(queue),
        kernels_(kernels),
        operand_(kernels.uses_float8(layout) ? Element::kFloat8E4M3 : layout.operand),
        weights_(noise(layout.panel_bytes() * layout.panels, operand_, 1)),
        inputs_(noise(static_cast<std::size_t>(rows) * layout.row_bytes(), operand_, 2)),
        expected_(queue.allocate(sizeof(float) * rows * layout.lanes())),
        sums_(queue.allocate(sizeof(float) * rows * layout.lanes())) {
    layout.gated = 0;
    layout.outputs = layout.lanes();
    args_ = {.weights = weights_.get(),
             .layout = layout,
             .plan = reference_plan(kernels, layout, rows, queue.traits()),
             .inputs = inputs_.get(),
             .input_stride = layout.row_bytes(),
             .output = {expected_.get(), rows, layout.lanes(), layout.lanes()}};
    kernels.multiply(queue, args_);
    args_.output.data = sums_.get();
  }

  bool agrees(const MatmulPlan& plan, int rows) {
    args_.plan = plan;
    return agrees_after(rows, [&] { kernels_.multiply(queue_, args_); });
  }

  bool agrees(const LibraryPlan& plan) {
    kernels_.reserve(queue_, args_.layout, plan);
    bool is_equal = false;
    const auto run = [&] { is_equal = agrees_after(plan.rows, [&] { kernels_.multiply(queue_, args_, plan); }); };
    if (const auto failure = failure_of(run)) log::debug("cuBLASLt refuses its own algorithm: {}", *failure);
    return is_equal;
  }

 private:
  Memory noise(std::size_t bytes, Element type, int seed) {
    Memory memory = queue_.allocate(bytes);
    queue_.push(fill_with_noise({memory.get(), static_cast<std::int64_t>(bytes / 4), type, seed}));
    return memory;
  }

  template <typename Multiply>
  bool agrees_after(int rows, const Multiply& multiply) {
    const std::int64_t words = std::int64_t{rows} * args_.output.width;
    const Memory flag = queue_.allocate_zeros(sizeof(int));
    args_.output.count = rows;
    queue_.push(fill_with_noise({sums_.get(), words, Element::kFloat16, 3}));
    multiply();
    queue_.push(compare_words({expected_.get(), sums_.get(), words, pointer_to<int>(flag)}));
    int differs = 0;
    queue_.read({flag.get(), sizeof differs}, &differs);
    return differs == 0;
  }

  Queue& queue_;
  ProductKernels& kernels_;
  Element operand_;
  Memory weights_;
  Memory inputs_;
  Memory expected_;
  Memory sums_;
  MatmulArgs args_{};
};

// Throws Error unless it passes.
void check_mma(Queue& queue, ProductKernels& kernels, const WeightLayout& layout, Verdicts& verdicts) {
  std::optional<Probe> probe;
  for (const auto& [rows, matrices] : kMmaCases) {
    const MatmulPlan plan = kernels.plan(layout, rows, matrices);
    if (plan.blocking != Blocking::kMma) continue;
    const std::string key =
        fmt::format("mma {} rows {} warps {} panels {} units {} splits {} float8 {}", name_of(layout), plan.rows,
                    plan.warps, plan.panels, plan.stage_units, plan.splits, plan.is_float8);
    const auto agrees = [&, count = std::min(rows, kMostProbedRows)] {
      return (probe ? *probe : probe.emplace(queue, kernels, layout, kMostProbedRows)).agrees(plan, count);
    };
    if (!verdicts.find_or_add<bool>(key, agrees))
      fail("its bits differ from {} for {} rows", plan.is_float8 != 0 ? "its own for others" : "the portable kernel's",
           rows);
  }
}

std::vector<LibraryPlan> outline_all(const ProductKernels& kernels, const WeightLayout& layout, int most_rows,
                                     const ProductKernels::Room& room) {
  std::vector<LibraryPlan> plans;
  for (int rows = 1; rows <= most_rows; ++rows) {
    if (const std::optional<LibraryPlan> plan = kernels.outline(layout, rows, room))
      rows = plans.emplace_back(*plan).rows;
  }
  return plans;
}

// Returns how many of the plans got an algorithm.
int pin_algorithms(Queue& queue, ProductKernels& kernels, const WeightLayout& layout, std::span<LibraryPlan> plans,
                   Verdicts& verdicts) {
  using Found = std::vector<CublasLt::Algorithm>;  // One, or none.
  const CublasLt& library = kernels.library();
  std::optional<Probe> probe;
  int pinned = 0;
  // The largest first, so that the workspaces grow once.
  for (LibraryPlan& plan : plans | std::views::reverse) {
    const std::string key =
        fmt::format("cuBLASLt {} {} rows {} panels {}", library.version(), name_of(layout), plan.rows, plan.panels);
    const auto found = verdicts.find_or_add<Found>(key, [&] {
      for (const CublasLt::Algorithm& algorithm : library.find_algorithms(ProductKernels::shape_of(layout, plan))) {
        plan.algorithm = algorithm;
        if ((probe ? *probe : probe.emplace(queue, kernels, layout, plan.rows)).agrees(plan)) return Found{algorithm};
      }
      return Found{};
    });
    if (found.empty()) continue;
    plan.algorithm = found.front();
    kernels.reserve(queue, layout, plan);
    kernels.pin(layout, plan);
    ++pinned;
  }
  return pinned;
}

// Returns what it does.
std::string check_library(Queue& queue, ProductKernels& kernels, const std::set<WeightLayout>& layouts, int most_rows,
                          const ProductKernels::Room& room, Verdicts& verdicts) {
  int shapes = 0;
  int pinned = 0;
  std::optional<std::string> failure;
  for (const WeightLayout& layout : layouts) {
    std::vector<LibraryPlan> plans = outline_all(kernels, layout, most_rows, room);
    if (plans.empty()) continue;
    shapes += static_cast<int>(plans.size());
    if (auto own = failure_of([&] { pinned += pin_algorithms(queue, kernels, layout, plans, verdicts); }))
      failure = std::move(own);
  }
  if (pinned < shapes) {
    log::warning("for {} of {} shapes of many rows, products will be slower, as {}", shapes - pinned, shapes,
                 failure.value_or("cuBLASLt has no algorithm that gives our bits"));
  }
  return pinned > 0 ? fmt::format("cuBLASLt {} for {} shapes of many rows", kernels.library().version(), pinned)
         : std::ranges::any_of(layouts, [&](const WeightLayout& layout) { return kernels.uses_float8(layout); })
             ? "for many in FP8 too"
             : "the portable one for many";
}

}  // namespace

void check_products(Queue& queue, ProductKernels& kernels, const std::set<WeightLayout>& layouts, int most_rows,
                    const ProductKernels::Room& room, Verdicts& verdicts) {
  const auto uses_mma = [&](const WeightLayout& layout) { return kernels.uses_mma(layout); };
  if (std::ranges::none_of(layouts, uses_mma)) return;
  const Stopwatch stopwatch;
  for (const WeightLayout& layout : layouts) {
    if (const auto failure = failure_of([&] { check_mma(queue, kernels, layout, verdicts); })) {
      log::warning("products will be slower{}, as the mma kernel did not pass its check on a {} x {} matrix: {}",
                   queue.traits().uses_float8 ? ", and FP8 ones give other bits" : "", layout.lanes(), layout.depth(),
                   *failure);
      kernels.give_up_mma();
    }
  }
  const std::string many = check_library(queue, kernels, layouts, std::min(most_rows, kRowsPerBand), room, verdicts);
  queue.synchronize();
  verdicts.save();
  log::info("GPU {} multiplies with the {} kernel for few rows, and {} ({} checks in {:.1f} s)", queue.heap()->gpu(),
            std::ranges::any_of(layouts, uses_mma) ? "mma" : "portable", many, verdicts.checks(), stopwatch.seconds());
}

}  // namespace outrider::cuda
