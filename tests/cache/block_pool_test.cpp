#include "cache/block_pool.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

namespace outrider {
namespace {

using Tokens = std::vector<TokenId>;

void compute(BlockPool& pool, const Tokens& tokens, std::string_view scope = "") {
  BlockTable table;
  pool.reuse_prefix(table, scope, tokens);
  ASSERT_TRUE(pool.grow(table, static_cast<int>(tokens.size())));
  pool.publish(table, scope, tokens);
  pool.shrink(table, 0);
}

int hits(BlockPool& pool, const Tokens& tokens, std::string_view scope = "") {
  BlockTable table;
  const int reused = pool.reuse_prefix(table, scope, tokens);
  pool.shrink(table, 0);
  return reused;
}

TEST(BlockPool, SharesWholeBlocksOfOnePrefixAndScope) {
  BlockPool pool(8, 2);
  compute(pool, {1, 2, 3, 4, 5}, "a");
  EXPECT_EQ(pool.free_blocks(), 8);
  EXPECT_EQ(hits(pool, {1, 2, 3, 4, 5, 6}, "a"), 4);
  EXPECT_EQ(hits(pool, {1, 2, 3, 9}, "a"), 2);
  EXPECT_EQ(hits(pool, {3, 4}, "a"), 0);
  EXPECT_EQ(hits(pool, {1, 2, 3, 4}, "b"), 0);
}

TEST(BlockPool, EvictsTheEndOfTheLeastRecentPrefix) {
  BlockPool pool(4, 1);
  compute(pool, {1, 2});
  compute(pool, {3, 4});
  compute(pool, {1, 2});
  compute(pool, {5});
  EXPECT_EQ(hits(pool, {1, 2}), 2);
  EXPECT_EQ(hits(pool, {3, 4}), 1);
}

TEST(BlockPool, UnderRandomUseEveryHeldBlockKeepsItsText) {
  struct User {
    Tokens tokens;
    BlockTable table;
  };
  std::mt19937 random(3);
  BlockPool pool(12, 2);
  std::vector<User> users(4);
  std::map<int, Tokens> contents;  // Each block's text, from the start of its sequence.
  int reused = 0;
  for (int round = 0; round < 5000; ++round) {
    User& user = users[random() % users.size()];
    pool.shrink(user.table, 0);
    user.tokens.resize(random() % 11);
    for (TokenId& token : user.tokens) token = random() % 5 == 0 ? 1 : 0;
    const int cached = pool.reuse_prefix(user.table, "", user.tokens);
    reused += cached;
    if (!pool.grow(user.table, static_cast<int>(user.tokens.size()))) user.tokens.resize(cached);
    const auto text_of = [](const User& owner, std::size_t index) {
      return Tokens(owner.tokens.begin(), owner.tokens.begin() + std::min(std::ssize(owner.tokens),
                                                                          static_cast<std::ptrdiff_t>(2 * index + 2)));
    };
    for (std::size_t i = cached / 2; i < user.table.blocks().size(); ++i)
      contents[user.table.blocks()[i]] = text_of(user, i);
    pool.publish(user.table, "", user.tokens);

    std::set<int> held;
    for (const User& other : users) {
      for (std::size_t i = 0; i < other.table.blocks().size(); ++i) {
        ASSERT_EQ(contents[other.table.blocks()[i]], text_of(other, i));
        held.insert(other.table.blocks()[i]);
      }
    }
    ASSERT_EQ(pool.free_blocks(), 12 - std::ssize(held));
  }
  EXPECT_GT(reused, 5000);
}

}  // namespace
}  // namespace outrider
