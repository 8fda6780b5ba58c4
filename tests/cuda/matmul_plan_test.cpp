// What the hot kernels keep on their way, on GPUs that the emulator cannot time. scripts/kernel_report.py reads the
// lines that this prints.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/packed_weight.h"

namespace outrider::cuda {
namespace {

struct Card {
  const char* name;
  int capability;
  GpuTraits gpu;
};

constexpr Card kCards[] = {{"A100", 80, {108, 163 << 10, 0, true, true, true}},
                           {"L40S", 89, {142, 99 << 10, 0, true, true, true, true}},
                           {"H100", 90, {132, 227 << 10, 0, true, true, true, true}},
                           {"RTX 5090", 120, {170, 99 << 10, 0, true, true, true, true}}};

constexpr std::pair<const char*, std::optional<BlockFormat>> kFormats[] = {
    {"bf16", {}},
    {"int8", {{8, 128}}},
    {"fp8", {{8, 128, false, BlockFormat::Grid::kFloat8}}},
    {"int4", {{4, 64, true}}},
    {"Q4_K", {{4, 32, true, BlockFormat::Grid::kNested}}},
    {"mxfp4", kMxfp4}};

// Llama-3.1-8B's.
constexpr std::pair<int, int> kMatrices[] = {{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}, {128256, 4096}};

// `kernels` matches the names of all that have this shape. Returns what a busy multiprocessor has in flight, if its
// registers allow.
int describe(const Card& card, const std::string& what, const std::string& kernels, const Launch& launch,
             int in_flight) {
  constexpr int kReservedBytes = 1 << 10;  // By the driver, for each block.
  EXPECT_LE(launch.shared_bytes, card.gpu.shared_bytes) << card.name << ", " << what;
  const int fitting = std::max((card.gpu.shared_bytes + kReservedBytes) / (launch.shared_bytes + kReservedBytes), 1);
  const auto blocks = static_cast<int>(launch.grid.x * launch.grid.y * launch.grid.z);
  const int resident = std::clamp(blocks / card.gpu.multiprocessors, 1, fitting);
  fmt::print("launch|{}|{}|{}|{}|{}|{}|{}|{}\n", card.capability, card.name, what, kernels, launch.threads,
             launch.shared_bytes, resident, in_flight);
  return resident * in_flight;
}

int describe_product(const Card& card, const std::string& what, const WeightLayout& layout, int rows, int experts) {
  const MatmulPlan plan = plan_mma_matmul(layout, rows, experts, card.gpu, 0);
  const Launch launch = mma_matmul({.layout = layout, .plan = plan, .output = {.count = rows * std::max(experts, 1)}});
  const std::string kernels = plan.panels > 1 ? "two_panel" : fmt::format("matmul_mma.*, {}>$", plan.rows / 8);
  const int units = (plan.panels > 1 ? 2 : 3) * plan.stage_units * plan.panels;
  return describe(card, what, kernels, launch, units * layout.unit_bytes() * plan.warps / kStrips);
}

TEST(MmaPlan, KeepsEnoughInFlightForOneRow) {
  for (const Card& card : kCards) {
    for (const auto& [format, blocks] : kFormats) {
      for (const auto& [outputs, inputs] : kMatrices) {
        const HostTensor matrix{"matrix", DType::kBFloat16, {outputs, inputs}};
        const WeightLayout layout =
            lay_out_weight({.parts = {{matrix}}, .dtype = DType::kBFloat16, .blocks = blocks}, card.gpu)->layout;
        EXPECT_GE(describe_product(card, fmt::format("{}, 1 row", format), layout, 1, 0), 32 << 10) << card.name;
        describe_product(card, fmt::format("{}, 32 rows", format), layout, 32, 0);
        describe_product(card, fmt::format("{}, 8 experts of 512 rows", format), layout, 512, 8);
      }
    }
  }
}

TEST(MmaPlan, LeavesAttentionItsResidentBlocks) {
  AttentionArgs args{};
  args.cache.operand = Element::kBFloat16;
  args.cache.depth = 128;
  for (const Card& card : kCards) {
    const Launch launch = attend_by_mma(args, kMmaAttentionBlocks * card.gpu.multiprocessors, card.gpu);
    describe(card, "attention, heads of 128", "flash_kernel<__nv_bfloat16, 128", launch, 0);
    EXPECT_LE(kMmaAttentionBlocks * launch.shared_bytes, card.gpu.shared_bytes) << card.name;
  }
}

}  // namespace
}  // namespace outrider::cuda
