#include "device/cuda/weight_packer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "device/cpu/packed_cache.h"
#include "device/cuda/quantized_weight.h"
#include "device/sections.h"

namespace outrider::cuda {
namespace {

constexpr std::size_t kSlabBytes = 64 << 20;

// Where float16 stands in for bfloat16, a weight that overflows must not silently become infinite.
void check_range(const HostTensor& matrix, std::span<const std::byte> halves) {
  constexpr std::uint16_t kInfinite = 0x7c00;
  const std::span values(reinterpret_cast<const std::uint16_t*>(halves.data()), halves.size() / 2);
  if (std::ranges::any_of(values, [](std::uint16_t bits) { return (bits & 0x7fff) == kInfinite; })) {
    fail("tensor {} has values too large for float16, which this GPU uses in place of bfloat16; use --dtype float32",
         matrix.name);
  }
}

void pack_floats(const WeightSpec& spec, const PackedWeight& weight, int panel, cpu::Context::PerThread& scratch,
                 std::byte* target) {
  const WeightLayout& layout = weight.layout;
  const DType dtype = dtype_of(layout.operand);
  const std::size_t size = size_of(layout.operand);
  const std::size_t inputs = weight.inputs;
  for (const PackedWeight::Piece& piece : weight.pieces(panel)) {
    const HostTensor& matrix = spec.parts[piece.part].matrix;
    const std::size_t count = piece.rows * inputs;
    const std::size_t stored_size = outrider::size_of(matrix.dtype);
    auto* rows = scratch.gathered.reserve<std::byte>(count * stored_size);
    matrix.read(piece.first_row * inputs * stored_size, {rows, count * stored_size});
    if (matrix.dtype != dtype) {
      auto* converted = scratch.bytes.reserve<std::byte>(count * size);
      convert(std::exchange(rows, converted), matrix.dtype, converted, dtype, count);
      if (dtype != spec.dtype) check_range(matrix, {rows, count * size});
    }
    for (int row = 0; row < piece.rows; ++row) {
      for (int input = 0; input < weight.inputs; input += kUnitDepth) {
        std::memcpy(target + layout.float_offset(piece.lane + row, input), rows + (row * inputs + input) * size,
                    std::min(kUnitDepth, weight.inputs - input) * size);
      }
    }
  }
}

template <typename Word>
Word& word_at(std::byte* panel, int offset) {
  return *reinterpret_cast<Word*>(panel + offset);
}

void pack_output(const WeightLayout& layout, const QuantizedOutput& output, int lane, std::byte* panel) {
  const int strip = lane / kTile;
  for (int input = 0; input < layout.inputs; input += kTile) {
    const auto put = [&](BitField field, int first_bit, int bits) {
      auto* words = &word_at<std::uint16_t>(panel, layout.word_offset(lane, input, field.plane));
      for (int i = 0; i < kTile; ++i) {
        words[i] |= (output.codes[input + i] >> first_bit & ((1 << bits) - 1)) << field.shift;
      }
    };
    const int step = input / kTile % kSteps;
    put(low_field(strip, step), 0, kLowBits);
    if (layout.bits > kLowBits) put(high_field(layout.bits, strip, step), kLowBits, layout.bits - kLowBits);
    if (input % layout.span != 0) continue;
    std::memcpy(panel + layout.grid_offset(lane, input), &output.grids[input / output.group], layout.grid_size);
  }
}

void pack_codes(const QuantizedWeight& source, const PackedWeight& weight, int panel, std::byte* target) {
  QuantizedOutput output;
  for (const PackedWeight::Piece& piece : weight.pieces(panel)) {
    for (int row = 0; row < piece.rows; ++row) {
      source.read(piece.part, piece.first_row + row, output);
      pack_output(weight.layout, output, piece.lane + row, target);
    }
  }
}

// The kernel makes each weight a float16, from a float16 scale and an offset at the middle code.
Grid round_grid(const GroupGrid& exact, BlockFormat format) {
  const float scale = exact.scale * static_cast<float>(exact.scale_factor);
  if (format.grid == BlockFormat::Grid::kFloat8) return {to_float16(scale * 256)};
  const auto steps = static_cast<float>((1 << (format.bits - 1)) - exact.zero);
  return {to_float16(scale), to_float16(steps * scale + exact.offset * static_cast<float>(exact.offset_factor))};
}

void pack_given_codes(std::span<const CodedMatrix> parts, const PackedWeight& weight, int panel, std::byte* target) {
  QuantizedOutput output{.group = parts.front().format.group};
  for (const PackedWeight::Piece& piece : weight.pieces(panel)) {
    const CodedMatrix& matrix = parts[piece.part];
    const CodedMatrix::Band band = matrix.band(piece.first_row, piece.rows);
    for (int row = 0; row < piece.rows; ++row) {
      const auto codes = band.codes.begin() + std::ptrdiff_t{row} * matrix.depth;
      output.codes.assign(codes, codes + matrix.depth);
      output.grids.clear();
      for (int group = 0; group < matrix.groups(); ++group)
        output.grids.push_back(round_grid(band.grids[row * matrix.groups() + group], matrix.format));
      pack_output(weight.layout, output, piece.lane + row, target);
    }
  }
}

}  // namespace

struct WeightPacker::Host {
  explicit Host(const DeviceOptions& options)
      : context(cpu::supported_kernel_sets().front(), options.threads, {}),
        cache(options.packed_cache_folder, options.packed_cache_bytes) {}

  cpu::Context context;
  cpu::PackedCache cache;
};

WeightPacker::WeightPacker(DeviceOptions options) : options_(std::move(options)) {}
WeightPacker::~WeightPacker() = default;

std::unique_ptr<PackedWeight> WeightPacker::load(Queue& queue, const WeightSpec& spec) {
  std::unique_ptr<PackedWeight> weight = lay_out_weight(spec, queue.traits());
  for (int part = 0; part < std::ssize(spec.parts); ++part) {
    if (const auto& bias = spec.parts[part].bias) weight->scatter(part, bias->to_floats(), 0, weight->bias);
  }
  {
    const auto turn = queue.take_turn();
    weight->data = queue.allocate(weight->bytes);
    weight->device_bias = queue.allocate_copy(weight->bias);
    weight->device_input_order = queue.allocate_copy(weight->input_order);
  }

  if (!host_) host_ = std::make_unique<Host>(options_);
  cpu::Context& context = host_->context;
  std::optional<QuantizedWeight> quantized;
  const std::vector<CodedMatrix> codes = codes_of(spec);
  if (spec.blocks && codes.empty()) quantized.emplace(context, host_->cache, spec);
  const int panels = weight->layout.panels;
  const std::size_t panel_bytes = weight->layout.panel_bytes();
  const int slab_panels = std::max(static_cast<int>(kSlabBytes / panel_bytes), context.pool.threads());
  for (int first = 0; first < panels; first += slab_panels) {
    const int count = std::min(slab_panels, panels - first);
    auto* slab = context.shared.reserve<std::byte>(count * panel_bytes);
    context.pool.run(count, [&](int index, int thread) {
      std::byte* target = slab + index * panel_bytes;
      std::memset(target, 0, panel_bytes);
      if (!codes.empty()) return pack_given_codes(codes, *weight, first + index, target);
      quantized ? pack_codes(*quantized, *weight, first + index, target)
                : pack_floats(spec, *weight, first + index, context.per_thread[thread], target);
    });
    const auto turn = queue.take_turn();
    queue.write(slab, {weight->data.get() + first * panel_bytes, count * panel_bytes});
  }
  return weight;
}

}  // namespace outrider::cuda
