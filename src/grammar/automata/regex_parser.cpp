#include <algorithm>
#include <charconv>
#include <functional>
#include <utility>

#include "base/error.h"
#include "grammar/automata/regex.h"
#include "grammar/budget.h"
#include "text/tokenizer/unicode.h"

namespace outrider::grammar {
namespace {

constexpr int kDeepestGroup = 256;
// A Unicode class has hundreds.
constexpr std::size_t kMostRanges = 4'000'000;

constexpr std::pair<std::string_view, std::string_view> kPosixClasses[] = {
    {"[:alnum:]", "09AZaz"}, {"[:alpha:]", "AZaz"}, {"[:blank:]", "\t\t  "},  {"[:digit:]", "09"},
    {"[:graph:]", "!~"},     {"[:lower:]", "az"},   {"[:print:]", " ~"},      {"[:punct:]", "!/:@[`{~"},
    {"[:space:]", "\t\r  "}, {"[:upper:]", "AZ"},   {"[:word:]", "09AZaz__"}, {"[:xdigit:]", "09AFaf"}};

CharSet from_pairs(std::string_view ends) {
  std::vector<CharSet::Range> ranges;
  for (std::size_t i = 0; i < ends.size(); i += 2) ranges.emplace_back(ends[i], ends[i + 1]);
  return CharSet(std::move(ranges));
}

CharSet digit_class(bool is_wide) { return is_wide ? unicode_property("Nd") : CharSet('0', '9'); }

CharSet space_class(bool is_wide) {
  static const CharSet kAgreed =
      from_pairs("\t\r  ") | CharSet(0x2000, 0x200A) | CharSet::of(U"\u00A0\u1680\u2028\u2029\u202F\u205F\u3000");
  return is_wide ? kAgreed | CharSet(0x1C, 0x1F) | CharSet::of(U"\x85\u180E\uFEFF") : kAgreed;
}

CharSet word_class(bool is_wide, Dialect dialect) {
  if (is_wide) {
    static const CharSet kWide =
        unicode_property("L") | unicode_property("N") | unicode_property("M") | unicode_property("Pc");
    return kWide;
  }
  if (dialect == Dialect::kEcmaScript) return from_pairs("09AZaz__");
  static const CharSet kLetters = unicode_property("L") | from_pairs("09__");
  return kLetters;
}

class RegexParser {
 public:
  struct Flags {
    bool is_wide = false;
    bool ignores_case = false;
    bool is_multiline = false;
    bool dot_matches_all = false;
    bool ignores_spaces = false;
  };

  RegexParser(std::string_view source, Dialect dialect, Flags flags)
      : rest_(source), dialect_(dialect), flags_(flags) {}

  Regex run() {
    Regex regex = choice();
    if (!rest_.empty()) fail("a \")\" closes no group");
    return regex;
  }

 private:
  using Kind = Regex::Kind;

  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take() {
    if (rest_.empty()) fail("it ends in the middle of an escape or a group");
    return tokenization::take_character(rest_);
  }

  std::string_view take_until(char end) {
    const std::size_t size = rest_.find(end);
    if (size == std::string_view::npos) fail("a \"{}\" is missing", end);
    return std::exchange(rest_, rest_.substr(size + 1)).substr(0, size);
  }

  void skip_comments() {
    while (!rest_.empty()) {
      if (skip("(?#")) {
        take_until(')');
      } else if (flags_.ignores_spaces && rest_[0] == '#') {
        rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
      } else if (!flags_.ignores_spaces || !(skip(" ") || skip("\t") || skip("\n") || skip("\r"))) {
        return;
      }
    }
  }

  static Regex unwrapped(Regex list) { return list.parts.size() == 1 ? std::move(list.parts[0]) : std::move(list); }

  Regex choice() {
    Regex options{.kind = Kind::kChoice};
    do {
      Regex sequence;
      for (skip_comments(); !rest_.empty() && rest_[0] != '|' && rest_[0] != ')'; skip_comments()) {
        Regex part = repeated(atom());
        // A group of flags is empty, and would hide that an anchor after it is at the edge.
        if (part.kind != Kind::kSequence || !part.parts.empty()) sequence.parts.push_back(std::move(part));
      }
      options.parts.push_back(unwrapped(std::move(sequence)));
    } while (skip("|"));
    return unwrapped(std::move(options));
  }

  std::optional<std::pair<int, int>> quantifier() {
    if (skip("*")) return {{0, kUnbounded}};
    if (skip("+")) return {{1, kUnbounded}};
    if (skip("?")) return {{0, 1}};
    if (!rest_.starts_with('{')) return {};
    const std::size_t end = rest_.find_first_not_of(dialect_ == Dialect::kRust ? "0123456789, " : "0123456789,", 1);
    if (end == std::string_view::npos || rest_[end] != '}') return {};
    std::string counts(rest_.substr(1, end - 1));
    std::erase(counts, ' ');
    if (counts.empty() || counts == "," || std::ranges::count(counts, ',') > 1) return {};
    const auto count = [](std::string_view digits, int value) {
      if (!digits.empty() && std::from_chars(digits.begin(), digits.end(), value).ec != std::errc())
        fail("the count {:.32} is too large", digits);
      return value;
    };
    const std::size_t comma = counts.find(',');
    const int least = count(counts.substr(0, comma), 0);
    const int most = comma == std::string_view::npos ? least : count(counts.substr(comma + 1), kUnbounded);
    if (least > most) fail("the counts {{{:.32}}} are out of order", counts);
    rest_.remove_prefix(end + 1);
    return {{least, most}};
  }

