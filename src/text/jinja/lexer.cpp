#include "text/jinja/lexer.h"

#include <algorithm>
#include <array>
#include <optional>

#include "text/jinja/error.h"
#include "text/jinja/numbers.h"
#include "text/jinja/strings.h"

namespace outrider::jinja {
namespace {

constexpr std::string_view kDecimalDigits = "0123456789";
constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";

// Makes every line end "\n" and drops the last one.
std::string normalize_newlines(std::string_view source) {
  std::string text;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool starts_with_any(std::string_view text, std::string_view characters) {
  return !text.empty() && characters.find(text.front()) != kNotFound;
}

bool skip_any(std::string_view& text, std::string_view characters) {
  return starts_with_any(text, characters) && skip(text, text.substr(0, 1));
}

// Skips digits and the underscores between them.
bool skip_digits(std::string_view& text, std::string_view digits) {
  if (!skip_any(text, digits)) return false;
  while (starts_with_any(text.substr(text.starts_with('_') ? 1 : 0), digits)) text.remove_prefix(1);
  return true;
}

// Skips `closer` and the whitespace that it trims.
bool skip_closer(std::string_view& text, std::string_view closer, bool trims_newline) {
  std::string_view rest = text;
  const bool trims_all = skip(rest, "-");
  const bool keeps_all = !trims_all && trims_newline && skip(rest, "+");
  if (!skip(rest, closer)) return false;
  if (trims_newline && !keeps_all) skip(rest, "\n");
  text = trims_all ? strip(rest, Side::kLeft) : rest;
  return true;
}

// What follows, if `text` starts with a block tag that holds only `name`.
std::optional<std::string_view> after_bare_tag(std::string_view text, std::string_view name, bool trims_newline) {
  if (!skip(text, "{%")) return std::nullopt;
  skip_any(text, "-+");
  text = strip(text, Side::kLeft);
  if (!skip(text, name)) return std::nullopt;
  text = strip(text, Side::kLeft);
  return skip_closer(text, "%}", trims_newline) ? std::optional(text) : std::nullopt;
}

char32_t read_code_point(std::string_view& text, std::size_t size, int base) {
  const std::string_view digits = text.substr(0, size);
  if (digits.size() < size || digits.find_first_not_of(kHexDigits) != kNotFound) raise("an escape is cut short");
  text.remove_prefix(size);
  return static_cast<char32_t>(parse_integer(digits, base).value_or(0));
}

// Reads what follows a backslash. As in Python, an unknown escape stands for itself.
std::string read_escape(std::string_view& text) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  if (starts_with_any(text, kLetters)) return {kMeanings[kLetters.find(static_cast<char>(pop_front(text)))]};
  if (skip(text, "\n")) return "";
  if (skip(text, "x")) return encode(read_code_point(text, 2, 16));
  if (skip(text, "u")) return encode(read_code_point(text, 4, 16));
  if (skip(text, "U")) return encode(read_code_point(text, 8, 16));
  std::size_t octal = 0;
  while (octal < 3 && starts_with_any(text.substr(octal), "01234567")) ++octal;
  return octal > 0 ? encode(read_code_point(text, octal, 8)) : "\\";
}

std::string read_string(std::string_view& text) {
  const std::string_view quote = text.substr(0, 1);
  text.remove_prefix(1);
  std::string contents;
  while (!skip(text, quote)) {
    if (text.empty()) raise("a string is not closed");
    contents += skip(text, "\\") ? read_escape(text) : encode(pop_front(text));
  }
  return contents;
}

bool skip_float_tail(std::string_view& text) {
  const std::size_t size = text.size();
  if (std::string_view rest = text; skip(rest, ".") && skip_digits(rest, kDecimalDigits)) text = rest;
  if (std::string_view rest = text; skip_any(rest, "eE")) {
    skip_any(rest, "+-");
    if (skip_digits(rest, kDecimalDigits)) text = rest;
  }
  return text.size() < size;
}

// After a dot a number is a subscript, so `pairs.0.1` holds no float.
Value read_number(std::string_view& text, bool follows_dot) {
  const std::string_view start = text;
  const auto numeral = [&] { return start.substr(0, start.size() - text.size()); };
  if (std::string_view rest = text; skip(rest, "0") && skip_any(rest, "xXoObB") && skip_digits(rest, kHexDigits)) {
    text = rest;
  } else if (skip_digits(text, kDecimalDigits) && !follows_dot && skip_float_tail(text)) {
    return parse_float(numeral()).value_or(0);
  }
  const std::optional<Int> integer = parse_integer(numeral(), 0);
  if (!integer) raise("{} is not an integer of at most 128 bits", numeral());
  return *integer;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    try {
      while (!rest_.empty()) read_text_and_tag();
    } catch (const TemplateError& error) {
      raise_at(line_, "{}", error.what());
    }
    add(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void add(Token::Kind kind, std::string_view text, Value literal = {}) {
    tokens_.push_back({kind, line_, std::string(text), std::move(literal)});
  }

  // `rest` is a tail of rest_.
  void advance_to(std::string_view rest) {
    line_ += static_cast<int>(std::count(rest_.begin(), rest_.end() - rest.size(), '\n'));
    rest_ = rest;
  }

  void add_up_to(std::string_view rest, Token::Kind kind, Value literal = {}) {
    add(kind, rest_.substr(0, rest_.size() - rest.size()), std::move(literal));
    advance_to(rest);
  }

  void read_text_and_tag() {
    std::size_t tag = rest_.find('{');
    while (tag != kNotFound && !starts_with_any(rest_.substr(tag + 1), "{%#")) tag = rest_.find('{', tag + 1);
    read_text(std::min(tag, rest_.size()));
    if (rest_.empty()) return;
    if (const auto body = after_bare_tag(rest_, "raw", /*trims_newline=*/false)) return read_raw(*body);
    std::string_view inside = rest_.substr(2);
    skip_any(inside, "-+");
    if (rest_.starts_with("{#")) return skip_comment(inside);
    read_tag(inside, /*is_block=*/rest_.starts_with("{%"));
  }

  // Reads the `size` bytes before a tag, less the whitespace that the tag trims.
  void read_text(std::size_t size) {
    std::string_view text = rest_.substr(0, size);
    const std::string_view tag = rest_.substr(size, 3);
    if (tag.ends_with('-')) {
      text = strip(text, Side::kRight);
    } else if (!tag.empty() && !tag.ends_with('+') && !tag.starts_with("{{")) {
      const std::size_t last_line = text.rfind('\n') + 1;
      const std::size_t position = source_.size() - rest_.size();
      const bool starts_line = last_line > 0 || position == 0 || source_[position - 1] == '\n';
      if (starts_line && strip(text.substr(last_line)).empty()) text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Token::Kind::kText, text);
    advance_to(rest_.substr(size));
  }

  void read_raw(std::string_view body) {
    for (std::size_t tag = body.find("{%"); tag != kNotFound; tag = body.find("{%", tag + 1)) {
      if (const auto after = after_bare_tag(body.substr(tag), "endraw", /*trims_newline=*/true)) {
        advance_to(body);
        read_text(tag);
        return advance_to(*after);
      }
    }
    raise("'raw' has no 'endraw'");
  }

  void skip_comment(std::string_view inside) {
    for (; !skip_closer(inside, "#}", /*trims_newline=*/true); inside.remove_prefix(1)) {
      if (inside.empty()) raise("a comment is not closed");
    }
    advance_to(inside);
  }

  void read_tag(std::string_view inside, bool is_block) {
    const std::string_view closer = is_block ? "%}" : "}}";
    const int first_line = line_;
    add(Token::Kind::kSymbol, rest_.substr(0, 2));
    for (advance_to(strip(inside, Side::kLeft)); !rest_.empty(); advance_to(strip(rest_, Side::kLeft))) {
      // Within brackets, `}}` closes two dicts.
      if (std::string_view rest = rest_; closing_brackets_.empty() && skip_closer(rest, closer, is_block)) {
        add(Token::Kind::kSymbol, closer);
        return advance_to(rest);
      }
      read_token();
    }
    line_ = first_line;
    raise("a tag has no closing '{}'", closer);
  }

  void read_token() {
    std::string_view rest = rest_;
    if (starts_with_any(rest, "'\"")) {
      Value text = read_string(rest);
      return add_up_to(rest, Token::Kind::kLiteral, std::move(text));
    }
    if (starts_with_any(rest, kDecimalDigits)) {
      Value number = read_number(rest, tokens_.back().text == ".");
      return add_up_to(rest, Token::Kind::kLiteral, std::move(number));
    }
    for (std::string_view next = rest; !next.empty() && is_word(pop_front(next));) rest = next;
    if (rest.size() < rest_.size()) return add_up_to(rest, Token::Kind::kName);
    read_symbol();
  }

  void read_symbol() {
    constexpr std::array kPairs = {"//", "**", "==", "!=", "<=", ">="};
    constexpr std::string_view kOpening = "([{";
    constexpr std::string_view kClosing = ")]}";
    std::string_view rest = rest_;
    if (starts_with_any(rest, kOpening)) closing_brackets_ += kClosing[kOpening.find(rest.front())];
    if (starts_with_any(rest, kClosing)) {
      if (!closing_brackets_.ends_with(rest.front())) raise("unexpected '{}'", rest.front());
      closing_brackets_.pop_back();
    }
    const bool is_pair = std::ranges::any_of(kPairs, [&](std::string_view pair) { return skip(rest, pair); });
    if (!is_pair && !skip_any(rest, "+-*/%~()[]{}<>=.:|,")) raise("unexpected '{}'", encode(pop_front(rest)));
    add_up_to(rest, Token::Kind::kSymbol);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::string closing_brackets_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (source.size() > kMaxSourceBytes) raise("the template is longer than {} bytes", kMaxSourceBytes);
  if (!is_valid_utf8(source)) raise("the template is not valid UTF-8");
  return Lexer(normalize_newlines(source)).run();
}

}  // namespace outrider::jinja
