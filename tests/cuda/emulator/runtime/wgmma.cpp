// wgmma on E4M3 values. A warp's sums depend on no other warp's registers, so each does its part when it comes.
#include <cuda_fp8.h>

#include <algorithm>
#include <array>

#include "runtime/block.h"
#include "runtime/lane_layouts.h"
#include "runtime/matrix_descriptor.h"
#include "runtime/tensor_sums.h"

namespace emulator {
namespace {

constexpr int kRows = 16;  // Of a warp.
constexpr int kDepth = 32;
constexpr int kMostColumns = 256;
constexpr unsigned kGroupThreads = 4 * warpSize;
// Of dynamic shared memory. It is aligned as the kernels declare it, and no better.
constexpr unsigned kFirstAddress = 1024 + 128;

struct GroupCall : WarpCall {
  int tiles;
  float (*sums)[4];
  const unsigned (*a)[4];
  std::array<std::uint64_t, 2> b;
  bool has_published;
};

float widen(std::uint8_t code) { return float{std::bit_cast<__nv_fp8_e4m3>(code)}; }

void check_calls(const WarpCall::Lanes& lanes) {
  Block& block = *Block::running();
  const auto& first = static_cast<const GroupCall&>(*lanes[0]);
  for (const WarpCall* lane : lanes) {
    const auto& call = static_cast<const GroupCall&>(*lane);
    if (call.site != first.site || call.b != first.b)
      block.fault(cudaErrorIllegalInstruction, "the lanes of wgmma differ in their instruction or matrix", call.site);
    if (!call.has_published)
      block.fault(cudaErrorLaunchFailure, "wgmma follows a copy that no proxy fence has published", call.site);
  }
}

void gather_a(const WarpCall::Lanes& lanes, int step, float* a) {
  for (int lane = 0; lane < warpSize; ++lane) {
    const auto* codes = reinterpret_cast<const std::uint8_t*>(static_cast<const GroupCall&>(*lanes[lane]).a[step]);
    for (int value = 0; value < 16; ++value) {
      const Place place = place_in_a(lane, value, 4);
      a[place.row * kDepth + place.column] = widen(codes[value]);
    }
  }
}

void gather_b(MatrixDescriptor matrix, int columns, float* b, Site site) {
  Block& block = *Block::running();
  if (!matrix.is_known())
    block.fault(cudaErrorIllegalInstruction, "wgmma takes only aligned matrices in the 64-byte swizzle here", site);
  const std::span<std::byte> shared = block.shared_memory();
  for (int column = 0; column < columns; ++column) {
    for (int depth = 0; depth < kDepth; ++depth) {
      const unsigned offset = matrix.address_of(column, depth) - kFirstAddress;
      if (offset >= shared.size()) block.fault(cudaErrorIllegalAddress, "wgmma reads outside shared memory", site);
      b[depth * columns + column] = widen(static_cast<std::uint8_t>(shared[offset]));
    }
  }
}

void perform(const WarpCall::Lanes& lanes, unsigned /*mask*/) {
  check_calls(lanes);
  const auto& first = static_cast<const GroupCall&>(*lanes[0]);
  const int columns = 8 * first.tiles;
  const Profile profile = Block::running()->settings().profile;
  alignas(32) float a[kRows * kDepth];
  alignas(32) float b[kDepth * kMostColumns];
  alignas(32) float sums[kRows * kMostColumns];
  std::fill_n(sums, kRows * columns, 0);
  for (int step = 0; step < 2; ++step) {
    gather_a(lanes, step, a);
    gather_b({first.b[step]}, columns, b, first.site);
    if (profile == Profile::kFaulty || profile == Profile::kFaultyWgmma) std::fill_n(b, columns, 0);
    add_float8_products(kRows, columns, a, b, sums);
  }
  for (int lane = 0; lane < warpSize; ++lane) {
    for (int value = 0; value < 4 * first.tiles; ++value) {
      const Place place = place_in_sums(lane, value);
      static_cast<const GroupCall&>(*lanes[lane]).sums[value / 4][value % 4] = sums[place.row * columns + place.column];
    }
  }
}

}  // namespace

bool has_wgmma() { return Block::running()->settings().capability == 90; }

unsigned shared_address(const void* pointer) {
  return kFirstAddress + (static_cast<const std::byte*>(pointer) - Block::running()->shared_memory().data());
}

void publish_to_wgmma() { Block::running()->thread().has_published = true; }

void multiply_in_warpgroup(int tiles, float (*sums)[4], const unsigned (*a)[4], std::uint64_t b0, std::uint64_t b1,
                           Site site) {
  Block& block = *Block::running();
  if (!has_wgmma()) block.fault(cudaErrorIllegalInstruction, "wgmma needs compute capability 90 exactly", site);
  if (blockDim.x * blockDim.y * blockDim.z % kGroupThreads != 0)
    block.fault(cudaErrorIllegalInstruction, "wgmma needs whole warpgroups", site);
  GroupCall call{{perform, ~0U, site}, tiles, sums, a, {b0, b1}, block.thread().has_published};
  block.join(call);
}

}  // namespace emulator
