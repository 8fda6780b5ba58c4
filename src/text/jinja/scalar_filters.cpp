// The filters that take one string, number or other single value.
#include <algorithm>
#include <cmath>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace outrider::jinja {
namespace {

// Applies the string method that has the filter's name.
Value same_as_method(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  return call_method(stringify(value), arguments.callee);
}

Value trim(const Value& value, const Arguments& arguments) {
  return call_method(stringify(value), "strip", {arguments.bind({{"chars", Value()}})[0]});
}

Value center(const Value& value, const Arguments& arguments) {
  return call_method(stringify(value), "center", {arguments.bind({{"width", 80}})[0]});
}

Value replace(const Value& value, const Arguments& arguments) {
  const auto [old, replacement, count] = arguments.bind({{"old"}, {"new"}, {"count", Value()}});
  return call_method(to_text(value), "replace", {stringify(old), stringify(replacement), count.is_none() ? -1 : count});
}

// Unlike str.title(), this starts a word only after a space, hyphen or opening bracket.
Value title(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  const std::string text = to_text(value);
  TextBuilder out;
  bool starts_word = true;
  for (std::string_view rest = text; !rest.empty();) {
    const char32_t character = pop_front(rest);
    out << (starts_word ? to_upper(encode(character)) : to_lower(encode(character)));
    starts_word = is_space(character) || std::u32string_view(U"-({[<").find(character) != kNotFound;
  }
  return out.take();
}

std::string indentation(const Value& width) {
  return to_text(width.is_string() ? width : binary_operator("*")(" ", width));
}

Value indent(const Value& value, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind({{"width", 4}, {"first", false}, {"blank", false}});
  const std::string prefix = indentation(width);
  const std::string text = value.string() + "\n";
  TextBuilder out;
  bool is_first = true;
  for (const std::string_view line : split_lines(text)) {
    const bool indents = is_first ? first.truthy() : !line.empty() || blank.truthy();
    out << (is_first ? "" : "\n") << (indents ? std::string_view(prefix) : "") << line;
    is_first = false;
  }
  return out.take();
}

Value truncate(const Value& value, const Arguments& arguments) {
  const auto [length, kill_words, end, leeway] =
      arguments.bind({{"length", 255}, {"killwords", false}, {"end", "..."}, {"leeway", Value()}});
  const std::int64_t room = length.index() - static_cast<std::int64_t>(end.length());
  if (room < 0) raise("truncate() needs a length of at least {}", end.length());
  if (std::cmp_less_equal(value.length(), length.index() + (leeway.is_none() ? 5 : leeway.index()))) return value;
  const Value kept = get_slice(value, {}, room, {});
  return add(kill_words.truthy() ? kept : call_method(kept, "rsplit", {" ", 1}).items()[0], end);
}

Value wordcount(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  const std::string text = to_text(value);
  std::size_t words = 0;
  bool in_word = false;
  for (std::string_view rest = text; !rest.empty();) {
    const bool was_in_word = std::exchange(in_word, is_word(pop_front(rest)));
    if (in_word && !was_in_word) ++words;
  }
  return words;
}

// The size in bytes of the first piece that wrapping keeps whole: a run of spaces, or a word up to a hyphen.
std::size_t first_chunk(std::string_view text, bool break_on_hyphens) {
  const auto is_gap = [](char32_t c) { return c == ' ' || c == '\t'; };
  const bool in_gap = is_gap(text.front());
  int letters = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t size = text.size() - rest.size();
    const char32_t character = pop_front(rest);
    if (is_gap(character) != in_gap) return size;
    if (std::string_view next = rest; break_on_hyphens && character == '-' && letters >= 2 && next.size() >= 2 &&
                                      is_alpha(pop_front(next)) && !next.empty() && is_alpha(pop_front(next))) {
      return size + 1;
    }
    letters = is_alpha(character) ? letters + 1 : 0;
  }
  return text.size();
}

// The size in bytes of as many chunks as fit in `width` characters.
std::size_t first_line(std::string_view text, std::size_t width, bool break_long_words, bool break_on_hyphens) {
  std::size_t size = 0;
  for (std::size_t room = width; size < text.size();) {
    const std::string_view chunk = text.substr(size, first_chunk(text.substr(size), break_on_hyphens));
    const std::size_t length = count_characters(chunk);
    if (length > width && break_long_words) return size + character_offset(chunk, room);
    if (length > room) return size > 0 ? size : chunk.size();
    size += chunk.size();
    room -= length;
  }
  return size;
}

Value wordwrap(const Value& value, const Arguments& arguments) {
  const auto [width, break_long_words, line_end, break_on_hyphens] =
      arguments.bind({{"width", 79}, {"break_long_words", true}, {"wrapstring", Value()}, {"break_on_hyphens", true}});
  if (width.index() <= 0) raise("wordwrap() needs a positive width");
  Items lines;
  for (std::string_view rest : split_lines(value.string())) {
    do {
      const std::size_t size = first_line(rest, width.index(), break_long_words.truthy(), break_on_hyphens.truthy());
      lines.emplace_back(strip(rest.substr(0, size), Side::kRight, " \t"));
      rest = strip(rest.substr(size), Side::kLeft, " \t");
    } while (!rest.empty());
  }
  return call_method(line_end.is_none() ? "\n" : line_end, "join", {Value::list(std::move(lines))});
}

Value format(const Value& value, const Arguments& arguments) {
  if (arguments.keywords.size() == 0) return format_with_percent(to_text(value), Value::tuple(arguments.positional));
  if (!arguments.positional.empty()) raise("format() takes positional or keyword arguments, not both");
  Dict named;
  named.update(arguments.keywords);
  return format_with_percent(to_text(value), std::move(named));
}

