#include "device/cuda/packed_update.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace outrider::cuda {
namespace {

// Sections that go to the GPU as one allocation.
class Sections {
 public:
  // Both return the new section's offset.
  template <typename T>
  std::size_t add(const std::vector<T>& values) {
    const std::span<const std::byte> source = std::as_bytes(std::span(values));
    const std::size_t offset = extend(source.size());
    std::ranges::copy(source, bytes_.data() + offset);
    return offset;
  }
  std::size_t add_narrowed(const std::vector<float>& values, Element operand) {
    const std::size_t offset = extend(values.size() * size_of(operand));
    convert(reinterpret_cast<const std::byte*>(values.data()), DType::kFloat32, bytes_.data() + offset,
            dtype_of(operand), values.size());
    return offset;
  }

  template <typename T>
  void set(std::size_t offset, const T& value) {
    std::ranges::copy(std::as_bytes(std::span(&value, 1)), bytes_.data() + offset);
  }

  const std::vector<std::byte>& bytes() const { return bytes_; }

 private:
  std::size_t extend(std::size_t bytes) {
    constexpr std::size_t kAlignment = 128;
    const std::size_t offset = round_up(bytes_.size(), kAlignment);
    bytes_.resize(offset + bytes);
    return offset;
  }

  std::vector<std::byte> bytes_;
};

// The power of two that brings `value` just under 1.
float factor_under_one(float value) {
  constexpr int kMostExponent = 30;
  return std::isnormal(value) ? std::ldexp(1.0F, std::clamp(-1 - std::ilogb(value), -kMostExponent, kMostExponent)) : 1;
}

// Adapters' values are often so small that float16 would lose bits of them. Returns the factor that it applied.
float magnify(std::vector<float>& values) {
  constexpr float kWanted = 1024;
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  const float factor = kWanted * factor_under_one(largest);
  for (float& value : values) value *= factor;
  return factor;
}

class UpdatePacker {
 public:
  UpdatePacker(const PackedWeight& weight, const UpdateSpec& spec) : weight_(weight), spec_(spec) {
    for (const UpdateSpec::Part& part : spec.parts) first_ranks_.push_back(ranks() + round_up(part.rank, kTile));
    pack_down();
    for (int panel = 0; panel < weight.layout.panels; ++panel) {
      const std::vector<PackedWeight::Piece> pieces = weight.pieces(panel);
      for (int strip = 0; strip < kStrips; ++strip) pack_up(pieces, strip * kTile);
    }
    pack_vectors();
  }

  std::unique_ptr<PackedUpdate> finish(Queue& queue) {
    auto update = std::make_unique<PackedUpdate>();
    UpdateView& view = update->view;
    if (weight_.layout.operand == Element::kFloat16) fit_float16(view);
    Sections sections;
    const std::size_t down = sections.add_narrowed(down_, weight_.layout.operand);
    const std::size_t up = sections.add_narrowed(up_, weight_.layout.operand);
    const std::size_t strips = sections.add(strips_);
    const std::size_t scale = sections.add(scale_);
    const std::size_t bias = sections.add(bias_);
    const std::size_t own_view = sections.add(std::vector<UpdateView>(1));
    const auto turn = queue.take_turn();
    update->data = queue.allocate(sections.bytes().size());
    update->bytes = std::ssize(sections.bytes());
    const std::byte* data = update->data.get();
    view.down = data + down;
    view.up = data + up;
    view.strips = reinterpret_cast<const UpStrip*>(data + strips);
    if (!scale_.empty()) view.scale = reinterpret_cast<const float*>(data + scale);
    if (!bias_.empty()) view.bias = reinterpret_cast<const float*>(data + bias);
    view.ranks = ranks();
    sections.set(own_view, view);
    update->device_view = reinterpret_cast<const UpdateView*>(data + own_view);
    queue.write(sections.bytes().data(), {update->data.get(), sections.bytes().size()});
    return update;
  }

