#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/conformance/trial.h"

// The forms that weights and caches are kept in, and the relative error that each brings to normal values.
namespace outrider::conformance {

// Room for several roundings to the type, as a device may narrow inputs and attention weights to a 16-bit type too.
// The 8-bit types have a scale for each vector.
double tolerance_of(DType dtype);

struct Storage {
  DType dtype = DType::kFloat32;
  std::optional<BlockFormat> blocks;

  std::string name() const;
  // Against the matrix that was given, and against the one that the device keeps.
  double tolerance() const;
  double arithmetic_tolerance() const;

  std::unique_ptr<Weight> load(Device& device, std::vector<WeightSpec::Part> parts, bool gated = false) const;
};

inline constexpr Storage kFloats{DType::kFloat32};
inline constexpr Storage kBFloats{DType::kBFloat16};
inline constexpr Storage kHalves{DType::kFloat16};
inline constexpr Storage kBytes{DType::kBFloat16, BlockFormat{8, 96, false}};
inline constexpr Storage kNibbles{DType::kBFloat16, BlockFormat{4, 64, true}};
inline constexpr Storage kFloat8s{DType::kBFloat16, BlockFormat{8, 64, false, BlockFormat::Grid::kFloat8}};
inline constexpr Storage kUsualStorages[] = {kFloats, kBFloats, kHalves, kBytes, kNibbles};
inline constexpr Storage kAllStorages[] = {kFloats,
                                           kBFloats,
                                           kHalves,
                                           kBytes,
                                           kNibbles,
                                           kFloat8s,
                                           {DType::kFloat32, BlockFormat{8, 16, true}},
                                           {DType::kFloat16, BlockFormat{8, 256, false}},
                                           {DType::kFloat16, BlockFormat{6, 16, false}},
                                           {DType::kBFloat16, BlockFormat{6, 64, true}},
                                           {DType::kBFloat16, BlockFormat{5, 64, true}},
                                           {DType::kBFloat16, BlockFormat{4, 32, false}},
                                           {DType::kFloat16, BlockFormat{4, 128, true}}};

// With only the bits of precision that E4M3 has, so that a device which multiplies in that type loses none.
Matrix coarsened(Matrix matrix);
// The matrix as the device keeps it, which for a quantized one is not the matrix that was given.
Matrix read_weight(Trial& trial, const Weight& weight);

}  // namespace outrider::conformance