std::string quote_for_url(const Value& value, bool in_query) {
  const std::string text = to_text(value);
  Budget::spend(text.size());
  TextBuilder out;
  for (const unsigned char byte : text) {
    const bool is_plain = byte < 0x80 && (is_word(byte) || byte == '.' || byte == '-' || byte == '~');
    if (is_plain || (byte == '/' && !in_query)) {
      out << encode(byte);
    } else {
      out << (byte == ' ' && in_query ? "+" : fmt::format("%{:02X}", byte));
    }
  }
  return out.take();
}

Value urlencode(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  if (value.is_string() || !is_iterable(value)) return quote_for_url(value, /*in_query=*/false);
  const Value pairs = value.is_dict() ? Value::list(pairs_of(value.dict())) : iterate(value);
  TextBuilder out;
  for (std::string_view separator; const Value& pair : pairs.items()) {
    out << std::exchange(separator, "&") << quote_for_url(get_item(pair, 0), /*in_query=*/true) << "="
        << quote_for_url(get_item(pair, 1), /*in_query=*/true);
  }
  return out.take();
}

// Transformers' own filter, which unlike Jinja's leaves HTML and the order of keys alone.
Value tojson(const Value& value, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      arguments.bind({{"ensure_ascii", false}, {"indent", Value()}, {"separators", Value()}, {"sort_keys", false}});
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (!indent.is_none()) {
    style.indent = indentation(indent);
    style.item_separator = ",";
  }
  if (!separators.is_none()) {
    style.item_separator = to_text(get_item(separators, 0).string());
    style.key_separator = to_text(get_item(separators, 1).string());
  }
  return to_json(value, style);
}

std::optional<double> to_float(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.number();
  return value.is_string() ? parse_float(value.string()) : std::nullopt;
}

Value float_filter(const Value& value, const Arguments& arguments) {
  const auto [fallback] = arguments.bind({{"default", 0.0}});
  const std::optional<double> number = to_float(value);
  return number ? Value(*number) : fallback;
}

Value int_filter(const Value& value, const Arguments& arguments) {
  const auto [fallback, base] = arguments.bind({{"default", 0}, {"base", 10}});
  if (value.is_integral()) return value.integer();
  if (value.is_string()) {
    if (const auto integer = parse_integer(value.string(), static_cast<int>(base.index()))) return *integer;
  }
  const std::optional<double> number = to_float(value);
  return number && std::isfinite(*number) ? Value(truncate_to_integer(*number)) : fallback;
}

Value round(const Value& value, const Arguments& arguments) {
  const auto [precision, method] = arguments.bind({{"precision", 0}, {"method", "common"}});
  if (method.string() == "common") return round_half_even(value, precision.index());
  if (method.string() != "ceil" && method.string() != "floor") raise("round()'s method must be common, ceil or floor");
  const double scale = std::pow(10.0, precision.number());
  const double scaled = value.number() * scale;
  return static_cast<double>(truncate_to_integer(method.string() == "ceil" ? std::ceil(scaled) : std::floor(scaled))) /
         scale;
}

Value filesizeformat(const Value& value, const Arguments& arguments) {
  const bool binary = arguments.bind({{"binary", false}})[0].truthy();
  const double base = binary ? 1024 : 1000;
  double size = value.is_string() ? parse_float(value.string()).value_or(NAN) : value.number();
  if (size == 1) return "1 Byte";
  if (!(size >= base)) return fmt::format("{} Bytes", truncate_to_integer(size));
  std::string_view prefixes = binary ? "KMGTPEZY" : "kMGTPEZY";
  for (size /= base; size >= base && prefixes.size() > 1; size /= base) prefixes.remove_prefix(1);
  return fmt::format("{:.1f} {}{}B", size, prefixes.front(), binary ? "i" : "");
}

Value default_filter(const Value& value, const Arguments& arguments) {
  const auto [fallback, when_false] = arguments.bind({{"default_value", ""}, {"boolean", false}});
  return value.is_undefined() || (when_false.truthy() && !value.truthy()) ? fallback : value;
}

Value attr(const Value& value, const Arguments& arguments) {
  const Value name = arguments.only("name");
  return find_attribute(value, name.string()).value_or(Value::undefined("there is no attribute " + repr(name)));
}

Value absolute(const Value& value) {
  return value.is_integral() ? Value(std::max(value.integer(), -value.integer())) : Value(std::abs(value.number()));
}

Value safe(const Value& value) { return Value::markup(to_text(value)); }
Value force_escape(const Value& value) { return Value::markup(escape_html(to_text(value))); }
Value escape(const Value& value) { return value.is_markup() ? value : force_escape(value); }
Value pprint(const Value& value) { return repr(value, /*sort_keys=*/true); }

}  // namespace

const BuiltinTable& scalar_filters() {
  static const BuiltinTable kTable = {
      {"abs", without_arguments<absolute>},
      {"attr", attr},
      {"capitalize", same_as_method},
      {"center", center},
      {"d", default_filter},
      {"default", default_filter},
      {"e", without_arguments<escape>},
      {"escape", without_arguments<escape>},
      {"filesizeformat", filesizeformat},
      {"float", float_filter},
      {"forceescape", without_arguments<force_escape>},
      {"format", format},
      {"indent", indent},
      {"int", int_filter},
      {"lower", same_as_method},
      {"pprint", without_arguments<pprint>},
      {"replace", replace},
      {"round", round},
      {"safe", without_arguments<safe>},
      {"string", without_arguments<stringify>},
      {"title", title},
      {"tojson", tojson},
      {"trim", trim},
      {"truncate", truncate},
      {"upper", same_as_method},
      {"urlencode", urlencode},
      {"wordcount", wordcount},
      {"wordwrap", wordwrap},
  };
  return kTable;
}

}  // namespace outrider::jinja
