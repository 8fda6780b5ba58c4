#include "parallel/shards.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

namespace outrider::parallel {
namespace {

TEST(Shards, EveryQueryHeadHasOneRankWhichHoldsItsKeyHead) {
  for (int kv_heads = 1; kv_heads <= 8; ++kv_heads) {
    for (int group = 1; group <= 7; ++group) {
      for (int ranks = 1; ranks <= 12; ++ranks) {
        int next = 0;
        for (int rank = 0; rank < ranks; ++rank) {
          const auto [queries, keys] = shard_heads(HeadShape{kv_heads * group, kv_heads, 1}, rank, ranks);
          if (queries.count == 0) continue;
          ASSERT_EQ(queries.first, next);
          ASSERT_EQ(queries.count % keys.count, 0);
          for (int own = 0; own < queries.count; ++own)
            ASSERT_EQ(keys.first + own / (queries.count / keys.count), (queries.first + own) / group);
          next = queries.end();
        }
        ASSERT_EQ(next, kv_heads * group);
      }
    }
  }
}

WeightSpec spec_of(int outputs, int inputs, Split::Kind kind) {
  return {.parts = {{HostTensor{.shape = {outputs, inputs}}}}, .split = {kind}};
}

TEST(Shards, AnMlpIsCutAtTheSamePlacesInBothMatricesAndAboutEvenly) {
  for (const int inner : {1, 3, 100, 1536, 8192, 18944}) {
    for (int ranks = 2; ranks <= 8; ++ranks) {
      const std::vector<Shard> up = plan_shards(spec_of(inner, 64, Split::Kind::kOutputs), ranks);
      const std::vector<Shard> down = plan_shards(spec_of(64, inner, Split::Kind::kInputs), ranks);
      int total = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        ASSERT_EQ(up[rank].is_empty(), down[rank].is_empty());
        if (up[rank].is_empty()) continue;
        EXPECT_EQ(up[rank].columns.front(), down[rank].inputs);
        EXPECT_LE(up[rank].outputs(), 1.125 * inner / ranks + 1);
        total += up[rank].outputs();
      }
      EXPECT_EQ(total, inner);
    }
  }
}

TEST(Shards, ARankReadsOnlyItsOwnColumns) {
  std::vector<float> values(24);
  std::iota(values.begin(), values.end(), 0.0F);
  WeightSpec spec{.parts = {{HostTensor::from_floats("matrix", {4, 6}, values)}}, .split = {Split::Kind::kInputs}};
  HostTensor& matrix = spec.parts.front().matrix;
  std::size_t bytes_read = 0;
  matrix.read = [&, read = matrix.read](std::size_t offset, std::span<std::byte> target) {
    bytes_read += target.size();
    read(offset, target);
  };
  const std::vector<Shard> shards = plan_shards(spec, 3);
  const HostTensor middle = cut_weight(spec, shards[1]).parts.front().matrix;
  EXPECT_EQ(middle.to_floats(), (std::vector<float>{2, 3, 8, 9, 14, 15, 20, 21}));
  EXPECT_EQ(bytes_read, 8 * sizeof(float));
}

}  // namespace
}  // namespace outrider::parallel
