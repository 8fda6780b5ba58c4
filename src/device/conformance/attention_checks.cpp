#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "device/conformance/attention_layer.h"
#include "device/conformance/checks.h"
#include "device/conformance/storage.h"

namespace outrider::conformance {
namespace {

constexpr AttentionCase kFloatCase{DType::kFloat32, {2, 1, 20}};
constexpr AttentionCase kBFloatCase{DType::kBFloat16, {1, 1, 80}};
constexpr AttentionCase kHalfCase{DType::kFloat16, {6, 2, 8}, 37};
constexpr AttentionCase kWindowCase{DType::kBFloat16, {2, 2, 16}, 5};
constexpr AttentionCase kByteCase{DType::kInt8, {1, 1, 32}};
constexpr AttentionCase kFloat8Case{DType::kFloat8E4M3, {2, 1, 12}};
constexpr AttentionCase kWideFloat8Case{DType::kFloat8E5M2, {1, 1, 16}, 90};

// Against the reference, with rows scaled alike since later ones are far smaller. Then the same in parts.
void check_chain(Trial& trial, const AttentionCase& shape, std::initializer_list<int> parts,
                 const Matrix& projections) {
  const int length = projections.count;
  AttentionLayer whole(trial, trial.device(), shape, 16, projections);
  const Matrix together = whole.run(whole.chain(0, length));

  Matrix actual(0, together.width);
  Matrix expected(0, together.width);
  for (const int position : {0, 1, 15, 16, 100, 255, 256, 257, length - 2, length - 1}) {
    if (position >= length) continue;
    const Matrix row = shape.attend(projections.slice(0, position + 1));
    const auto inverse = static_cast<float>(1 / root_mean_square(row));
    expected.append(row.scaled(inverse));
    actual.append(together.slice(position, 1).scaled(inverse));
  }
  trial.expect_close("the result", actual, expected, tolerance_of(shape.dtype));

  AttentionLayer in_parts(trial, trial.peer(), shape, 5, projections);
  Matrix joined(0, together.width);
  for (const int count : parts) joined.append(in_parts.run(in_parts.chain(joined.count, count)));
  trial.expect_same("the chain in parts, in blocks of 5", joined, together);
}

void check_chain(Trial& trial, const AttentionCase& shape, std::initializer_list<int> parts) {
  trial.about(shape.name());
  check_chain(trial, shape, parts, trial.random(std::accumulate(parts.begin(), parts.end(), 0), shape.width()));
}

void cache_types(Trial& trial) {
  for (const AttentionCase& shape :
       {kFloatCase, kBFloatCase, kHalfCase, kWindowCase, kByteCase, kFloat8Case, kWideFloat8Case}) {
    if (trial.is_short()) {
      check_chain(trial, shape, {17, 1});
    } else {
      check_chain(trial, shape, {1, 2, 97, 151, 4, 3, 1, 16});
    }
  }
}

void head_shapes(Trial& trial) {
  for (const AttentionCase& shape : {AttentionCase{DType::kBFloat16, {4, 1, 128}},
                                     {DType::kFloat16, {7, 1, 64}},
                                     {DType::kBFloat16, {20, 1, 16}},
                                     {DType::kFloat16, {2, 1, 256}},
                                     {DType::kFloat32, {3, 3, 96}},
                                     {DType::kInt8, {4, 2, 128}}}) {
    check_chain(trial, shape, {33, 1, 4});
    if (trial.is_short()) break;
  }
}

// A GPU has kernels for each size of head and each type of operand, and in them a path for many queries and one for
// few.
void large_heads(Trial& trial) {
  for (const AttentionCase& shape : {AttentionCase{DType::kFloat16, {1, 1, 96}},
                                     {DType::kBFloat16, {1, 1, 256}},
                                     {DType::kFloat8E4M3, {1, 1, 192}},
                                     {DType::kBFloat16, {1, 1, 512}},
                                     {DType::kInt8, {1, 1, 512}}}) {
    check_chain(trial, shape, {17, 1});
  }
  if (trial.is_short()) return;
  check_chain(trial, {DType::kFloat32, {2, 1, 320}}, {33, 1});
  check_chain(trial, {DType::kFloat16, {1, 1, 300}, 40}, {250, 9, 1});
  check_chain(trial, {DType::kBFloat16, {1, 1, 144}}, {250, 9, 1});
}

void caps_and_sinks(Trial& trial) {
  check_chain(trial, {DType::kBFloat16, {2, 1, 16}, 0, 1.5F, true}, {9, 1});
  if (trial.is_short()) return;
  for (const AttentionCase& shape : {AttentionCase{DType::kFloat32, {2, 1, 20}, 0, 1.5F},
                                     {DType::kFloat32, {4, 2, 8}, 40, 0, true},
                                     {DType::kInt8, {2, 1, 16}, 0, 1.5F, true}}) {
    check_chain(trial, shape, {1, 258, 1, 3});
  }
}

constexpr AttentionCase latent_case(DType dtype, int heads, int latent_dim, int rotary) {
  return {.dtype = dtype, .shape = {heads, 1, latent_dim + rotary}, .latent_dim = latent_dim};
}

void long_context(Trial& trial) {
  constexpr int kLength = 1100;
  constexpr int kRows = 20;
  for (const AttentionCase& shape :
       {AttentionCase{DType::kBFloat16, {2, 1, 16}}, {DType::kFloat32, {1, 1, 8}, 600}, {DType::kInt8, {1, 1, 16}}}) {
    trial.about(shape.name());
    const int length = trial.is_short() ? 270 : kLength;
    const Matrix projections = trial.random(length, shape.width());
    AttentionLayer layer(trial, trial.device(), shape, 32, projections);
    layer.write(layer.chain(0, length - kRows));
    const Matrix together = layer.run(layer.chain(length - kRows, kRows));
    Matrix expected(0, together.width);
    for (int row = 1; row <= kRows; ++row) expected.append(shape.attend(projections.slice(0, length - kRows + row)));
    trial.expect_close("the result", together, expected, tolerance_of(shape.dtype));
    trial.expect_same("a row alone", layer.run(layer.chain(length - 1, 1)), together.slice(kRows - 1, 1));
    if (trial.is_short()) break;
  }
}

// Rows that all see the same positions, up to `last`: a block that sees itself, or one row that sees only the cache.
void check_ahead(Trial& trial, const AttentionCase& shape, int first, int count, int last) {
  constexpr int kShift = 2;
  trial.about(fmt::format("{}, rows from {} that see up to {}", shape.name(), first, last));
  const Matrix projections = trial.random(first + count + kShift, shape.width());
  AttentionLayer layer(trial, trial.device(), shape, 16, projections);
  layer.write(layer.chain(0, first));
  layer.set_futures(std::vector{kShift});
  ForwardBatch batch;
  batch.add_sequence({.shift = 0, .most_shift = kShift + 1});
  batch.add_chain(counting(first, count), first - kShift);
  Matrix expected(0, shape.output_width());
  for (int row = 0; row < count; ++row) {
    batch.rows[row].ahead = last - first - row;
    Matrix seen = projections.slice(0, last + 1);
    for (int i = 0; i < shape.shape.query_width(); ++i) seen.at(last, i) = projections.at(first + row, i);
    expected.append(shape.attend(seen));
  }
  trial.expect_close("the result", layer.run(batch), expected, tolerance_of(shape.dtype));
}

// Rows that see their whole sequence, or all of it within the radius.
void check_encoder(Trial& trial, const AttentionCase& shape, int count) {
  trial.about(fmt::format("{}, an encoder with a radius of {}", shape.name(), shape.sight.radius));
  const Matrix projections = trial.random(count, shape.width());
  AttentionLayer layer(trial, trial.device(), shape, 16, projections);
  ForwardBatch batch = layer.chain(0, count);
  const int radius = shape.sight.radius > 0 ? shape.sight.radius : count;
  Matrix expected(0, shape.output_width());
  for (int row = 0; row < count; ++row) {
    batch.rows[row].ahead = count - 1 - row;
    const int first = std::max(row - radius, 0);
    const int last = std::min(row + radius, count - 1);
    Matrix seen = projections.slice(first, last + 1 - first);
    for (int i = 0; i < shape.shape.query_width(); ++i) seen.at(last - first, i) = projections.at(row, i);
    expected.append(shape.attend(seen));
  }
  trial.expect_close("the result", layer.run(batch), expected, tolerance_of(shape.dtype));
}

void not_causal(Trial& trial) {
  for (AttentionCase shape : {kFloatCase, kHalfCase, kBFloatCase}) {
    shape.sight.is_causal = false;
    check_ahead(trial, shape, 20, 7, 26);
    check_ahead(trial, shape, 250, 16, 265);
    check_ahead(trial, shape, 256, 1, 255);
    for (const int radius : {0, 9}) {
      shape.sight.radius = radius;
      check_encoder(trial, shape, 270);
    }
  }
}

void ragged_batch(Trial& trial) {
  struct Part {
    int first;
    int count;
    int first_position;
  };
  constexpr Part kParts[] = {{269, 1, 0}, {0, 21, 0}, {40, 3, 1}, {258, 2, 257}};
  for (const AttentionCase& shape : {kFloatCase, kHalfCase, kByteCase}) {
    trial.about(shape.name());
    const Matrix projections = trial.random(270, shape.width());
    AttentionLayer layer(trial, trial.device(), shape, 16, projections);
    ForwardBatch batch;
    Matrix alone(0, shape.shape.query_width());
    Matrix expected = alone;
    for (int sequence = 0; const auto [first, count, first_position] : kParts) {
      ForwardBatch earlier;
      layer.add_chain(earlier, sequence, 0, first);
      layer.write(earlier);
      ForwardBatch own;
      layer.add_chain(own, sequence, first, count, first_position);
      alone.append(layer.run(own));
      layer.add_chain(batch, sequence++, first, count, first_position);
      for (int end = first + 1; end <= first + count; ++end) {
        expected.append(shape.attend(projections.slice(first_position, end - first_position)));
      }
    }
    const Matrix together = layer.run(batch);
    trial.expect_close("the result", together, expected, tolerance_of(shape.dtype));
    trial.expect_same("each sequence alone", alone, together);
  }
}

// All four sequences have one start, and two a longer one. Each goes on with tokens of its own.
void shared_prefixes(Trial& trial) {
  struct Part {
    int shared;
    int cached;
    int rows;
  };
  constexpr Part kParts[] = {{0, 800, 1}, {780, 790, 2}, {500, 770, 1}, {260, 511, 3}};
  for (const auto& [shape, block_size] :
       {std::pair(AttentionCase{DType::kBFloat16, {40, 2, 8}, 0, 0, true}, 16), {kByteCase, 20}, {kWindowCase, 16}}) {
    trial.about(shape.name());
    AttentionLayer layer(trial, trial.device(), shape, block_size, trial.random(810, shape.width()));
    for (int sequence = 1; sequence < 4; ++sequence) layer.share_prefix(sequence, 0, kParts[sequence].shared);
    ForwardBatch batch;
    Matrix alone(0, shape.output_width());
    for (int sequence = 0; const auto [shared, cached, rows] : kParts) {
      ForwardBatch earlier;
      layer.add_chain(earlier, sequence, shared, cached - shared);
      for (ForwardBatch::Row& row : earlier.rows) row.token -= sequence;
      layer.write(earlier);
      ForwardBatch own;
      layer.add_chain(own, sequence, cached, rows);
      alone.append(layer.run(own));
      layer.add_chain(batch, sequence++, cached, rows);
    }
    trial.expect_same("the sequences together", layer.run(batch), alone);
  }
}

// So many sequences fill a GPU without being split. With a branch each they are split all the same, into more partial
// results than it keeps at once. A narrow window across two segments makes those with little work.
void many_sequences(Trial& trial) {
  const AttentionCase shape{DType::kBFloat16, trial.is_short() ? HeadShape{1, 1, 16} : HeadShape{16, 1, 128}, 6};
  constexpr int kFirst = 256;
  constexpr int kChoices = 5;
  const DeviceMemory memory = trial.device().memory();
  // A GPU's memory tells roughly how many multiprocessors it has. The short form has only more rows than it runs
  // blocks.
  const std::int64_t rows = memory.is_host     ? 20
                            : trial.is_short() ? std::clamp<std::int64_t>(memory.limit >> 25, 20, 1000)
                                               : std::clamp<std::int64_t>(memory.limit >> 22, 270, 4500);
  Matrix projections(kFirst - kChoices, shape.width());
  projections.append(trial.random(2 * kChoices, shape.width()));
  AttentionLayer layer(trial, trial.device(), shape, 16, projections);
  layer.write(layer.chain(kFirst - kChoices, kChoices));
  const Matrix expected = layer.run(layer.chain(kFirst, kChoices));
  for (const bool has_branches : {false, true}) {
    trial.about(has_branches ? "with branches" : "without branches");
    ForwardBatch batch;
    std::vector<int> choices;
    for (int sequence = 0; batch.size() < rows; ++sequence) {
      const int choice = choices.emplace_back(sequence % (kChoices - 1));
      layer.add_chain(batch, 0, kFirst + choice, 1);
      if (has_branches) batch.add_branch(kFirst + choices.emplace_back(choice + 1), batch.size() - 1);
    }
    const Placed queries = trial.place(projections.slice(kFirst, kChoices).gathered(choices));
    trial.expect_same("the result", layer.attend(batch, queries), expected.gathered(choices));
    if (trial.is_short()) break;
  }
}

// The chain goes astray after `fork` tokens, where one of two branches has the right ones. The host may know the
// positions only up to a `shift` of at most 3.
void check_tree(Trial& trial, const AttentionCase& shape, int fork, int shift = 0) {
  trial.about(fmt::format("{}, fork at {}, shift {}", shape.name(), fork, shift));
  const Matrix projections = trial.random(fork + 14, shape.width());
  AttentionLayer plain(trial, trial.device(), shape, 16, projections);
  plain.write(plain.chain(0, fork));
  const Matrix expected = plain.run(plain.chain(fork, 4));

  AttentionLayer tree(trial, trial.device(), shape, 16, projections);
  tree.write(tree.chain(0, fork - 1));
  ForwardBatch batch;
  batch.add_sequence({.shift = shift > 0 ? 0 : kNoFuture, .most_shift = shift > 0 ? 3 : 0});
  batch.add_chain(std::vector{fork - 1, fork + 5, fork + 6, fork + 7}, fork - 1 - shift);
  std::vector<int> path{batch.add_branch(fork, 0)};
  batch.add_branch(fork + 9, path.back());
  for (const int token : {fork + 1, fork + 2}) path.push_back(batch.add_branch(token, path.back()));
  const DraftTree accepted{.nodes = batch.size(), .depth = 3, .results = 1};
  std::vector<int> futures(1 + DraftTree::futures_for(3), shift);
  futures[accepted.accepted()] = 3;
  for (int step = 1; step <= 3; ++step) futures[accepted.node(step)] = path[step - 1];
  tree.set_futures(futures);
  batch.pad(batch.size() + shift, 0);
  trial.expect_same("a branch", tree.run(batch).gathered(path), expected.slice(0, 3));

  const KeepPathsOp::Path paths[] = {{}, {accepted, tree.table(0), fork - 1}};
  trial.device().run(KeepPathsOp{&tree.cache(), paths, tree.futures(), tree.table(0).groups});
  trial.expect_same("the row after a kept branch", tree.run(tree.chain(fork + 3, 1)), expected.slice(3, 1));
}

void trees(Trial& trial) {
  check_tree(trial, kWindowCase, 15);
  if (trial.is_short()) return check_tree(trial, kByteCase, 300, 1);
  for (const AttentionCase& shape : {kFloatCase, kBFloatCase, kHalfCase, kByteCase}) {
    for (const int fork : {15, 255, 300}) check_tree(trial, shape, fork);
    for (const auto& [fork, shift] : {std::pair(15, 3), std::pair(252, 1), std::pair(258, 3), std::pair(292, 2)})
      check_tree(trial, shape, fork, shift);
  }
}

void latent(Trial& trial) {
  check_chain(trial, latent_case(DType::kBFloat16, 2, 512, 64), {33, 1});
  if (trial.is_short()) return;
  check_chain(trial, latent_case(DType::kFloat16, 20, 24, 6), {17, 1});
  check_tree(trial, latent_case(DType::kFloat16, 1, 272, 16), 255);
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kInt8, DType::kFloat8E4M3}) {
    check_chain(trial, latent_case(dtype, 2, 24, 8), {1, 2, 250, 6, 1});
    check_tree(trial, latent_case(dtype, 3, 16, 4), 15);
  }
}

