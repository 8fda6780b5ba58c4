// wgmma, used as the comments of the device's warpgroup.h describe it.
#include <cuda_fp8.h>
#include <cuda_pipeline.h>

#include <cstring>
#include <numeric>
#include <random>

#include "device/cuda/kernels/swizzled_tile.h"
#include "device/cuda/warpgroup.h"
#include "fixture.h"

namespace {

using namespace outrider::cuda;

constexpr int kGroupThreads = 128;

std::byte* aligned_tile() { return shared<std::byte>() + -shared_address(shared<char>()) % SwizzledTile::kAlignment; }

void multiply_zeros_by(const std::byte* tile) {
  float sums[1][4];
  const unsigned address = shared_address(tile);
  wgmma_float8(sums, {}, SwizzledTile::descriptor(address, 0), SwizzledTile::descriptor(address, 1));
}

TEST_F(Emulator, WgmmaMultipliesRegistersByASwizzledTile) {
  restart_with("OUTRIDER_EMULATED_CAPABILITY", "90");
  constexpr int kRows = 64, kColumns = 32, kDepth = 64;
  std::vector<float> values(std::size_t{kRows + kColumns} * kDepth);
  std::mt19937 random(1);
  for (float& value : values) value = static_cast<float>(random() % 31) - 15;
  const __nv_fp8_e4m3* codes = upload(std::vector<__nv_fp8_e4m3>(values.begin(), values.end()));
  auto* product = allocate<float>(std::size_t{kRows} * kColumns);
  launch({1, kGroupThreads, 4096}, [=] {
    const int thread = static_cast<int>(threadIdx.x), g = thread / 32 * 16 + thread % 32 / 4, t = thread % 4;
    __pipeline_memcpy_async(aligned_tile() + SwizzledTile::offset(thread / 4, t), codes + kRows * kDepth + thread * 16,
                            16);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    publish_to_wgmma();
    __syncthreads();
    unsigned a[2][4];
    for (int i = 0; i < 8; ++i) std::memcpy(&a[i / 4][i % 4], codes + (g + i % 2 * 8) * kDepth + i / 2 * 16 + 4 * t, 4);
    float sums[kColumns / 8][4];
    const unsigned address = shared_address(aligned_tile());
    wgmma_float8(sums, a, SwizzledTile::descriptor(address, 0), SwizzledTile::descriptor(address, 1));
    for (int i = 0; i < kColumns / 2; ++i)
      product[(g + i / 2 % 2 * 8) * kColumns + i / 4 * 8 + 2 * t + i % 2] = sums[i / 4][i % 4];
  });
  const std::vector<float> sums = download(product, std::size_t{kRows} * kColumns);
  for (int i = 0; i < kRows * kColumns; ++i) {
    const float* row = &values[i / kColumns * kDepth];
    ASSERT_EQ(sums[i], std::inner_product(row, row + kDepth, &values[(kRows + i % kColumns) * kDepth], 0.F)) << i;
  }
}

TEST_F(Emulator, WgmmaNeedsItsCapabilityAWarpgroupAndAnAlignedTile) {
  const auto multiply = [](int*) { multiply_zeros_by(aligned_tile()); };
  restart_with("OUTRIDER_EMULATED_CAPABILITY", "100");
  EXPECT_TRUE(faults(cudaErrorIllegalInstruction, "capability 90", multiply, kGroupThreads));
  restart_with("OUTRIDER_EMULATED_CAPABILITY", "90");
  EXPECT_TRUE(faults(cudaSuccess, "", multiply, kGroupThreads));
  EXPECT_TRUE(faults(cudaErrorIllegalInstruction, "whole warpgroups", multiply, kGroupThreads / 2));
  const auto misaligned = [](int*) { multiply_zeros_by(shared<std::byte>()); };
  EXPECT_TRUE(faults(cudaErrorIllegalInstruction, "aligned", misaligned, kGroupThreads));
  const auto outside = [](int*) { multiply_zeros_by(aligned_tile() + 1536); };
  EXPECT_TRUE(faults(cudaErrorIllegalAddress, "outside", outside, kGroupThreads));
}

TEST_F(Emulator, WgmmaNeedsCopiesToBePublished) {
  restart_with("OUTRIDER_EMULATED_CAPABILITY", "90");
  const auto unpublished = [](int* global) {
    __pipeline_memcpy_async(aligned_tile() + threadIdx.x * 4, global, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    multiply_zeros_by(aligned_tile());
  };
  EXPECT_TRUE(faults(cudaErrorLaunchFailure, "proxy fence", unpublished, kGroupThreads));
}

}  // namespace
