#include "parallel/shards.h"

#include <algorithm>
#include <numeric>

#include "device/paneled_weight.h"
#include "device/per_head.h"

namespace outrider::parallel {
namespace {

// Cuts fall between kernels' panels and quantization groups, as long as that leaves the ranks about even.
Range shard_features(int size, int rank, int ranks) {
  constexpr int kFewestUnits = 8;
  int unit = 128;
  while (unit > 1 && size / unit < kFewestUnits * ranks) unit /= 2;
  return shard_of(size, rank, ranks, unit);
}

Range scaled(Range range, int factor) { return {range.first * factor, range.count * factor}; }

std::vector<Range> shard_outputs(const Split& split, int outputs, int rank, int ranks) {
  if (split.kind == Split::Kind::kInputs) return {{0, outputs}};
  if (split.kind == Split::Kind::kExpert) {
    const Range own = shard_of(split.bands, rank, ranks);
    return {{0, split.band >= own.first && split.band < own.end() ? outputs : 0}};
  }
  if (split.head_dim > 0) return {shard_of(outputs, rank, ranks, split.head_dim)};
  if (!split.sections.empty()) return shard_sections(split.sections, split.bands, shard_of(split.bands, rank, ranks));
  if (!split.heads) return {shard_features(outputs, rank, ranks)};
  const HeadShape& heads = *split.heads;
  const auto [queries, keys] = shard_heads(heads, rank, ranks);
  const Range gates = scaled({queries.first / heads.head_dim, queries.count / heads.head_dim}, split.gates);
  const int first_key = heads.query_width() + heads.heads * split.gates + keys.first;
  std::vector<Range> ranges{queries,
                            {heads.query_width() + gates.first, gates.count},
                            {first_key, keys.count},
                            {first_key + heads.key_width(), keys.count}};
  // The matrix may end after the queries or the keys.
  std::erase_if(ranges, [&](Range range) { return range.first >= outputs; });
  return ranges;
}

Range shard_inputs(const Split& split, int inputs, int rank, int ranks) {
  if (split.kind != Split::Kind::kInputs) return {0, inputs};
  if (split.head_dim > 0) return shard_of(inputs, rank, ranks, split.head_dim);
  return split.heads ? shard_heads(*split.heads, rank, ranks).queries : shard_features(inputs, rank, ranks);
}

int rows_of(const WeightSpec::Part& part) { return static_cast<int>(part.matrix.shape[0]); }

void add_pieces(const WeightSpec& spec, Range columns, std::vector<Shard::Piece>& pieces) {
  int offset = 0;
  for (int part = 0; part < std::ssize(spec.parts); ++part) {
    const int first = std::max(columns.first - offset, 0);
    const int end = std::min(columns.end() - offset, rows_of(spec.parts[part]));
    if (first < end) pieces.push_back({part, {first, end - first}});
    if (!spec.gated) offset += rows_of(spec.parts[part]);
  }
}

Shard shard_blocks(const WeightSpec& spec, int rank, int ranks) {
  const Range heads = shard_of(spec.per_head.value().heads, rank, ranks);
  if (heads.count == 0) return {};
  const HeadBlock block(spec);
  return {.pieces = {{0, scaled(heads, block.outputs)}},
          .columns = {scaled(heads, block.output_stride())},
          .inputs = scaled(heads, block.input_stride())};
}

HostTensor cut_columns(HostTensor matrix, Range columns) {
  if (columns.count == matrix.shape[1]) return matrix;
  const std::size_t size = size_of(matrix.dtype);
  matrix.read = [read = matrix.read, stride = matrix.shape[1] * size, skipped = columns.first * size,
                 kept = columns.count * size](std::size_t offset, std::span<std::byte> target) {
    while (!target.empty()) {
      const std::size_t count = std::min(kept - offset % kept, target.size());
      read(offset / kept * stride + skipped + offset % kept, target.first(count));
      target = target.subspan(count);
      offset += count;
    }
  };
  matrix.shape[1] = columns.count;
  return matrix;
}

std::vector<float> cut_values(const std::vector<float>& values, Range range) {
  if (values.empty()) return {};
  return {values.begin() + range.first, values.begin() + range.end()};
}

}  // namespace

Range shard_of(int size, int rank, int ranks, int unit) {
  const std::int64_t units = (size + unit - 1) / unit;
  const auto boundary = [&](int index) {
    return std::min(size, static_cast<int>((units * index + ranks - 1) / ranks) * unit);
  };
  return {boundary(rank), boundary(rank + 1) - boundary(rank)};
}

std::vector<Range> shard_sections(std::span<const int> sections, int bands, Range own) {
  std::vector<Range> columns;
  for (int first = 0; const int width : sections) {
    columns.push_back({first + own.first * (width / bands), own.count * (width / bands)});
    first += width;
  }
  return columns;
}

HeadShard shard_heads(const HeadShape& heads, int rank, int ranks) {
  const int group = heads.heads / heads.kv_heads;
  if (ranks <= heads.kv_heads) {
    const Range keys = scaled(shard_of(heads.kv_heads, rank, ranks), heads.head_dim);
    return {scaled(keys, group), keys};
  }
  int key = 0;
  while (shard_of(ranks, key, heads.kv_heads).end() <= rank) ++key;
  const Range holders = shard_of(ranks, key, heads.kv_heads);
  const Range queries = shard_of(group, rank - holders.first, holders.count);
  if (queries.count == 0) return {};
  return {scaled({key * group + queries.first, queries.count}, heads.head_dim), scaled({key, 1}, heads.head_dim)};
}

HeadShard shard_heads(const CacheShape& shape, int rank, int ranks) {
  return shard_heads(HeadShape{shape.query_heads, shape.kv_heads, shape.head_dim}, rank, ranks);
}

CacheShape cut_cache(const CacheShape& shape, const HeadShard& shard) {
  CacheShape own = shape;
  own.kv_heads = shard.keys.count / shape.head_dim;
  own.query_heads = shard.queries.count / shape.head_dim;
  return own;
}

int Shard::outputs() const {
  return std::transform_reduce(columns.begin(), columns.end(), 0, std::plus(), [](Range range) { return range.count; });
}

std::vector<Shard> plan_shards(const WeightSpec& spec, int ranks) {
  std::vector<Shard> shards(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    Shard& shard = shards[rank];
    if (spec.per_head) {
      shard = shard_blocks(spec, rank, ranks);
      continue;
    }
    shard.inputs = shard_inputs(spec.split, inputs_of(spec), rank, ranks);
    shard.adds_bias = shard.inputs.first == 0;
    for (const Range columns : shard_outputs(spec.split, outputs_of(spec), rank, ranks)) {
      if (columns.count == 0 || shard.inputs.count == 0) continue;
      shard.columns.push_back(columns);
      add_pieces(spec, columns, shard.pieces);
    }
  }
  return shards;
}

WeightSpec cut_weight(const WeightSpec& spec, const Shard& shard) {
  WeightSpec own{.gated = spec.gated, .dtype = spec.dtype, .blocks = spec.blocks};
  for (const auto& [index, rows] : shard.pieces) {
    WeightSpec::Part& part = own.parts.emplace_back(spec.parts[index].rows(rows.first, rows.count));
    if (spec.per_head) {
      own.per_head = {rows.count / HeadBlock(spec).outputs, spec.per_head->carried};
      return own;
    }
    if (part.codes) part.codes = part.codes->columns(shard.inputs.first, shard.inputs.count);
    part.matrix = part.codes ? part.codes->dequantized(part.matrix.name) : cut_columns(part.matrix, shard.inputs);
    if (!shard.adds_bias) part.bias.reset();
  }
  for (const int input : spec.input_order) {
    if (input >= shard.inputs.first && input < shard.inputs.end())
      own.input_order.push_back(input - shard.inputs.first);
  }
  return own;
}

// A low-rank term is linear in its input too, so each rank's shard of it simply joins that rank's product.
UpdateSpec cut_update(const UpdateSpec& spec, const Shard& shard) {
  UpdateSpec own;
  for (const auto& [index, rows] : shard.pieces) {
    const UpdateSpec::Part& whole = spec.parts[index];
    UpdateSpec::Part part{.rank = whole.rank,
                          .up = cut_values(whole.up, scaled(rows, whole.rank)),
                          .output_scale = cut_values(whole.output_scale, rows)};
    for (int row = 0; row < whole.rank; ++row) {
      const auto first = whole.down.begin() + row * (std::ssize(whole.down) / whole.rank) + shard.inputs.first;
      part.down.insert(part.down.end(), first, first + shard.inputs.count);
    }
    if (shard.adds_bias) part.bias = cut_values(whole.bias, rows);
    own.parts.push_back(std::move(part));
  }
  return own;
}

}  // namespace outrider::parallel