// Heads of other sizes than their cache's, in slots that have held anything.
void views(Trial& trial) {
  const auto check = [&](DType dtype, const HeadShape& heads, int stored_dim) {
    const AttentionCase shape{.dtype = dtype, .shape = heads, .stored_dim = stored_dim};
    trial.about(shape.name());
    const Matrix projections = trial.random(18, shape.width());
    AttentionLayer own(trial, trial.device(), shape, 16, projections);
    const Matrix expected = own.run(own.chain(0, 18));
    trial.expect_close("the result", expected.slice(17, 1), shape.attend(projections), tolerance_of(dtype));
    AttentionLayer reused(trial, trial.peer(), shape, 5, projections);
    reused.spoil();
    trial.expect_same("the result in used slots", reused.run(reused.chain(0, 18)), expected);
    if (!trial.is_short()) check_tree(trial, shape, 15);
  };
  check(DType::kBFloat16, {1, 1, 512}, 256);
  if (trial.is_short()) return;
  check(DType::kInt8, {1, 1, 512}, 256);
  check(DType::kFloat16, {2, 1, 300}, 160);
  check(DType::kBFloat16, {2, 1, 20}, 40);
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16, DType::kFloat8E4M3})
    check(dtype, {4, 2, 40}, 20);
}

// `rotation` has a row's cosines and then its sines, and `op` says which features they turn.
Matrix rotated(const Matrix& head, const Matrix& rotation, const CacheWriteOp& op) {
  Matrix output = head;
  const int pairs = rotation.width / 2;
  for (int row = 0; row < head.count; ++row) {
    for (int i = 0; i < pairs; ++i) {
      const float cosine = rotation.at(row, i);
      const float sine = rotation.at(row, pairs + i);
      const int x = op.first_rotated + (op.interleaved ? 2 * i : i);
      const int y = x + (op.interleaved ? 1 : pairs);
      output.at(row, x) = head.at(row, x) * cosine - head.at(row, y) * sine;
      output.at(row, y) = head.at(row, y) * cosine + head.at(row, x) * sine;
    }
  }
  return output;
}

