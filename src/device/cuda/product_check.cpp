#include "device/cuda/product_check.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "base/error.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "device/cuda/product_probe.h"
#include "device/device.h"

namespace outrider::cuda {
namespace {

// The `mma` kernel's plans for so many rows and matrices have each shape of tile, with and without split sums.
constexpr std::pair<int, int> kMmaCases[] = {
    {1, 0}, {9, 0}, {17, 0}, {33, 0}, {65, 0}, {129, 0}, {4 * kMostMmaRows, 0}, {2, 8}, {kMostMmaRows, kManyMatrices}};
// The tallest tile, and the start of another.
constexpr int kMostProbedRows = kMostMmaRows + 1;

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
  return fmt::format("{}x{} type {} bits {} span {} grid {} float8 {} levels {} segment {} scaling {} codebook {}",
                     layout.lanes(), layout.depth(), static_cast<int>(layout.operand), layout.bits, layout.span,
                     layout.grid_size, layout.is_float8, layout.has_levels, layout.segment_units,
                     static_cast<int>(layout.scaling), static_cast<int>(layout.codebook));
}

// Throws Error unless it passes.
void check_mma(Queue& queue, ProductKernels& kernels, const WeightLayout& layout, Verdicts& verdicts) {
  std::optional<ProductProbe> probe;
  const auto check = [&](const MatmulPlan& plan, int rows, std::string_view form, auto agrees) {
    const int probed = std::min(rows, kMostProbedRows);
    const std::string key =
        fmt::format("mma {} {} {} by {} warps {} panels {} units {} splits {} float8 {}", name_of(layout), probed, form,
                    plan.rows, plan.warps, plan.panels, plan.stage_units, plan.splits, plan.is_float8);
    const bool passes = verdicts.find_or_add<bool>(key, [&] {
      if (!probe) probe.emplace(queue, kernels, layout, kMostProbedRows);
      return std::invoke(agrees, *probe, plan, probed);
    });
    if (!passes) {
      fail("its bits differ from {} for {} {}", plan.is_float8 != 0 ? "its own for others" : "the portable kernel's",
           rows, form);
    }
  };
  for (const auto& [rows, matrices] : kMmaCases) {
    const MatmulPlan plan = kernels.plan(layout, rows, matrices);
    if (plan.blocking != Blocking::kMma) continue;
    if (matrices > 0) {
      check(plan, rows, "rows of experts", &ProductProbe::agrees_for_experts);
      continue;
    }
    check(plan, rows, "rows", &ProductProbe::agrees);
    if (takes_raw_inputs(layout, plan)) check(plan, rows, "raw rows", &ProductProbe::agrees_for_raw_inputs);
  }
}

bool library_agrees(ProductProbe& probe, const LibraryPlan& plan) {
  bool agrees = false;
  if (const auto failure = failure_of([&] { agrees = probe.agrees_by_library(plan); }))
    log::debug("cuBLASLt refuses its own algorithm: {}", *failure);
  return agrees;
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
  std::optional<ProductProbe> probe;
  int pinned = 0;
  // The largest first, so that the workspaces grow once.
  for (LibraryPlan& plan : plans | std::views::reverse) {
    const std::string key =
        fmt::format("cuBLASLt {} {} rows {} panels {}", library.version(), name_of(layout), plan.rows, plan.panels);
    const auto found = verdicts.find_or_add<Found>(key, [&] {
      for (const CublasLt::Algorithm& algorithm : library.find_algorithms(ProductKernels::shape_of(layout, plan))) {
        plan.algorithm = algorithm;
        if (!probe) probe.emplace(queue, kernels, layout, plan.rows);
        kernels.reserve(queue, layout, plan);
        if (library_agrees(*probe, plan)) return Found{algorithm};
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
