#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace outrider::grammar {

// A set of Unicode scalar values, so without surrogates. Copies are cheap.
class CharSet {
 public:
  using Range = std::pair<char32_t, char32_t>;  // Inclusive.

  static constexpr char32_t kLast = 0x10FFFF;

  CharSet() : CharSet(std::vector<Range>()) {}
  explicit CharSet(std::vector<Range> ranges);
  CharSet(char32_t first, char32_t last) : CharSet(std::vector<Range>{{first, last}}) {}

  static const CharSet& all();
  static CharSet of(std::u32string_view members);

  // Ascending, and with gaps between them.
  const std::vector<Range>& ranges() const { return *ranges_; }
  bool empty() const { return ranges_->empty(); }
  bool is_single() const { return ranges_->size() == 1 && ranges_->front().first == ranges_->front().second; }
  bool contains(char32_t character) const;

  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  CharSet operator~() const;
  bool operator<(const CharSet& other) const { return ranges_ != other.ranges_ && *ranges_ < *other.ranges_; }

 private:
  std::shared_ptr<const std::vector<Range>> ranges_;
};

// The name by which PCRE2 knows a Unicode property, such as "lu" for "Uppercase_Letter".
std::string short_property_name(std::string_view name);

// What \p{name} matches. Throws Error for an unknown name.
CharSet unicode_property(std::string_view name);

CharSet with_both_cases(const CharSet& set);

}  // namespace outrider::grammar
