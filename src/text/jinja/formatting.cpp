#include "text/jinja/formatting.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "text/jinja/access.h"
#include "text/jinja/error.h"
#include "text/jinja/numbers.h"
#include "text/jinja/printing.h"

namespace outrider::jinja {
namespace {

// More than any double has.
constexpr std::size_t kMaxFloatDigits = 1100;

// How to print one value, whichever of the two syntaxes said so. A zero means "not given".
struct Spec {
  std::string fill = " ";
  char align = 0;
  char sign = 0;
  bool alternate = false;
  std::size_t width = 0;
  char grouping = 0;
  std::optional<std::size_t> precision;
  char type = 0;
};

bool is_one_of(char c, std::string_view choices) { return choices.find(c) != kNotFound; }

// Removes and returns the first character if it is one of `choices`.
char accept(std::string_view& text, std::string_view choices) {
  if (text.empty() || !is_one_of(text.front(), choices)) return 0;
  return static_cast<char>(pop_front(text));
}

std::string_view take_until(std::string_view& text, std::string_view ends) {
  const std::string_view taken = text.substr(0, text.find_first_of(ends));
  Budget::spend(taken.size() / 4);
  text.remove_prefix(taken.size());
  return taken;
}

std::size_t take_count(std::string_view& text) {
  std::size_t count = 0;
  while (const char digit = accept(text, "0123456789")) count = std::min(count * 10 + (digit - '0'), kMaxMemoryBytes);
  return count;
}

void write_padded(TextBuilder& out, std::string_view prefix, std::string_view body, const Spec& spec, char align) {
  if (spec.align != 0) align = spec.align;
  const std::size_t gap = spec.width - std::min(spec.width, prefix.size() + count_characters(body));
  const std::size_t before = align == '<' ? 0 : align == '^' ? gap / 2 : gap;
  if (align == '=') out << prefix;
  out.repeat(spec.fill, before);
  if (align != '=') out << prefix;
  (out << body).repeat(spec.fill, gap - before);
}

void write_text(TextBuilder& out, std::string_view text, const Spec& spec) {
  write_padded(out, "", spec.precision ? text.substr(0, character_offset(text, *spec.precision)) : text, spec, '<');
}

std::string integer_digits(Int magnitude, const Spec& spec) {
  const char type = is_one_of(spec.type, "boxX") ? spec.type : 'd';
  const std::string digits = fmt::format(fmt::runtime(std::string("{:") + type + "}"), magnitude);
  const std::size_t wanted = spec.precision.value_or(0);
  Budget::check_room(wanted);
  return std::string(wanted - std::min(wanted, digits.size()), '0') + digits;
}

std::string float_digits(double magnitude, const Spec& spec) {
  if (spec.type == 0 && !spec.precision) return repr(magnitude);
  const std::size_t precision = spec.precision.value_or(6);
  if (precision > kMaxFloatDigits) raise("a format asks for more than {} digits", kMaxFloatDigits);
  Budget::spend(precision);
  if (spec.type == '%') return fmt::format("{:.{}f}%", magnitude * 100, precision);
  const std::string pattern =
      fmt::format("{{:{}.{}{}}}", spec.alternate ? "#" : "", precision, spec.type != 0 ? spec.type : 'g');
  const std::string digits = fmt::format(fmt::runtime(pattern), magnitude);
  return spec.type == 0 && digits.find_first_not_of("0123456789") == kNotFound ? digits + ".0" : digits;
}

void write_number(TextBuilder& out, const Value& value, const Spec& spec) {
  const bool as_float = is_one_of(spec.type, "eEfFgG%") || (spec.type == 0 && !value.is_integral());
  std::string prefix = std::signbit(value.number()) ? "-" : spec.sign == '+' ? "+" : spec.sign == ' ' ? " " : "";
  const bool has_radix = is_one_of(spec.type, "boxX");
  if (spec.alternate && has_radix) prefix += {'0', spec.type};
  std::string digits = as_float ? float_digits(std::abs(value.number()), spec)
                                : integer_digits(std::max(value.integer(), -value.integer()), spec);
  if (spec.grouping != 0) {
    const std::size_t group = has_radix ? 4 : 3;
    std::size_t end = has_radix ? digits.size() : std::min(digits.find_first_not_of("0123456789"), digits.size());
    for (; end > group; end -= group) digits.insert(end - group, 1, spec.grouping);
  }
  write_padded(out, prefix, digits, spec, '>');
}

std::string to_character(const Value& value) {
  if (value.is_string() && value.length() == 1) return value.string();
  return encode(static_cast<char32_t>(std::clamp<Int>(value.integer(), -1, 0x110000)));
}

class PercentFormatter {
 public:
  PercentFormatter(std::string_view pattern, const Value& values)
      : rest_(pattern), values_(values), positional_(values.is_tuple() ? values : Value::tuple({values})) {}

  std::string run() {
    while (!rest_.empty()) {
      if (accept(rest_, "%") == 0) {
        out_ << take_until(rest_, "%");
      } else if (accept(rest_, "%") != 0) {
        out_ << "%";
      } else {
        write_field();
      }
    }
    const bool may_go_unused = values_.is_dict() || values_.is_list() || values_.is_undefined();
    if (used_ < positional_.length() && !may_go_unused) raise("the format has fewer fields than values");
    return out_.take();
  }

 private:
  Value next_value() {
    if (used_ == positional_.length()) raise("the format has more fields than values");
    return positional_.items()[used_++];
  }

  std::optional<Value> read_named_value() {
    if (accept(rest_, "(") == 0) return std::nullopt;
    const std::string_view name = take_until(rest_, ")");
    accept(rest_, ")");
    const Value* value = values_.dict().find_name(name);
    if (value == nullptr) raise("the format has no value for '{}'", name);
    return *value;
  }