void check_positioning(Trial& trial, const AttentionCase& shape, int pairs, bool has_norms, CacheWriteOp op = {}) {
  constexpr int kRows = 9;
  trial.about(fmt::format("{}, {} pairs{}", shape.name(), pairs, has_norms ? ", norms" : ""));
  const auto [heads, kv_heads, size] = shape.shape;
  const Matrix projections = trial.random(kRows, shape.width());
  const Matrix rotation = trial.random(kRows, 2 * pairs, 0.6F);
  const Matrix gain = trial.random(2, size, 0.2F) + Matrix(1, 1, 1);
  Matrix positioned(kRows, 0);
  for (int head = 0; head < shape.width() / size; ++head) {
    Matrix part = projections.columns(head * size, size);
    const bool is_value = head >= heads + kv_heads;
    if (has_norms && !is_value) part = normalized(part, 0.1F, false) * gain.slice(head < heads ? 0 : 1, 1);
    if (has_norms && is_value) part = normalized(part, 0.2F, false);
    positioned = side_by_side(positioned, is_value ? part : rotated(part, rotation, op));
  }

  const Placed gains = trial.place(gain);
  const Placed turns = trial.place(rotation, Layout::kSkewed);
  op.rotation = turns.rows;
  if (has_norms) {
    op.query_norm = NormOp{.weight = gains.rows.row(0), .epsilon = 0.1F};
    op.key_norm = NormOp{.weight = gains.rows.row(1), .epsilon = 0.1F};
    op.value_norm = NormOp{.epsilon = 0.2F};
  }
  AttentionLayer layer(trial, trial.device(), shape, 16, projections);
  const ForwardBatch batch = layer.chain(0, kRows);
  const Placed written = layer.write(batch, op);
  trial.expect_close("the queries", trial.read(written).columns(0, heads * size), positioned.columns(0, heads * size),
                     tolerance_of(DType::kFloat32));
  Matrix expected(0, shape.output_width());
  for (int end = 1; end <= kRows; ++end) expected.append(shape.attend(positioned.slice(0, end)));
  trial.expect_close("the result", layer.attend(batch, written), expected, tolerance_of(shape.dtype));

  // Other tokens at the same positions must leave the cache as it is.
  const Matrix before = layer.attend(batch, written);
  ForwardBatch others = batch;
  for (ForwardBatch::Row& row : others.rows) row.token = std::min(row.token, 3);
  trial.expect_same("queries alone", trial.read(layer.write(others, op, false)).slice(0, 4),
                    trial.read(written).slice(0, 4));
  trial.expect_same("the result after queries alone", layer.attend(batch, written), before);
}

