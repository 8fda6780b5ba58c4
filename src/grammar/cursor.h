#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "outrider/token.h"

namespace outrider::grammar {

struct Compiled;

// One reply's place in its grammar. No method throws: a cursor that has failed allows nothing, and says why.
// `ahead` is a draft, whose tokens count as though they had been appended.
class Cursor {
 public:
  explicit Cursor(std::shared_ptr<const Compiled> grammar);
  ~Cursor();

  // An end token also has the answer checked against what the grammar could not enforce.
  void append(TokenId token);
  // A bit for each token, valid until the next `append`. Empty after a draft that breaks the grammar.
  std::span<const std::uint32_t> allowed(std::span<const TokenId> ahead);
  // A token with which the only possible text goes on, or kNoToken.
  TokenId forced(std::span<const TokenId> ahead);
  const std::string& failure() const;
  // The CPU time that it has used since this was last called.
  double take_seconds();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace outrider::grammar