  std::size_t read_count() { return accept(rest_, "*") != 0 ? std::abs(next_value().index()) : take_count(rest_); }

  Spec read_spec() {
    Spec spec{.align = '>'};
    bool zeros = false;
    while (const char flag = accept(rest_, "-+ #0")) {
      if (flag == '-') spec.align = '<';
      if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
      spec.alternate |= flag == '#';
      zeros |= flag == '0';
    }
    spec.width = read_count();
    if (accept(rest_, ".") != 0) spec.precision = read_count();
    accept(rest_, "hlL");
    spec.type = accept(rest_, "srcdiuoxXeEfFgG");
    if (spec.type == 0) raise("a '%' in the format is not followed by a known type");
    if (zeros && spec.align == '>' && !is_one_of(spec.type, "src")) {
      spec.fill = "0";
      spec.align = '=';
    }
    return spec;
  }

  void write_field() {
    const std::optional<Value> named = read_named_value();
    const Spec spec = read_spec();
    const Value value = named ? *named : next_value();
    if (spec.type == 's') return write_text(out_, to_text(value), spec);
    if (spec.type == 'r') return write_text(out_, repr(value), spec);
    if (spec.type == 'c') return write_text(out_, to_character(value), spec);
    const bool truncates = is_one_of(spec.type, "diu") && !value.is_integral();
    write_number(out_, truncates ? truncate_to_integer(value.number()) : value, spec);
  }

  TextBuilder out_;
  std::string_view rest_;
  Value values_;
  Value positional_;
  std::size_t used_ = 0;
};

Spec parse_brace_spec(std::string_view text, bool for_number) {
  const std::string_view whole = text;
  Spec spec;
  const std::size_t first_size = character_offset(text, 1);
  const bool has_fill = first_size < text.size() && is_one_of(text[first_size], "<>^=");
  if (has_fill) spec.fill = encode(pop_front(text));
  spec.align = accept(text, "<>^=");
  spec.sign = accept(text, "+- ");
  spec.alternate = accept(text, "#") != 0;
  if (accept(text, "0") != 0) {
    if (!has_fill) spec.fill = "0";
    if (spec.align == 0 && for_number) spec.align = '=';
  }
  spec.width = take_count(text);
  spec.grouping = accept(text, ",_");
  if (accept(text, ".") != 0) spec.precision = take_count(text);
  spec.type = accept(text, for_number ? "bcdoxXeEfFgG%" : "s");
  if (!text.empty()) raise("'{}' is not a format for a {}", whole, for_number ? "number" : "string");
  return spec;
}

class BraceFormatter {
 public:
  explicit BraceFormatter(const Arguments& arguments) : arguments_(arguments) {}

  std::string run(std::string_view rest) {
    const Budget::Level level;
    TextBuilder out;
    while (!rest.empty()) {
      if (!is_one_of(rest.front(), "{}")) {
        out << take_until(rest, "{}");
      } else if (rest.starts_with("{{") || rest.starts_with("}}")) {
        out << rest.substr(0, 1);
        rest.remove_prefix(2);
      } else {
        write_field(out, take_field(rest));
      }
    }
    return out.take();
  }

 private:
  static std::string_view take_field(std::string_view& rest) {
    int open = 0;
    for (std::size_t i = 0; i < rest.size() && open >= 0; ++i) {
      Budget::spend();
      open += rest[i] == '{' ? 1 : rest[i] == '}' ? -1 : 0;
      if (open != 0) continue;
      const std::string_view field = rest.substr(1, i - 1);
      rest.remove_prefix(i + 1);
      return field;
    }
    raise("the format has an unmatched brace");
  }

  Value argument(std::string_view name) {
    const std::optional<Int> position = name.empty() ? Int{next_position_++} : parse_integer(name, 10);
    const bool is_given = position && *position >= 0 && *position < Int{arguments_.positional.size()};
    if (is_given) return arguments_.positional[static_cast<std::size_t>(*position)];
    const Value* keyword = arguments_.keywords.find_name(name);
    if (keyword == nullptr) raise("the format has no value for '{{{}}}'", name);
    return *keyword;
  }

  Value read_value(std::string_view& field) {
    Value value = argument(take_until(field, ".[!:"));
    while (const char step = accept(field, ".[")) {
      const std::string_view key = take_until(field, step == '.' ? ".[!:" : "]");
      accept(field, "]");
      const std::optional<Int> index = parse_integer(key, 10);
      value = step == '.' ? get_attribute(value, key) : get_item(value, index ? Value(*index) : Value(key));
    }
    if (accept(field, "!") == 0) return value;
    const char conversion = accept(field, "rs");
    if (conversion == 0) raise("a '!' in the format must be followed by 'r' or 's'");
    return conversion == 'r' ? repr(value) : to_text(value);
  }

  void write_field(TextBuilder& out, std::string_view field) {
    const Value value = read_value(field);
    accept(field, ":");
    if (field.empty()) return print(out, value);
    const Spec spec = parse_brace_spec(run(field), value.is_number());
    if (!value.is_number()) return write_text(out, value.string(), spec);
    if (spec.type == 'c') return write_padded(out, "", to_character(value), spec, '>');
    if (spec.precision && value.is_integral() && !is_one_of(spec.type, "eEfFgG%")) raise("an integer has no precision");
    write_number(out, value, spec);
  }

  const Arguments& arguments_;
  std::size_t next_position_ = 0;
};

}  // namespace

std::string format_with_percent(std::string_view pattern, const Value& values) {
  return PercentFormatter(pattern, values).run();
}

std::string format_with_braces(std::string_view pattern, const Arguments& arguments) {
  return BraceFormatter(arguments).run(pattern);
}

}  // namespace outrider::jinja