void norms_and_rotation(Trial& trial) {
  check_positioning(trial, {DType::kBFloat16, {4, 2, 64}}, 32, true);
  if (trial.is_short()) return;
  check_positioning(trial, kFloatCase, 10, false);
  check_positioning(trial, kFloatCase, 3, true);
  check_positioning(trial, {DType::kInt8, {2, 1, 80}}, 16, false);
  check_positioning(trial, {DType::kFloat16, {1, 1, 256}}, 128, true);
  check_positioning(trial, kFloatCase, 4, false, {.first_rotated = 7});
  check_positioning(trial, latent_case(DType::kFloat32, 3, 21, 70), 35, false,
                    {.first_rotated = 21, .interleaved = true});
}

// A tensor core aligns its products to the largest before it adds them. One with a weight of zero must not count.
void unseen_extremes(Trial& trial) {
  for (const AttentionCase& shape : {kFloatCase, kBFloatCase, kHalfCase}) {
    trial.about(shape.name());
    Matrix projections = trial.random(10, shape.width());
    for (int column = shape.width() - shape.shape.key_width(); column < shape.width(); ++column) {
      for (int row = 0; row < 9; ++row) projections.at(row, column) *= 1e-4F;
      projections.at(9, column) = 6e4F;
    }
    AttentionLayer layer(trial, trial.device(), shape, 16, projections);
    const Matrix expected = layer.run(layer.chain(0, 9));
    trial.expect_same("tiny values before a huge one", layer.run(layer.chain(0, 10)).slice(0, 9), expected);
  }
}

