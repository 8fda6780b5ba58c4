#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "device/fixture.h"

namespace outrider {
namespace {

constexpr int kSlots = 1280;

struct Case {
  DType dtype;
  int heads;
  int kv_heads;
  int head_dim;
  int window;
  double tolerance;
};

constexpr Case kCases[] = {{DType::kFloat32, 2, 1, 20, 0, 2e-6},    {DType::kBFloat16, 1, 1, 80, 0, 5e-3},
                           {DType::kFloat16, 6, 2, 8, 37, 1e-3},    {DType::kBFloat16, 2, 2, 16, 5, 5e-3},
                           {DType::kInt8, 1, 1, 32, 0, 0.02},       {DType::kFloat8E4M3, 2, 1, 12, 0, 0.06},
                           {DType::kFloat8E5M2, 1, 1, 16, 90, 0.12}};

// One layer's cache, and a row of queries, keys and values for each token.
class Attention {
 public:
  Attention(Device& device, const Case& shape, int block_size, Matrix projections)
      : device_(device),
        shape_(shape),
        block_size_(block_size),
        blocks_(kSlots / block_size),
        projections_(std::move(projections)),
        cache_(device.make_cache({2, shape.kv_heads, shape.head_dim, shape.dtype}, kSlots)) {
    std::iota(blocks_.rbegin(), blocks_.rend(), 0);
  }

  KvCache& cache() { return *cache_; }

  // A token is the index of its row of projections.
  StepPlan chain(int first, int count) const {
    std::vector<TokenId> tokens(count);
    std::iota(tokens.begin(), tokens.end(), first);
    StepPlan plan{.block_size = block_size_};
    plan.add_sequence(blocks_);
    plan.add_chain(tokens, first);
    return plan;
  }

  std::vector<float> run(const StepPlan& plan) {
    Matrix rows(static_cast<int>(plan.rows.size()), projections_.width);
    for (int row = 0; row < rows.count; ++row)
      std::copy_n(&projections_.at(plan.rows[row].token, 0), rows.width, &rows.at(row, 0));
    const Rows queries = rows.rows().columns(0, shape_.heads * shape_.head_dim);
    const int width = shape_.kv_heads * shape_.head_dim;
    device_.write_cache(plan, {.queries = queries,
                               .keys = rows.rows().columns(queries.width, width),
                               .values = rows.rows().columns(queries.width + width, width),
                               .cache = cache_.get(),
                               .layer = 1});
    Matrix output(rows.count, queries.width);
    device_.attend(plan, {queries, cache_.get(), 1, scale(), shape_.window, output.rows()});
    return output.values;
  }

  // Of the token at this position, if each token before it is at its own.
  std::vector<float> reference(int position) {
    const int size = shape_.head_dim;
    std::vector<float> output;
    for (int head = 0; head < shape_.heads; ++head) {
      const float* query = &projections_.at(position, head * size);
      const int key_column = (shape_.heads + head / (shape_.heads / shape_.kv_heads)) * size;
      std::vector<double> sums(size);
      double total = 0;
      for (int seen = shape_.window > 0 ? std::max(0, position + 1 - shape_.window) : 0; seen <= position; ++seen) {
        const float* key = &projections_.at(seen, key_column);
        const double weight = std::exp(std::inner_product(query, query + size, key, 0.0) * scale());
        for (int i = 0; i < size; ++i) sums[i] += weight * key[shape_.kv_heads * size + i];
        total += weight;
      }
      for (const double sum : sums) output.push_back(static_cast<float>(sum / total));
    }
    return output;
  }

 private:
  float scale() const { return 1 / std::sqrt(static_cast<float>(shape_.head_dim)); }

  Device& device_;
  Case shape_;
  int block_size_;
  std::vector<int> blocks_;
  Matrix projections_;
  std::unique_ptr<KvCache> cache_;
};

int width_of(const Case& shape) { return (shape.heads + 2 * shape.kv_heads) * shape.head_dim; }

TEST_P(DeviceTest, AttentionMatchesTheReferenceHoweverItIsDivided) {
  constexpr int kLength = 275;
  for (const Case& shape : kCases) {
    SCOPED_TRACE(&shape - kCases);
    const Matrix projections = random(kLength, width_of(shape));
    Attention whole(*device_, shape, 16, projections);
    const std::vector<float> outputs = whole.run(whole.chain(0, kLength));

    const int width = shape.heads * shape.head_dim;
    Matrix actual(0, width);
    Matrix expected(0, width);
    for (const std::ptrdiff_t position : {0, 1, 15, 16, 100, 255, 256, 274}) {
      actual.values.insert(actual.values.end(), outputs.begin() + position * width,
                           outputs.begin() + (position + 1) * width);
      std::ranges::copy(whole.reference(static_cast<int>(position)), std::back_inserter(expected.values));
    }
    EXPECT_LT(relative_error(actual, expected), shape.tolerance);

    Attention in_parts(*threaded_, shape, 5, projections);
    std::vector<float> joined;
    for (const int count : {1, 2, 97, 151, 4, 3, 1, 16}) {
      std::ranges::copy(in_parts.run(in_parts.chain(static_cast<int>(joined.size()) / width, count)),
                        std::back_inserter(joined));
    }
    EXPECT_EQ(joined, outputs);
  }
}

TEST_P(DeviceTest, ABranchIsAttendedToAsAChainWouldBe) {
  for (const Case& shape : {kCases[1], kCases[3], kCases[4]}) {
    const Matrix projections = random(40, width_of(shape));
    Attention plain(*device_, shape, 16, projections);
    const std::vector<float> expected = plain.run(plain.chain(0, 18));
    const auto rows_of = [&](const std::vector<float>& all, std::ptrdiff_t first, std::ptrdiff_t count) {
      const int width = shape.heads * shape.head_dim;
      return std::vector(all.begin() + first * width, all.begin() + (first + count) * width);
    };

    // The chain goes astray after position 14, where a branch has the right tokens.
    Attention tree(*device_, shape, 16, projections);
    StepPlan plan = tree.chain(0, 15);
    plan.add_chain(std::vector<TokenId>{30, 31, 32}, 15);
    const int last = plan.add_branch(16, plan.add_branch(15, 14));
    EXPECT_EQ(rows_of(tree.run(plan), 18, 2), rows_of(expected, 15, 2));

    const SlotCopy copies[] = {{plan.rows[last - 1].slot, plan.rows[15].slot},
                               {plan.rows[last].slot, plan.rows[16].slot}};
    device_->copy_slots(tree.cache(), copies);
    EXPECT_EQ(tree.run(tree.chain(17, 1)), rows_of(expected, 17, 1));
  }
}

TEST_P(DeviceTest, AValueThatIsNotFiniteReachesOnlyTheRowsThatSeeIt) {
  for (const Case& shape : {kCases[0], kCases[1], kCases[4], kCases[5]}) {
    Matrix projections = random(10, width_of(shape));
    Attention clean(*device_, shape, 16, projections);
    const std::vector<float> expected = clean.run(clean.chain(0, 9));
    projections.values.back() = std::numeric_limits<float>::infinity();
    Attention spoiled(*device_, shape, 16, projections);
    std::vector<float> outputs = spoiled.run(spoiled.chain(0, 10));
    EXPECT_TRUE(std::isnan(outputs.back()));
    outputs.resize(expected.size());
    EXPECT_EQ(outputs, expected);
  }
}

}  // namespace
}  // namespace outrider
