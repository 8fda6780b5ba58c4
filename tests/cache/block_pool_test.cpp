#include "cache/block_pool.h"

#include <gtest/gtest.h>

#include <array>
#include <map>
#include <numeric>
#include <random>
#include <set>

namespace outrider {
namespace {

using Tokens = std::vector<TokenId>;

// In chunks, as the scheduler does it.
void compute(BlockPool& pool, const Tokens& tokens, std::string_view scope = "") {
  const auto size = static_cast<int>(tokens.size());
  BlockTable table;
  for (int computed = pool.reuse_prefix(table, scope, tokens); computed < size;) {
    ASSERT_TRUE(pool.grow(table, size));
    computed = std::min(size, computed + pool.paging().longest_chunk);
    pool.publish(table, scope, std::span(tokens).first(computed));
    pool.slide(table, computed);
  }
  pool.shrink(table, 0);
}

Tokens counting(int size, TokenId first = 0) {
  Tokens tokens(size);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

int hits(BlockPool& pool, const Tokens& tokens, std::string_view scope = "") {
  BlockTable table;
  const int reused = pool.reuse_prefix(table, scope, tokens);
  pool.shrink(table, 0);
  return reused;
}

TEST(BlockPool, SharesWholeBlocksOfOnePrefixAndScope) {
  BlockPool pool(8, {2});
  compute(pool, {1, 2, 3, 4, 5}, "a");
  EXPECT_EQ(pool.free_blocks(), 8);
  EXPECT_EQ(hits(pool, {1, 2, 3, 4, 5, 6}, "a"), 4);
  EXPECT_EQ(hits(pool, {1, 2, 3, 9}, "a"), 2);
  EXPECT_EQ(hits(pool, {3, 4}, "a"), 0);
  EXPECT_EQ(hits(pool, {1, 2, 3, 4}, "b"), 0);
}

std::vector<int> draft_blocks_of(const BlockTable& table) {
  return {table.draft_blocks().begin() + table.first_draft_block(), table.draft_blocks().end()};
}

TEST(BlockPool, ADraftsBlocksStayWithTheirPrefixUntilOthersNeedThem) {
  BlockPool pool(30, {.block_size = 1, .windows = {0, 2, 2}, .longest_chunk = 8, .draft_blocks = 6});
  compute(pool, counting(3, 50));
  compute(pool, counting(3));
  BlockTable hit;
  ASSERT_EQ(pool.reuse_prefix(hit, "", counting(3)), 3);
  EXPECT_EQ(draft_blocks_of(hit), (std::vector{3, 4, 5}));
  ASSERT_TRUE(pool.grow(hit, 5));
  EXPECT_EQ(draft_blocks_of(hit), (std::vector{3, 4, 5, 2, 1}));
}

TEST(BlockPool, SequencesNeverShareADraftsBlockForDifferentPositions) {
  std::mt19937 random(3);
  BlockPool pool(200, {.block_size = 1, .windows = {0, 3}, .longest_chunk = 20, .draft_blocks = 12});
  std::array<BlockTable, 3> tables;
  int shortened = 0;
  for (int step = 0; step < 2000; ++step) {
    BlockTable& changed = tables[random() % tables.size()];
    const Tokens tokens = counting(1 + static_cast<int>(random() % 15), static_cast<int>(random() % 3));
    pool.shrink(changed, 0);
    pool.reuse_prefix(changed, "", tokens);
    ASSERT_TRUE(pool.grow_fully(changed, static_cast<int>(tokens.size()) + 2));
    pool.publish(changed, "", tokens);
    pool.shrink(changed, static_cast<int>(tokens.size()));
    shortened += changed.first_draft_block() > 0 ? 1 : 0;
    std::map<int, int> partners;
    for (const BlockTable& table : tables) {
      ASSERT_EQ(table.draft_blocks().size(), table.blocks().size());
      for (int i = table.first_draft_block(); i < std::ssize(table.blocks()); ++i) {
        ASSERT_LT(table.draft_blocks()[i], 12);
        ASSERT_EQ(partners.try_emplace(table.draft_blocks()[i], table.blocks()[i]).first->second, table.blocks()[i]);
      }
    }
  }
  EXPECT_GT(shortened, 100);
}

TEST(BlockPool, EvictsTheEndOfTheLeastRecentPrefix) {
  BlockPool pool(4, {1});
  compute(pool, {1, 2});
  compute(pool, {3, 4});
  compute(pool, {1, 2});
  compute(pool, {5});
  EXPECT_EQ(hits(pool, {1, 2}), 2);
  EXPECT_EQ(hits(pool, {3, 4}), 1);
}

TEST(BlockPool, AWindowNeedsOnlyItsOwnBlocksOfAPrefix) {
  const Paging paging{.block_size = 2, .windows = {4}, .longest_chunk = 3};
  EXPECT_EQ(paging.blocks_for(100), 4);
  BlockPool pool(4, paging);
  compute(pool, counting(100));
  EXPECT_EQ(hits(pool, counting(101)), 100);
  EXPECT_EQ(hits(pool, counting(97)), 96);
  EXPECT_EQ(hits(pool, counting(95)), 0);
  compute(pool, counting(8, 200));
  EXPECT_EQ(pool.known_prefixes(), 4);
}

TEST(Paging, TheLongestSequenceIsLimitedByTheGroupsWithoutAWindow) {
  const Paging paging{.block_size = 4, .windows = {0, 8, 8}, .longest_chunk = 5};
  EXPECT_EQ(paging.longest_sequence(7, 1000), 8);
  EXPECT_EQ(paging.longest_sequence(30, 1000), (30 - 2 * 4) * 4);
  EXPECT_EQ(paging.longest_sequence(30, 50), 50);
}

// Sequences take turns to compute, and what each block holds is tracked beside the pool.
class RandomUse : public testing::TestWithParam<std::vector<int>> {
 protected:
  struct User {
    Tokens tokens;
    int computed = 0;
    BlockTable table;
  };
  using Contents = std::pair<int, Tokens>;  // A slot's group, and the text up to its position.

  void restart(User& user) {
    pool_.shrink(user.table, 0);
    user.tokens.resize(1 + random_() % 17);
    for (TokenId& token : user.tokens) token = random_() % 12 == 0 ? 1 : 0;
    user.computed = pool_.reuse_prefix(user.table, "", user.tokens);
    reused_ += user.computed;
  }

  void advance(User& user) {
    const auto size = static_cast<int>(user.tokens.size());
    if (user.computed == size || !pool_.grow(user.table, size)) return restart(user);
    const int end = std::min(size, user.computed + 1 + static_cast<int>(random_() % paging_.longest_chunk));
    for (int group = 0; group < paging_.groups(); ++group) {
      for (int at = user.computed; at < end; ++at) slots_[slot_of(user, group, at)] = contents_of(user, group, at);
    }
    user.computed = end;
    pool_.publish(user.table, "", std::span(user.tokens).first(end));
    pool_.slide(user.table, end);
  }

  int slot_of(const User& user, int group, int position) const {
    const std::span<const int> blocks = user.table.blocks(group);
    const int index = position / paging_.block_size;
    EXPECT_TRUE(index >= user.table.first_block(group) && index < std::ssize(blocks));
    return blocks[index] * paging_.block_size + position % paging_.block_size;
  }

  static Contents contents_of(const User& user, int group, int position) {
    return {group, Tokens(user.tokens.begin(), user.tokens.begin() + position + 1)};
  }

  void check(const User& user, std::set<int>& held) {
    if (user.computed == 0) return;
    std::int64_t own = 0;
    for (int group = 0; group < paging_.groups(); ++group) {
      const int window = paging_.windows[group];
      for (int at = window > 0 ? std::max(0, user.computed - window) : 0; at < user.computed; ++at)
        ASSERT_EQ(slots_[slot_of(user, group, at)], contents_of(user, group, at));
      const std::span<const int> blocks = user.table.blocks(group).subspan(user.table.first_block(group));
      held.insert(blocks.begin(), blocks.end());
      own += std::ssize(blocks);
    }
    ASSERT_LE(own, paging_.blocks_for(static_cast<int>(user.tokens.size())));
  }

  std::mt19937 random_{3};
  Paging paging_{.block_size = 2, .windows = GetParam(), .longest_chunk = 3};
  BlockPool pool_{static_cast<int>(2 * paging_.blocks_for(17)), paging_};
  std::map<int, Contents> slots_;
  int reused_ = 0;
};

TEST_P(RandomUse, EverySequenceFindsItsOwnTextInTheSlotsThatItReads) {
  std::vector<User> users(4);
  for (int round = 0; round < 5000 && !HasFailure(); ++round) {
    advance(users[random_() % users.size()]);
    std::set<int> held;
    for (const User& user : users) check(user, held);
    ASSERT_EQ(pool_.free_blocks(), pool_.total_blocks() - std::ssize(held));
  }
  EXPECT_GT(reused_, 1000);
}

INSTANTIATE_TEST_SUITE_P(BlockPool, RandomUse,
                         testing::Values(std::vector{0}, std::vector{3}, std::vector{0, 4, 4}, std::vector{1, 5}));

}  // namespace
}  // namespace outrider