// Queries, keys and values far beyond 65,504. Each score is still moderate, since what a large one meets is small.
void large_magnitudes(Trial& trial) {
  constexpr float kLarge = 0x1p40F;
  for (const AttentionCase& shape : {kHalfCase, kBFloatCase, kByteCase}) {
    if (shape.dtype == DType::kFloat16 && trial.device().memory().is_host) continue;  // The CPU does not scale those.
    for (const float query_factor : {kLarge, 1 / kLarge}) {
      trial.about(fmt::format("{}, large {}", shape.name(), query_factor > 1 ? "queries" : "keys"));
      Matrix factors(18, shape.width(), query_factor);
      const int first_value = shape.width() - shape.shape.key_width();
      for (int row = 0; row < factors.count; ++row) {
        // Only some values are large, and the rows before them must not suffer.
        const float value_factor = row % 8 == 7 ? kLarge : 1;
        for (int column = shape.shape.query_width(); column < shape.width(); ++column) {
          factors.at(row, column) = column < first_value ? 1 / query_factor : value_factor;
        }
      }
      check_chain(trial, shape, {7, 10, 1}, trial.random(factors.count, factors.width) * factors);
    }
    if (trial.is_short()) break;
  }
}

void not_finite_contexts(Trial& trial) {
  for (const AttentionCase& shape :
       {kFloatCase, kBFloatCase, kHalfCase, kByteCase, kFloat8Case, latent_case(DType::kFloat32, 2, 12, 4),
        latent_case(DType::kBFloat16, 2, 16, 4), latent_case(DType::kInt8, 1, 28, 4)}) {
    trial.about(shape.name());
    Matrix projections = trial.random(10, shape.width());
    AttentionLayer clean(trial, trial.device(), shape, 16, projections);
    const Matrix expected = clean.run(clean.chain(0, 9));
    projections.at(9, shape.latent_dim > 0 ? shape.shape.query_width() : shape.width() - 1) =
        std::numeric_limits<float>::infinity();
    AttentionLayer spoiled(trial, trial.device(), shape, 16, projections);
    const Matrix output = spoiled.run(spoiled.chain(0, 10));
    trial.expect(std::isnan(output.values.back()), "a row that sees an infinite value is not NaN");
    trial.expect_same("the rows before an infinite value", output.slice(0, 9), expected);
    trial.expect_same("a row in a block that once held one", spoiled.run(spoiled.chain(8, 1)), expected.slice(8, 1));
  }
}

}  // namespace

std::vector<Check> attention_checks() {
  return {{"attention/caps-and-sinks", caps_and_sinks, true},
          {"attention/cache-types", cache_types, true},
          {"attention/head-shapes", head_shapes, true},
          {"attention/large-heads", large_heads, true},
          {"attention/long-context", long_context, true},
          {"attention/not-causal", not_causal},
          {"attention/ragged-batch", ragged_batch},
          {"attention/shared-prefixes", shared_prefixes},
          {"attention/many-sequences", many_sequences, true},
          {"attention/trees", trees, true},
          {"attention/latent", latent, true},
          {"attention/views", views, true},
          {"attention/norms-and-rotation", norms_and_rotation, true},
          {"attention/unseen-extremes", unseen_extremes, true},
          {"attention/large-magnitudes", large_magnitudes, true},
          {"attention/not-finite", not_finite_contexts}};
}

}  // namespace outrider::conformance
