#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace outrider::grammar {

// A grammar as XGrammar's `Grammar::SerializeJSON` writes it.
class ParsedGrammar {
 public:
  struct Rule {
    std::string name;
    int body;        // An expression.
    int max_tokens;  // Negative for no limit.
    int max_chars;
    bool is_lazy;
  };

  // In the format's order, each with what its data holds.
  enum class Type : std::uint8_t {
    kByteString,          // The bytes.
    kCharacterClass,      // Whether it is negated, and the ends of each range.
    kCharacterClassStar,  // The same.
    kEmptyString,
    kRuleReference,     // A rule.
    kSequence,          // Expressions.
    kChoices,           // Expressions.
    kTagDispatch,       // A string and a rule for each trigger, whether it loops, and a choice of the excluded strings.
    kRepeat,            // A rule, the least count and the most, or -1.
    kToken,             // Tokens.
    kExcludeToken,      // Tokens.
    kTokenTagDispatch,  // A count, so many pairs of a token and a rule, whether it loops, a count and excluded tokens.
    kRegex,             // Whether it is within a JSON string, and the pattern's bytes.
    kSubstring,         // Each chunk's length and bytes.
  };

  struct Expression {
    Type type;
    std::span<const int> data;
  };

  explicit ParsedGrammar(std::string_view serialized);

  int root() const { return root_; }
  const Rule& rule(int number) const { return rules_.at(number); }
  Expression expression(int number) const;

 private:
  std::vector<Rule> rules_;
  std::vector<int> data_;    // Each expression's type, length and data.
  std::vector<int> starts_;  // Of each expression there.
  int root_;
};

}  // namespace outrider::grammar