  Regex repeated(Regex atom) {
    skip_comments();
    const auto counts = quantifier();
    if (!counts) return atom;
    if (skip("+")) fail("possessive quantifiers are not supported");
    skip("?");  // Laziness does not change which texts match.
    Regex repeat{.kind = Kind::kRepeat, .least = counts->first, .most = counts->second};
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  Regex one_of(const CharSet& set) {
    ranges_ += set.ranges().size();
    if (ranges_ > kMostRanges) fail("it has too many Unicode classes");
    return {.kind = Kind::kCharacter, .characters = set};
  }

  CharSet cased(const CharSet& set) const { return flags_.ignores_case ? with_both_cases(set) : set; }

  // Reads a class as validators do whose \d, \s and \w are ASCII's, and as those do whose are Unicode's.
  CharSet either_way(const std::function<CharSet(bool is_wide)>& read) {
    const std::string_view start = rest_;
    const CharSet small = read(false);
    const bool has_negation =
        start.substr(0, start.size() - rest_.size()).find_first_of("^DSW") != std::string_view::npos;
    if (!flags_.is_wide && !has_negation) return small;
    rest_ = start;
    return flags_.is_wide ? small | read(true) : small & read(true);
  }

  Regex short_for(std::string_view source) const {
    return RegexParser(source, dialect_, {.is_wide = flags_.is_wide}).run();
  }

  Regex end_of_text() const { return short_for(flags_.is_wide ? R"((?=\n?\z))" : R"(\z)"); }

  Regex atom() {
    Budget::check();
    if (quantifier()) fail("a quantifier follows nothing that can be repeated");
    if (skip("(")) return group();
    if (skip("[")) return one_of(either_way([&](bool is_wide) { return character_class(is_wide); }));
    if (skip("^")) return short_for(flags_.is_multiline ? R"((?<![^\n]))" : R"(\A)");
    if (skip("$")) return flags_.is_multiline ? short_for(R"((?![^\n]))") : end_of_text();
    if (skip("\\Z")) return end_of_text();
    if (skip("\\A")) return {.kind = Kind::kLookbehind, .parts = {one_of(CharSet::all())}, .is_negative = true};
    if (skip("\\z")) return {.kind = Kind::kLookahead, .parts = {one_of(CharSet::all())}, .is_negative = true};
    if (skip("\\b")) return short_for(R"((?<=\w)(?!\w)|(?<!\w)(?=\w))");
    if (skip("\\B")) return short_for(R"((?<=\w)(?=\w)|(?<!\w)(?!\w))");
    if (skip(".")) {
      const bool stops_early = dialect_ == Dialect::kEcmaScript && !flags_.is_wide;
      return one_of(~CharSet::of(flags_.dot_matches_all ? U"" : stops_early ? U"\n\r\u2028\u2029" : U"\n"));
    }
    if (is_at_class_escape()) return one_of(either_way([&](bool is_wide) { return class_escape(is_wide); }));
    const char32_t character = literal();
    return one_of(cased({character, character}));
  }

  Regex group() {
    if (++depth_ > kDeepestGroup) fail("its parentheses nest deeper than {} levels", kDeepestGroup);
    const Flags outer = flags_;
    Regex group;
    const bool looks_behind = rest_.starts_with("?<=") || rest_.starts_with("?<!");
    if (looks_behind || rest_.starts_with("?=") || rest_.starts_with("?!")) {
      rest_.remove_prefix(looks_behind ? 2 : 1);
      group = {.kind = looks_behind ? Kind::kLookbehind : Kind::kLookahead, .is_negative = take() == '!'};
      flags_.is_wide ^= group.is_negative;
    } else if (skip("?<") || skip("?P<")) {
      take_until('>');
    } else if (skip("?") && read_flags() == ')') {
      --depth_;
      return {};  // They hold to the end of the enclosing group.
    }
    group.parts.push_back(choice());
    if (!skip(")")) fail("Unclosed \"(\"");
    flags_ = outer;
    --depth_;
    return group.kind == Kind::kSequence ? unwrapped(std::move(group)) : std::move(group);
  }

  // Returns what ends them.
  char32_t read_flags() {
    for (bool is_on = true;;) {
      switch (const char32_t letter = take()) {
        case ':':
        case ')':
          return letter;
        case '-':
          is_on = false;
          break;
        case 'i':
          flags_.ignores_case = is_on;
          break;
        case 'm':
          flags_.is_multiline = is_on;
          break;
        case 's':
          flags_.dot_matches_all = is_on;
          break;
        case 'x':
          flags_.ignores_spaces = is_on;
          break;
        case 'u':
        case 'U':
          break;
        default:
          fail("of groups that begin with \"(?\", only lookaround, names and the flags i, m, s and x are supported");
      }
    }
  }

  CharSet character_class(bool is_wide) {
    const bool is_negated = skip("^");
    CharSet classes;
    std::vector<CharSet::Range> ranges;
    if (dialect_ == Dialect::kRust && skip("]")) ranges.emplace_back(']', ']');
    while (!skip("]")) {
      Budget::check();
      if (rest_.empty()) fail("Unclosed \"[\"");
      if (dialect_ == Dialect::kRust && rest_.starts_with("&&")) fail("\"&&\" in a class is not supported");
      if (const auto set = class_member(is_wide)) {
        classes = classes | *set;
        continue;
      }
      const char32_t first = literal();
      ranges.emplace_back(first, first);
      if (rest_.starts_with("-]") || !skip("-")) continue;
      if (const auto set = class_member(is_wide)) {
        classes = classes | *set | CharSet('-', '-');
      } else if (ranges.back().second = literal(); ranges.back().second < first) {
        fail("a class has a range that is out of order");
      }
    }
    const CharSet members = cased(CharSet(std::move(ranges))) | classes;
    return is_negated ? ~members : members;
  }

  std::optional<CharSet> class_member(bool is_wide) {
    for (const auto& [name, ends] : kPosixClasses) {
      if (skip(name)) return cased(from_pairs(ends));
    }
    return is_at_class_escape() ? std::optional(class_escape(is_wide)) : std::nullopt;
  }

  bool is_at_class_escape() const {
    return rest_.size() > 1 && rest_[0] == '\\' &&
           std::string_view("dDsSwWpP").find(rest_[1]) != std::string_view::npos;
  }

  CharSet class_escape(bool is_wide) {
    const char letter = rest_[1];
    rest_.remove_prefix(2);
    const bool is_negated = letter < 'a';
    const CharSet set = letter == 'd' || letter == 'D'   ? digit_class(is_wide)
                        : letter == 's' || letter == 'S' ? space_class(is_wide)
                        : letter == 'w' || letter == 'W' ? word_class(is_wide, dialect_)
                                                         : property();
    return is_negated ? ~set : set;
  }

  CharSet property() {
    if (!skip("{")) return unicode_property(std::string(1, static_cast<char>(take())));
    return skip("^") ? ~unicode_property(take_until('}')) : unicode_property(take_until('}'));
  }

  char32_t hexadecimal(std::size_t size) {
    const bool is_braced = skip("{");
    const std::string_view digits = is_braced ? take_until('}') : rest_.substr(0, size);
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, 16);
    if (error != std::errc() || end != digits.end() || value > CharSet::kLast || (!is_braced && digits.size() < size))
      fail("an escape needs {} hexadecimal digits of a character, not \"{:.16}\"", size, digits);
    if (!is_braced) rest_.remove_prefix(size);
    return value;
  }