 private:
  int ranks() const { return first_ranks_.back(); }

  // In the order of the weight's inputs, so that both multiply the same operands.
  void pack_down() {
    const std::size_t depth = weight_.layout.depth();
    down_.resize(ranks() * depth);
    for (std::size_t index = 0; index < spec_.parts.size(); ++index) {
      for (std::size_t rank = 0; rank < static_cast<std::size_t>(spec_.parts[index].rank); ++rank) {
        const float* source = &spec_.parts[index].down[rank * weight_.inputs];
        float* target = &down_[(first_ranks_[index] + rank) * depth];
        for (int i = 0; i < weight_.layout.inputs; ++i) {
          if (const int input = weight_.input_order.empty() ? i : weight_.input_order[i]; input >= 0)
            target[i] = source[input];
        }
      }
    }
  }

  void pack_up(std::span<const PackedWeight::Piece> pieces, int first_lane) {
    // Calls visit(part, row, line) for the strip's lanes whose part has a low-rank term.
    const auto for_each_line = [&](const auto& visit) {
      for (const PackedWeight::Piece& piece : pieces) {
        const int end = spec_.parts[piece.part].rank > 0 ? std::min(piece.lane + piece.rows, first_lane + kTile) : 0;
        for (int lane = std::max(piece.lane, first_lane); lane < end; ++lane) {
          visit(piece.part, piece.first_row + lane - piece.lane, lane - first_lane);
        }
      }
    };
    int first = ranks();
    int end = 0;
    for_each_line([&](int part, int /*row*/, int /*line*/) {
      first = std::min(first, first_ranks_[part]);
      end = std::max(end, first_ranks_[part + 1]);
    });
    const UpStrip strip{static_cast<int>(up_.size()), first, std::max(end - first, 0)};
    strips_.push_back(strip);
    up_.resize(strip.offset + kTile * strip.ranks);
    for_each_line([&](int part, int row, int line) {
      const std::size_t rank = spec_.parts[part].rank;
      std::copy_n(&spec_.parts[part].up[row * rank], rank,
                  &up_[strip.offset + line * strip.ranks + first_ranks_[part] - first]);
    });
  }

  void pack_vectors() {
    for (int index = 0; index < std::ssize(spec_.parts); ++index) {
      const UpdateSpec::Part& part = spec_.parts[index];
      if (!part.output_scale.empty()) weight_.scatter(index, part.output_scale, 1, scale_);
      if (part.bias.empty()) continue;
      if (bias_.empty()) bias_ = weight_.bias;
      weight_.scatter(index, part.bias, 0, bias_);
    }
  }

  // A shrunk value is at most the largest input times a rank's sum of magnitudes. Divided by that, it cannot overflow.
  void fit_float16(UpdateView& view) {
    const double magnified = double{magnify(down_)} * magnify(up_);
    const int depth = weight_.layout.depth();
    float gain = 0;
    for (auto rank = down_.begin(); rank != down_.end(); rank += depth) {
      gain = std::max(gain,
                      std::accumulate(rank, rank + depth, 0.0F, [](float sum, float x) { return sum + std::abs(x); }));
    }
    view.shrunk_factor = factor_under_one(gain);
    view.expanded_factor = static_cast<float>(1 / (magnified * view.shrunk_factor));
  }

  const PackedWeight& weight_;
  const UpdateSpec& spec_;
  std::vector<int> first_ranks_{0};  // Of each part, and then their end.
  std::vector<float> down_;
  std::vector<float> up_;
  std::vector<UpStrip> strips_;
  std::vector<float> scale_;
  std::vector<float> bias_;
};

}  // namespace

std::unique_ptr<PackedUpdate> pack_update(Queue& queue, const PackedWeight& weight, const UpdateSpec& spec) {
  return UpdatePacker(weight, spec).finish(queue);
}

}  // namespace outrider::cuda
