#include "text/tokenizer/oniguruma.h"

#include <algorithm>
#include <cctype>
#include <vector>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace outrider::tokenization {
namespace {

// PCRE2's own \s includes U+180E, and its \w lacks marks and connectors.
constexpr std::string_view kSpace = R"(\t\n\x0B\f\r\x{85}\p{Z})";
constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Outside brackets, Oniguruma also counts Latin-1's superscripts and fractions.
constexpr std::string_view kLatin1Numbers = "²³¹¼½¾";
constexpr std::string_view kHexDigit = "0-9a-fA-F";
constexpr int kMaxClassDepth = 32;

// The members of the class that \s, \w or \h stands for, whatever the letter's case.
std::string_view shorthand_members(char letter) {
  if (letter == 's' || letter == 'S') return kSpace;
  if (letter == 'w' || letter == 'W') return kWord;
  if (letter == 'h' || letter == 'H') return kHexDigit;
  return {};
}

bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }

// For these scripts, which share punctuation and marks with others, PCRE2 reads a bare name as Script_Extensions.
bool is_script(std::string_view name) {
  constexpr std::string_view kScripts =
      " Arabic Bengali Bopomofo Cyrillic Devanagari Georgian Greek Gujarati Gurmukhi Han Hangul Hiragana Kannada "
      "Katakana Latin Malayalam Mongolian Myanmar Oriya Sinhala Syriac Tamil Telugu Thaana Yi ";
  return kScripts.find(fmt::format(" {} ", name)) != std::string_view::npos;
}

// A union of characters: what fits between brackets, and expressions for what does not.
struct CharacterSet {
  std::string members;
  std::vector<std::string> others;

  std::string expression() const {
    if (others.empty()) return fmt::format("[{}]", members);
    std::string choices = members.empty() ? "" : fmt::format("[{}]|", members);
    for (const std::string& other : others) choices += other + "|";
    choices.pop_back();
    return fmt::format("(?>{})", choices);
  }

  CharacterSet negated() const {
    if (others.empty()) return {"", {fmt::format("[^{}]", members)}};
    return {"", {fmt::format("(?:(?!{})(?s:.))", expression())}};
  }

  // Without the group that a lone expression does not need, so that repeating it takes no stack.
  std::string simplified() const { return members.empty() && others.size() == 1 ? others.front() : expression(); }

  void add(const CharacterSet& more) {
    members += more.members;
    others.insert(others.end(), more.others.begin(), more.others.end());
  }
};

class Translator {
 public:
  explicit Translator(std::string_view expression) : rest_(expression) {}

  std::string translate() {
    while (!rest_.empty()) {
      if (take("(")) {
        open_group();
      } else if (take(")")) {
        close_group();
      } else if (const std::string_view bounds = interval(); !bounds.empty()) {
        repeat(bounds);
      } else {
        atom_start_ = out_.size();
        out_ += atom();
      }
    }
    return out_;
  }

