#include "device/conformance/storage.h"

#include <bit>
#include <utility>

namespace outrider::conformance {
namespace {

// Each side of a quantized product may be rounded to 8 bits.
constexpr double kByteTolerance = 0.011;
// A grid spans about 6 deviations, and rounding to it errs by a step over the root of 12: so 1.8 over the steps.
constexpr double kGridTolerance = 2;
// Both sides may be rounded to E4M3, which errs by 0.027.
constexpr double kFloat8Tolerance = 0.04;

bool is_float8(const Storage& storage) { return storage.blocks && storage.blocks->grid == BlockFormat::Grid::kFloat8; }

}  // namespace

double tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::kBFloat16:
      return 5e-3;
    case DType::kFloat16:
      return 1e-3;
    case DType::kInt8:
      return 0.02;
    case DType::kFloat8E4M3:
      return 0.06;
    case DType::kFloat8E5M2:
      return 0.12;
    default:
      return 2e-6;
  }
}

std::string Storage::name() const {
  if (!blocks) return std::string(name_of(dtype));
  return fmt::format("{} bits in groups of {}{} ({})", blocks->bits, blocks->group,
                     blocks->has_offsets ? " with offsets" : "", name_of(dtype));
}

double Storage::tolerance() const {
  if (is_float8(*this)) return tolerance_of(DType::kFloat8E4M3);
  return arithmetic_tolerance() + (blocks ? kGridTolerance / (1 << blocks->bits) : 0);
}

double Storage::arithmetic_tolerance() const {
  return is_float8(*this) ? kFloat8Tolerance : blocks ? kByteTolerance : tolerance_of(dtype);
}

std::unique_ptr<Weight> Storage::load(Device& device, std::vector<WeightSpec::Part> parts, bool gated) const {
  return device.load_weight({std::move(parts), gated, dtype, blocks});
}

Matrix coarsened(Matrix matrix) {
  for (float& value : matrix.values) value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0xfff00000);
  return matrix;
}

Matrix read_weight(Trial& trial, const Weight& weight) {
  const Placed output = trial.blank(weight.outputs, weight.inputs);
  trial.device().run(EmbedOp{.table = &weight, .tokens = {known(counting(0, weight.outputs))}, .output = output.rows});
  return trial.read(output);
}

}  // namespace outrider::conformance
