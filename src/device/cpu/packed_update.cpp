#include "device/cpu/packed_update.h"

#include <algorithm>

namespace outrider::cpu {
namespace {

// A multiple of every format's group, and of the blocks that `interleave` moves.
constexpr int kRankAlignment = 8;

class UpdatePacker {
 public:
  UpdatePacker(const Context& context, const PackedWeight& weight, const UpdateSpec& spec)
      : format_(context.format(weight.dtype)), weight_(weight), spec_(spec), width_(weight.panel_width / 2) {
    for (const UpdateSpec::Part& part : spec.parts)
      first_ranks_.push_back(first_ranks_.back() + round_up(part.rank, kRankAlignment));
  }

  void pack_down(WeightArena& arena, PackedUpdate& update) const {
    const std::size_t depth = weight_.depth;
    update.down_strips = divide_up(first_ranks_.back(), width_);
    update.down_strip_bytes = depth * width_ * format_.stored_size;
    std::vector<float> rows(depth * width_ * update.down_strips);
    for (std::size_t index = 0; index < spec_.parts.size(); ++index) {
      const UpdateSpec::Part& part = spec_.parts[index];
      for (std::size_t rank = 0; rank < static_cast<std::size_t>(part.rank); ++rank) {
        std::copy_n(&part.down[rank * weight_.inputs], weight_.inputs, &rows[(first_ranks_[index] + rank) * depth]);
      }
    }
    update.down = arena.allocate(update.down_strip_bytes * update.down_strips);
    update.bytes += static_cast<std::int64_t>(update.down_strip_bytes * update.down_strips);
    for (int strip = 0; strip < update.down_strips; ++strip) {
      store(&rows[strip * depth * width_], weight_.depth, update.down.get() + strip * update.down_strip_bytes);
    }
  }

  void pack_up(WeightArena& arena, PackedUpdate& update) const {
    std::size_t bytes = 0;
    for (int index = 0; index < 2 * weight_.panels; ++index) {
      int first = first_ranks_.back();
      int end = 0;
      for_each_lane(index, [&](int part, int /*row*/, int /*lane*/) {
        first = std::min(first, first_ranks_[part]);
        end = std::max(end, first_ranks_[part + 1]);
      });
      update.up_strips.push_back({bytes, first, std::max(end - first, 0)});
      bytes += static_cast<std::size_t>(update.up_strips.back().ranks) * width_ * format_.stored_size;
    }
    update.up = arena.allocate(bytes);
    update.bytes += static_cast<std::int64_t>(bytes);
    for (int index = 0; index < 2 * weight_.panels; ++index) {
      const PackedUpdate::Strip& strip = update.up_strips[index];
      std::vector<float> rows(static_cast<std::size_t>(strip.ranks) * width_);
      for_each_lane(index, [&](int part, int row, int lane) {
        const std::size_t rank = spec_.parts[part].rank;
        std::copy_n(&spec_.parts[part].up[row * rank], rank,
                    &rows[lane * strip.ranks + first_ranks_[part] - strip.first_rank]);
      });
      store(rows.data(), strip.ranks, update.up.get() + strip.offset);
    }
  }

 private:
  // Calls visit(part, row, lane) for the lanes of a strip whose part has a low-rank term.
  template <typename Visit>
  void for_each_lane(int strip, const Visit& visit) const {
    for (const PackedWeight::Piece& piece : weight_.pieces(strip / 2)) {
      for (int i = 0; i < piece.rows && spec_.parts[piece.part].rank > 0; ++i) {
        if ((piece.lane + i) / width_ == strip % 2) visit(piece.part, piece.first_row + i, (piece.lane + i) % width_);
      }
    }
  }

  void store(const float* rows, int depth, std::byte* strip) const {
    std::vector<std::byte> narrowed(static_cast<std::size_t>(depth) * width_ * format_.stored_size);
    format_.to_stored(rows, depth * width_, narrowed.data());
    interleave(format_, narrowed.data(), width_, depth, strip);
  }

  const FormatKernels& format_;
  const PackedWeight& weight_;
  const UpdateSpec& spec_;
  int width_;
  std::vector<int> first_ranks_{0};  // Of each part, and then their end.
};

}  // namespace

std::unique_ptr<PackedUpdate> pack_update(const Context& context, WeightArena& arena, const PackedWeight& weight,
                                          const UpdateSpec& spec) {
  auto update = std::make_unique<PackedUpdate>();
  const UpdatePacker packer(context, weight, spec);
  packer.pack_down(arena, *update);
  packer.pack_up(arena, *update);
  for (int index = 0; index < std::ssize(spec.parts); ++index) {
    const UpdateSpec::Part& part = spec.parts[index];
    if (!part.output_scale.empty()) weight.scatter(index, part.output_scale, 1, update->scale);
    if (part.bias.empty()) continue;
    if (update->bias.empty()) update->bias = weight.bias;
    weight.scatter(index, part.bias, 0, update->bias);
  }
  return update;
}

}  // namespace outrider::cpu
