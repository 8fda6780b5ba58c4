#include "grammar/automata/char_set.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace outrider::grammar {
namespace {

constexpr CharSet::Range kSurrogates{0xD800, 0xDFFF};

// The long names of the general categories.
constexpr std::string_view kCategories =
    " letter:l casedletter:l& uppercaseletter:lu lowercaseletter:ll titlecaseletter:lt modifierletter:lm otherletter:lo"
    " mark:m combiningmark:m nonspacingmark:mn spacingmark:mc enclosingmark:me"
    " number:n decimalnumber:nd digit:nd letternumber:nl othernumber:no"
    " punctuation:p punct:p connectorpunctuation:pc dashpunctuation:pd openpunctuation:ps closepunctuation:pe"
    " initialpunctuation:pi finalpunctuation:pf otherpunctuation:po"
    " symbol:s mathsymbol:sm currencysymbol:sc modifiersymbol:sk othersymbol:so"
    " separator:z spaceseparator:zs lineseparator:zl paragraphseparator:zp"
    " other:c control:cc cntrl:cc format:cf surrogate:cs privateuse:co unassigned:cn";

std::string text_of_members(const CharSet& set) {
  std::string text;
  for (const auto& [first, last] : set.ranges()) {
    for (char32_t character = first; character <= last; ++character) tokenization::append_character(character, text);
  }
  return text;
}

// PCRE2 has Unicode's tables, but shows them only by matching. Empty if the pattern is invalid.
std::optional<CharSet> matches_in(std::string_view text, const std::string& pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code) return {};
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(pcre2_match_data_create(1, nullptr),
                                                                                 pcre2_match_data_free);
  const PCRE2_SIZE* span = pcre2_get_ovector_pointer(data.get());
  std::vector<CharSet::Range> ranges;
  for (offset = 0; pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), offset,
                               PCRE2_NO_UTF_CHECK, data.get(), nullptr) > 0;
       offset = span[1]) {
    const std::string_view match = text.substr(span[0], span[1] - span[0]);
    ranges.emplace_back(tokenization::first_character(match), tokenization::last_character(match));
  }
  return CharSet(std::move(ranges));
}

}  // namespace

CharSet::CharSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  std::vector<Range> joined;
  const auto add = [&](char32_t first, char32_t last) {
    if (first > last) return;
    if (joined.empty() || joined.back().second + 1 < first) joined.emplace_back(first, last);
    joined.back().second = std::max(joined.back().second, last);
  };
  for (const auto& [first, last] : ranges) add(first, std::min<char32_t>(last, kSurrogates.first - 1));
  for (const auto& [first, last] : ranges)
    add(std::max<char32_t>(first, kSurrogates.second + 1), std::min(last, kLast));
  ranges_ = std::make_shared<const std::vector<Range>>(std::move(joined));
}

const CharSet& CharSet::all() {
  static const CharSet kAll(0, kLast);
  return kAll;
}

CharSet CharSet::of(std::u32string_view members) {
  std::vector<Range> ranges;
  for (const char32_t member : members) ranges.emplace_back(member, member);
  return CharSet(std::move(ranges));
}

bool CharSet::contains(char32_t character) const {
  const auto found = std::ranges::lower_bound(*ranges_, character, {}, &Range::second);
  return found != ranges_->end() && found->first <= character;
}

CharSet CharSet::operator|(const CharSet& other) const {
  if (empty()) return other;
  std::vector<Range> both = *ranges_;
  both.insert(both.end(), other.ranges_->begin(), other.ranges_->end());
  return CharSet(std::move(both));
}

CharSet CharSet::operator~() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const auto& [first, last] : *ranges_) {
    if (next < first) gaps.emplace_back(next, first - 1);
    next = last + 1;
  }
  gaps.emplace_back(next, kLast);
  return CharSet(std::move(gaps));
}

std::string short_property_name(std::string_view name) {
  std::string key;  // Unicode disregards case and separators in these names.
  for (const unsigned char letter : name) {
    if (std::isalnum(letter) != 0 || letter == '=' || letter == '&') key += static_cast<char>(std::tolower(letter));
  }
  if (key.starts_with("gc=") || key.starts_with("generalcategory=")) key.erase(0, key.find('=') + 1);
  const std::size_t found = kCategories.find(" " + key + ":");
  if (found == std::string_view::npos) return key;
  const std::string_view rest = kCategories.substr(found + key.size() + 2);
  return std::string(rest.substr(0, rest.find(' ')));
}

CharSet unicode_property(std::string_view name) {
  const std::string key = short_property_name(name);
  static std::mutex mutex;
  static std::map<std::string, CharSet> known;
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  const std::optional<CharSet> set = matches_in(text_of_members(CharSet::all()), "\\p{" + key + "}+");
  if (!set) fail("\\p{{{:.64}}} is no Unicode property", name);
  return known[key] = *set;
}

CharSet with_both_cases(const CharSet& set) {
  std::vector<CharSet::Range> others;
  std::string beyond_ascii;
  for (const auto& [first, last] : set.ranges()) {
    for (char32_t character = first; character <= last && character <= 'z'; ++character) {
      if ((character | 0x20) >= 'a' && (character | 0x20) <= 'z')
        others.emplace_back(character ^ 0x20, character ^ 0x20);
    }
    if (last > 0x7F)
      beyond_ascii += fmt::format("\\x{{{:x}}}-\\x{{{:x}}}", std::max<int>(first, 0x80), static_cast<int>(last));
  }
  const CharSet both = set | CharSet(std::move(others));
  if (beyond_ascii.empty()) return both;
  static const std::string kCased = text_of_members(unicode_property("L&") & ~CharSet(0, 0x7F));
  return both | matches_in(kCased, "(?i)[" + beyond_ascii + "]").value_or(CharSet());
}

}  // namespace outrider::grammar