  char32_t literal() {
    if (!skip("\\")) return take();
    const char32_t letter = take();
    if (const std::size_t at = std::u32string_view(U"abtnvfre").find(letter); at != std::u32string_view::npos)
      return U"\a\b\t\n\v\f\r\x1B"[at];
    if (letter == 'x') return hexadecimal(2);
    if (letter == 'U') return hexadecimal(8);
    if (letter == 'c') return take() % 32;
    if (letter == 'u') {
      const char32_t high = hexadecimal(4);
      const bool is_pair = high >= 0xD800 && high < 0xDC00 && (rest_.starts_with("\\uD") || rest_.starts_with("\\ud"));
      return is_pair && skip("\\u") ? 0x10000 + ((high & 0x3FF) << 10) + (hexadecimal(4) & 0x3FF) : high;
    }
    if (letter == '0') {
      char32_t value = 0;
      for (int i = 0; i < 2 && !rest_.empty() && rest_[0] >= '0' && rest_[0] < '8'; ++i)
        value = value * 8 + take() - '0';
      return value;
    }
    if ((letter >= '1' && letter <= '9') || letter == 'k' || letter == 'g') fail("backreferences are not supported");
    if (std::u32string_view(U"CEGHKNQRVXho").find(letter) != std::u32string_view::npos)
      fail("the escape \\{} is not supported", static_cast<char>(letter));
    return letter;
  }

  std::string_view rest_;
  Dialect dialect_;
  Flags flags_;
  int depth_ = 0;
  std::size_t ranges_ = 0;
};

}  // namespace

Regex parse_regex(std::string_view source, Dialect dialect, Reading reading) {
  if (!tokenization::is_valid_utf8(source)) fail("it is not valid UTF-8");
  return RegexParser(source, dialect, {.is_wide = reading == Reading::kWide}).run();
}

}  // namespace outrider::grammar
