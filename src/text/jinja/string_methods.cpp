#include <algorithm>
#include <limits>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/strings.h"

namespace outrider::jinja {
namespace {

// A negative count means "all".
std::size_t to_limit(const Value& count) {
  return count.index() < 0 ? std::numeric_limits<std::size_t>::max() : count.index();
}

Value like(const Value& self, std::string text) {
  return self.is_markup() ? Value::markup(std::move(text)) : Value(std::move(text));
}

const std::string& separator_text(const Value& separator) {
  if (separator.string().empty()) raise("the separator is empty");
  return separator.string();
}

template <std::string (*kConvert)(std::string_view)>
Value convert(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return like(self, kConvert(self.string()));
}

std::string swap_case(std::string_view text) {
  TextBuilder out;
  while (!text.empty()) {
    const char32_t character = pop_front(text);
    out << (is_upper(character) ? to_lower(encode(character)) : to_upper(encode(character)));
  }
  return out.take();
}

bool is_ascii(char32_t character) { return character < 0x80; }

template <bool (*kHolds)(char32_t), bool kWhenEmpty = false>
Value all_characters(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  for (std::string_view rest = self.string(); !rest.empty();) {
    if (!kHolds(pop_front(rest))) return false;
  }
  return self.truthy() || kWhenEmpty;
}

// True for a text that has cased characters, all already as `kConvert` would make them.
template <std::string (*kConvert)(std::string_view)>
Value is_in_case(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return kConvert(self.string()) == self.string() && to_lower(self.string()) != to_upper(self.string());
}

template <Side kSide>
Value strip_method(const Value& self, const Arguments& arguments) {
  const auto [characters] = arguments.bind({{"chars", Value()}});
  const std::string_view text = self.string();
  const std::string_view kept = characters.is_none() ? strip(text, kSide) : strip(text, kSide, characters.string());
  return kept.size() == text.size() ? self : like(self, std::string(kept));
}

Value window(const Value& self, const Value& start, const Value& end) {
  return start.is_none() && end.is_none() ? self : get_slice(self, start, end, {});
}

template <Side kSide>
bool has_affix(std::string_view text, std::string_view affix) {
  Budget::spend(1 + affix.size() / 64);
  return kSide == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value test_affix(const Value& self, const Arguments& arguments) {
  const auto [affix, start, end] = arguments.bind({{"affix"}, {"start", Value()}, {"end", Value()}});
  const Value text = window(self, start, end);
  const auto matches = [&](const Value& choice) { return has_affix<kSide>(text.string(), choice.string()); };
  return affix.is_tuple() ? std::ranges::any_of(affix.items(), matches) : matches(affix);
}

template <Side kSide>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const Value affix = arguments.only("affix");
  if (!has_affix<kSide>(self.string(), affix.string())) return self;
  const std::size_t size = affix.string().size();
  return self.string().substr(kSide == Side::kLeft ? size : 0, self.string().size() - size);
}

template <Side kFrom>
std::size_t search(std::string_view text, std::string_view needle) {
  return kFrom == Side::kLeft ? find_first(text, needle) : find_last(text, needle);
}

template <Side kFrom>
Value find(const Value& self, const Arguments& arguments) {
  const auto [needle, start, end] = arguments.bind({{"sub"}, {"start", Value()}, {"end", Value()}});
  const Value text = window(self, start, end);
  const std::size_t offset = search<kFrom>(text.string(), needle.string());
  if (offset == kNotFound) return -1;
  const std::size_t skipped = start.is_none() ? 0 : get_slice(self, {}, start, {}).length();
  Budget::spend_on_bytes(offset);
  return skipped + count_characters(std::string_view(text.string()).substr(0, offset));
}

template <Side kFrom>
Value index(const Value& self, const Arguments& arguments) {
  Value position = find<kFrom>(self, arguments);
  if (position.integer() < 0) raise("{}() did not find the substring", arguments.callee);
  return position;
}

Value count_in_text(const Value& self, const Arguments& arguments) {
  const auto [needle, start, end] = arguments.bind({{"sub"}, {"start", Value()}, {"end", Value()}});
  const Value text = window(self, start, end);
  if (needle.string().empty()) return text.length() + 1;
  std::size_t matches = 0;
  for (std::size_t at = 0; (at = find_first(text.string(), needle.string(), at)) != kNotFound; ++matches) {
    at += needle.string().size();
  }
  return matches;
}

Value replace_in_text(const Value& self, const Arguments& arguments) {
  const auto [old, replacement, count] = arguments.bind({{"old"}, {"new"}, {"count", -1}});
  std::string_view rest = self.string();
  TextBuilder out;
  for (std::size_t done = 0; done < to_limit(count); ++done) {
    // The empty string matches before each character and at the end.
    const bool steps = old.string().empty() && done > 0;
    if (steps && rest.empty()) break;
    const std::size_t at = find_first(rest, old.string(), steps ? character_offset(rest, 1) : 0);
    if (at == kNotFound) break;
    out << rest.substr(0, at) << replacement.string();
    rest.remove_prefix(at + old.string().size());
  }
  return like(self, (out << rest).take());
}

// Removes and returns what lies on side `kFrom` of the gap [begin, end), and removes the gap too.
template <Side kFrom>
std::string_view cut(std::string_view& text, std::size_t begin, std::size_t end) {
  const std::string_view before = text.substr(0, begin);
  const std::string_view after = text.substr(end);
  text = kFrom == Side::kLeft ? after : before;
  return kFrom == Side::kLeft ? before : after;
}

template <Side kFrom>
Items split_at(std::string_view text, std::string_view separator, std::size_t limit) {
  Items pieces;
  for (std::size_t at = 0; pieces.size() < limit && (at = search<kFrom>(text, separator)) != kNotFound;) {
    pieces.emplace_back(cut<kFrom>(text, at, at + separator.size()));
  }
  pieces.emplace_back(text);
  return pieces;
}

template <Side kFrom>
Items split_words(std::string_view text, std::size_t limit) {
  constexpr auto kPop = kFrom == Side::kLeft ? pop_front : pop_back;
  Items words;
  for (text = strip(text, kFrom); !text.empty() && words.size() < limit; text = strip(text, kFrom)) {
    std::size_t size = 0;
    for (std::string_view rest = text; !rest.empty() && !is_space(kPop(rest));) size = text.size() - rest.size();
    const std::size_t edge = kFrom == Side::kLeft ? size : text.size() - size;
    words.emplace_back(cut<kFrom>(text, edge, edge));
  }
  if (!text.empty()) words.emplace_back(text);
  return words;
}

template <Side kFrom>
Value split(const Value& self, const Arguments& arguments) {
  const auto [separator, count] = arguments.bind({{"sep", Value()}, {"maxsplit", -1}});
  Items pieces = separator.is_none() ? split_words<kFrom>(self.string(), to_limit(count))
                                     : split_at<kFrom>(self.string(), separator_text(separator), to_limit(count));
  if (kFrom == Side::kRight) std::reverse(pieces.begin(), pieces.end());
  return Value::list(std::move(pieces));
}

template <Side kFrom>
Value partition(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.only("sep");
  const Items pieces = split_at<kFrom>(self.string(), separator_text(separator), 1);
  Items parts = pieces.size() == 2 ? Items{pieces[0], separator, pieces[1]} : Items{self, "", ""};
  if (kFrom == Side::kRight) std::swap(parts[0], parts[2]);
  return Value::tuple(std::move(parts));
}

Value splitlines(const Value& self, const Arguments& arguments) {
  const auto [keep_ends] = arguments.bind({{"keepends", false}});
  Items lines;
  for (const std::string_view line : split_lines(self.string(), keep_ends.truthy())) lines.emplace_back(line);
  return Value::list(std::move(lines));
}

Value join_with_text(const Value& self, const Arguments& arguments) {
  const Value pieces = iterate(arguments.only("iterable"));
  Budget::spend(pieces.length());
  TextBuilder out;
  for (std::string_view separator; const Value& piece : pieces.items()) {
    out << std::exchange(separator, self.string()) << piece.string();
  }
  return out.take();
}

std::size_t gap_to(const Value& width, const Value& text) {
  return std::max<std::int64_t>(width.index() - static_cast<std::int64_t>(text.length()), 0);
}

template <Side kPadded>
Value pad(const Value& self, const Arguments& arguments) {
  const auto [width, fill] = arguments.bind({{"width"}, {"fillchar", " "}});
  if (fill.length() != 1) raise("{}() fills with exactly one character", arguments.callee);
  const std::size_t gap = gap_to(width, self);
  // Python puts an odd space on the left only when the width is odd too.
  const std::size_t half = gap / 2 + (gap & width.index() & 1);
  const std::size_t before = kPadded == Side::kBoth ? half : kPadded == Side::kLeft ? gap : 0;
  TextBuilder out;
  out.repeat(fill.string(), before);
  (out << self.string()).repeat(fill.string(), gap - before);
  return out.take();
}

Value zfill(const Value& self, const Arguments& arguments) {
  const std::string_view text = self.string();
  const std::size_t sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  TextBuilder out;
  (out << text.substr(0, sign)).repeat("0", gap_to(arguments.only("width"), self));
  return (out << text.substr(sign)).take();
}

Value expandtabs(const Value& self, const Arguments& arguments) {
  const std::int64_t size = arguments.bind({{"tabsize", 8}})[0].index();
  TextBuilder out;
  std::int64_t column = 0;
  for (std::string_view rest = self.string(); !rest.empty();) {
    const char32_t character = pop_front(rest);
    if (character != '\t') {
      out << encode(character);
    } else if (size > 0) {
      out.repeat(" ", size - column % size);
    }
    column = character == '\t' || character == '\n' || character == '\r' ? 0 : column + 1;
  }
  return out.take();
}

Value format_text(const Value& self, const Arguments& arguments) {
  return format_with_braces(self.string(), arguments);
}

Value format_map(const Value& self, const Arguments& arguments) {
  Arguments named;
  named.keywords.update(arguments.only("mapping").dict());
  return format_with_braces(self.string(), named);
}

}  // namespace

const BuiltinTable& string_methods() {
  static const BuiltinTable kTable = {
      {"capitalize", convert<capitalize>},
      {"casefold", convert<casefold>},
      {"center", pad<Side::kBoth>},
      {"count", count_in_text},
      {"endswith", test_affix<Side::kRight>},
      {"expandtabs", expandtabs},
      {"find", find<Side::kLeft>},
      {"format", format_text},
      {"format_map", format_map},
      {"index", index<Side::kLeft>},
      {"isalnum", all_characters<is_alphanumeric>},
      {"isalpha", all_characters<is_alpha>},
      {"isascii", all_characters<is_ascii, true>},
      {"isdecimal", all_characters<is_decimal>},
      {"isdigit", all_characters<is_digit>},
      {"islower", is_in_case<to_lower>},
      {"isnumeric", all_characters<is_numeric>},
      {"isprintable", all_characters<is_printable, true>},
      {"isspace", all_characters<is_space>},
      {"istitle", is_in_case<to_title>},
      {"isupper", is_in_case<to_upper>},
      {"join", join_with_text},
      {"ljust", pad<Side::kRight>},
      {"lower", convert<to_lower>},
      {"lstrip", strip_method<Side::kLeft>},
      {"partition", partition<Side::kLeft>},
      {"removeprefix", remove_affix<Side::kLeft>},
      {"removesuffix", remove_affix<Side::kRight>},
      {"replace", replace_in_text},
      {"rfind", find<Side::kRight>},
      {"rindex", index<Side::kRight>},
      {"rjust", pad<Side::kLeft>},
      {"rpartition", partition<Side::kRight>},
      {"rsplit", split<Side::kRight>},
      {"rstrip", strip_method<Side::kRight>},
      {"split", split<Side::kLeft>},
      {"splitlines", splitlines},
      {"startswith", test_affix<Side::kLeft>},
      {"strip", strip_method<Side::kBoth>},
      {"swapcase", convert<swap_case>},
      {"title", convert<to_title>},
      {"upper", convert<to_upper>},
      {"zfill", zfill},
  };
  return kTable;
}

}  // namespace outrider::jinja