 private:
  bool take(std::string_view expected) {
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  std::string_view take_bytes(std::size_t size) {
    if (size > rest_.size()) fail("it ends too early");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view take_one() { return take_bytes(rest_.empty() ? 1 : character_size(rest_.front())); }

  std::string_view take_through(std::string_view end) {
    return take_bytes(std::min(rest_.find(end), rest_.size()) + end.size());
  }

  void open_group() {
    group_starts_.push_back(out_.size());
    out_ += '(';
    if (!take("?")) return;
    std::string flags(take_bytes(std::min(rest_.find_first_not_of("imx-"), rest_.size())));
    std::replace(flags.begin(), flags.end(), 'm', 's');
    out_ += "?" + flags;
  }

  void close_group() {
    if (group_starts_.empty()) fail("a parenthesis is unmatched");
    atom_start_ = group_starts_.back();
    group_starts_.pop_back();
    out_ += ')';
  }

  // The "{n,m}" that comes next, if one does.
  std::string_view interval() const {
    if (!rest_.starts_with('{')) return {};
    const std::size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (end == std::string_view::npos || rest_[end] != '}' || rest_.find_first_of("0123456789") > end) return {};
    return rest_.substr(0, end + 1);
  }

  void repeat(std::string_view bounds) {
    take(bounds);
    out_ += bounds.starts_with("{,") ? fmt::format("{{0{}", bounds.substr(1)) : std::string(bounds);
    // A plus after an interval repeats it; it does not make it possessive.
    if (take("+")) out_.insert(atom_start_, "(?:").append(")+");
  }

  std::string atom() {
    if (take("[")) return character_class(1).simplified();
    const std::string word = fmt::format("{}{}", kWord, kLatin1Numbers);
    if (take("\\w")) return fmt::format("[{}]", word);
    if (take("\\W")) return fmt::format("[^{}]", word);
    if (take("\\b")) return fmt::format("(?:(?<=[{0}])(?![{0}])|(?<![{0}])(?=[{0}]))", word);
    if (take("\\B")) return fmt::format("(?:(?<=[{0}])(?=[{0}])|(?<![{0}])(?![{0}]))", word);
    if (!take("\\")) return std::string(take_one());
    return at_shorthand() ? shorthand().simplified() : escape();
  }

  // These three are called after the backslash.
  bool at_shorthand() const { return !rest_.empty() && !shorthand_members(rest_.front()).empty(); }

  CharacterSet shorthand() {
    const char letter = take_one().front();
    const CharacterSet set{std::string(shorthand_members(letter)), {}};
    return is_upper(letter) ? set.negated() : set;
  }

  std::string escape() {
    if (take("u")) return fmt::format("\\x{{{}}}", take_bytes(4));
    if (take("v")) return "\\x0B";
    if (take("x{")) return fmt::format("\\x{{{}", take_through("}"));
    const std::string_view letter = take_one();
    if ((letter != "p" && letter != "P") || !take("{")) return fmt::format("\\{}", letter);
    const bool negated = take("^") != (letter == "P");
    std::string_view name = take_through("}");
    name.remove_suffix(1);
    return fmt::format("\\{}{{{}{}}}", negated ? 'P' : 'p', is_script(name) ? "sc:" : "", name);
  }

  // After the opening bracket.
  CharacterSet character_class(int depth) {
    if (depth > kMaxClassDepth) fail("its classes are nested more than {} deep", kMaxClassDepth);
    const bool negated = take("^");
    CharacterSet set;
    if (take("]")) set.members = "\\]";
    set.add(class_members(depth));
    while (take("&&")) {
      set = {"", {fmt::format("(?:(?={}){})", set.simplified(), class_members(depth).simplified())}};
    }
    take("]");
    return negated ? set.negated() : set;
  }

  CharacterSet class_members(int depth) {
    CharacterSet set;
    bool may_begin_range = false;
    while (!rest_.starts_with(']') && !rest_.starts_with("&&")) {
      if (take("-")) {
        set.members += std::exchange(may_begin_range, false) && !rest_.starts_with(']') ? "-" : "\\-";
        continue;
      }
      may_begin_range = false;
      if (rest_.starts_with("[:")) {
        set.members += take_through(":]");
      } else if (take("[")) {
        set.add(character_class(depth + 1));
      } else if (!take("\\")) {
        set.members += class_literal(take_one());
        may_begin_range = true;
      } else if (at_shorthand()) {
        set.add(shorthand());
      } else {
        set.members += escape();
        may_begin_range = true;
      }
    }
    return set;
  }

  // Punctuation is escaped, because joining sets can move it to where it would have a meaning.
  static std::string class_literal(std::string_view character) {
    const bool punctuation = character.size() == 1 && std::ispunct(character.front()) != 0;
    return fmt::format("{}{}", punctuation ? "\\" : "", character);
  }

  std::string_view rest_;
  std::string out_;
  std::size_t atom_start_ = 0;
  std::vector<std::size_t> group_starts_;
};

}  // namespace

std::string oniguruma_to_pcre2(std::string_view expression) { return Translator(expression).translate(); }

}  // namespace outrider::tokenization
