#include <gtest/gtest.h>

#include <numeric>

#include "cache/block_pool.h"

namespace outrider {
namespace {

std::vector<TokenId> text(int size, TokenId first) {
  std::vector<TokenId> tokens(size);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// In one step. Returns the prefix that it went on from.
int run_prompt(BlockPool& pool, const std::vector<TokenId>& tokens) {
  const auto size = static_cast<int>(tokens.size());
  BlockTable table;
  const int reused = pool.reuse_prefix(table, "", std::span(tokens).first(size - 1));
  EXPECT_TRUE(pool.grow(table, size));
  pool.take_state(table);
  pool.reserve_snapshots(table, std::max(reused - 1, 0), size, size);
  pool.publish(table, "", tokens);
  pool.shrink(table, 0);
  EXPECT_EQ(pool.states().free(), pool.states().total());
  return reused;
}

TEST(StatePool, ALongPromptsSnapshotsDoNotEvictOtherConversations) {
  BlockPool pool(1000, {.block_size = 16, .states = 5});
  run_prompt(pool, text(100, 0));
  run_prompt(pool, text(5000, 1000));
  EXPECT_EQ(run_prompt(pool, text(110, 0)), 80);
  EXPECT_EQ(run_prompt(pool, text(5010, 1000)), 4992);
}

TEST(StatePool, AHitCopiesItsSnapshot) {
  BlockPool pool(100, {.block_size = 16, .states = 3});
  run_prompt(pool, text(100, 0));
  EXPECT_TRUE(pool.take_copies().empty());
  EXPECT_EQ(run_prompt(pool, text(100, 0)), 80);
  EXPECT_EQ(pool.take_copies().size(), 1);
  EXPECT_EQ(run_prompt(pool, text(100, 0)), 80);
}

TEST(StatePool, TheOnlyFreeStateMayBeTheSnapshotItself) {
  BlockPool pool(100, {.block_size = 16, .states = 2});
  run_prompt(pool, text(100, 0));
  BlockTable other;
  pool.take_state(other);
  BlockTable table;
  EXPECT_EQ(pool.reuse_prefix(table, "", text(99, 0)), 80);
  pool.take_state(table);
  EXPECT_TRUE(pool.take_copies().empty());
  pool.shrink(table, 0);
  EXPECT_EQ(pool.reuse_prefix(table, "", text(99, 0)), 0);
}

}  // namespace
}  // namespace outrider
