#include "options/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/error.h"
#include "base/lower_case.h"
#include "base/parse_json.h"

namespace outrider {
namespace {

std::string text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// A list of one stands for its item.
const Json& only_item(const Json& value) { return value.is_array() && value.size() == 1 ? value.front() : value; }

// Python and YAML also allow a plus sign, and underscores between digits.
std::string plain_number(std::string_view text) {
  const auto is_digit = [&](std::size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '9'; };
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool is_spare =
        at == 0 ? text[at] == '+' && !text.starts_with("+-") : text[at] == '_' && is_digit(at - 1) && is_digit(at + 1);
    if (!is_spare) plain += text[at];
  }
  return plain;
}

template <typename Number>
std::optional<Number> parse_number(std::string_view spelling) {
  const std::string text = plain_number(spelling);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// Converts one value to the type of an option's field.
class Converter {
 public:
  Converter(const Option& option, const Json& value, std::string_view label)
      : option_(option), value_(value), label_(label), text_(text_of(value)) {}

  void operator()(std::monostate) const {}
  void operator()(bool* field) const { *field = to_boolean(value_, label_); }
  void operator()(std::int64_t* field) const { *field = integer(); }

  void operator()(int* field) const {
    const std::int64_t number = integer();
    check_range(static_cast<double>(number), std::numeric_limits<int>::min(), std::numeric_limits<int>::max());
    *field = static_cast<int>(number);
  }

  void operator()(double* field) const {
    const std::optional<double> number = parse_real(text_);
    if (!number || !std::isfinite(*number)) refuse("a number");
    check_range(*number, option_.min, option_.max);
    *field = *number;
  }

  void operator()(std::string* field) const {
    if (option_.syntax == Option::Syntax::kOptionalValue && parse_boolean(text_)) return;
    if (option_.syntax == Option::Syntax::kJson) {
      *field = text_of(to_object(value_, label_));
    } else if (!option_.choices.empty()) {
      *field = lower_case(text_);
      if (std::find(option_.choices.begin(), option_.choices.end(), *field) == option_.choices.end()) {
        refuse(fmt::format("one of {}", fmt::join(option_.choices, ", ")));
      }
    } else {
      if (value_.is_structured() || value_.is_boolean()) refuse("text");
      *field = text_;
    }
  }

  void operator()(std::vector<std::string>* field) const {
    field->clear();
    const Json list = option_.syntax == Option::Syntax::kJsonList ? unpacked() : value_;
    for (const Json& item : list) {  // A single value iterates as a list of one.
      const bool is_entry = item.is_object() && option_.name == "lora-modules";
      if (value_.is_object() || (item.is_structured() && !is_entry)) fail("{} must be text or a list of texts", label_);
      field->push_back(is_entry ? item.dump() : text_of(item));
      if (field->back().empty()) fail("{} must not be empty", label_);
    }
  }

  template <typename T>
  void operator()(std::optional<T>* field) const {
    if (text_ == "None" || text_.empty()) return field->reset();
    (*this)(&field->emplace());
  }

 private:
  Json unpacked() const {
    const std::string word = text_of(only_item(value_));
    const std::size_t start = word.find_first_not_of(" \t\n");
    return start != std::string::npos && word[start] == '[' ? parse_json(word, label_) : value_;
  }

  std::int64_t integer() const {
    const bool is_size = option_.syntax == Option::Syntax::kSize;
    if (is_size && text_ == "auto" && option_.min == EngineOptions::kFitToCache) return EngineOptions::kFitToCache;
    const std::optional<std::int64_t> number = is_size ? parse_size(text_) : parse_integer(text_);
    if (!number) refuse(is_size ? "a size, such as 8192, 8K (8192) or 8k (8000)" : "an integer");
    if (is_size && *number == 0 && option_.min != 0) refuse("positive");
    check_range(static_cast<double>(*number), option_.min, option_.max);
    return *number;
  }

  void check_range(double number, double min, double max) const {
    if (number < min) refuse(fmt::format("at least {}", min));
    if (number > max) refuse(fmt::format("at most {}", max));
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail("{} must be {}, not '{}'", label_, expected, text_);
  }

  const Option& option_;
  const Json& value_;
  std::string_view label_;
  std::string text_;
};

// Python's word for a value that was not given, except as a list's item or where "none" is a choice.
bool keeps_default(const Option& option, const Json& value) {
  return value == "None" && !std::holds_alternative<std::vector<std::string>*>(option.field) &&
         std::ranges::find(option.choices, "none") == option.choices.end();
}

}  // namespace

void store(const Option& option, const Json& value, std::string_view label) {
  if (keeps_default(option, value)) return;
  std::visit(Converter(option, value, label), option.field);
}

bool is_neutral(const Option& option, const Json& value, std::string_view label) {
  if (option.syntax == Option::Syntax::kSwitch) return !to_boolean(value, label);
  const std::string text = text_of(only_item(value));
  if (value.empty() || text.empty() || text == "None" || text == "{}" || text == "[]") return true;
  const std::optional<double> number = parse_real(text);
  return std::any_of(option.choices.begin(), option.choices.end(), [&](std::string_view neutral) {
    return text == neutral || (number && number == parse_real(neutral));
  });
}

bool to_boolean(const Json& value, std::string_view label) {
  const std::string text = text_of(value);
  if (text == "0" || text == "1") return text == "1";
  const std::optional<bool> boolean = parse_boolean(text);
  if (!boolean) fail("{} must be true or false, not '{}'", label, text);
  return *boolean;
}

Json to_object(const Json& value, std::string_view label) {
  // vLLM 0.6 has counts as image=4,video=0.
  static const std::regex kCounts(R"(\w{1,32}=\d{1,9}(, ?\w{1,32}=\d{1,9}){0,8})");
  if (value.is_string() && std::regex_match(value.get<std::string>(), kCounts))
    return Json::parse('{' + std::regex_replace(value.get<std::string>(), std::regex(R"((\w+)=0*(\d))"), R"("$1":$2)") +
                       '}');
  Json object = value.is_string() ? parse_json(value.get<std::string>(), label) : value;
  if (!object.is_object()) fail("{} must be a JSON object, not '{}'", label, text_of(value));
  return object;
}

std::optional<std::int64_t> parse_integer(std::string_view text) { return parse_number<std::int64_t>(text); }

std::optional<double> parse_real(std::string_view text) { return parse_number<double>(text); }

std::optional<std::int64_t> parse_size(std::string_view text) {
  const std::size_t suffix = text.empty() ? std::string_view::npos : std::string_view("kmgtKMGT").find(text.back());
  if (suffix == std::string_view::npos) return parse_integer(text);
  const std::optional<double> count = parse_real(text.substr(0, text.size() - 1));
  if (!count) return std::nullopt;
  const double size = *count * std::pow(suffix < 4 ? 1000 : 1024, suffix % 4 + 1);
  if (!(std::abs(size) < 0x1p62)) return std::nullopt;
  return std::llround(size);
}

std::optional<bool> parse_boolean(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

Json yaml_value(std::string_view text) {
  if (const std::optional<bool> boolean = parse_boolean(text)) return *boolean;
  // A leading zero is left to mean text, such as a revision, because YAML's versions disagree on what number it is.
  if (text.starts_with('0') && !text.starts_with("0.")) return json_or_text(text);
  if (const std::optional<std::int64_t> integer = parse_integer(text)) return *integer;
  const std::optional<double> real = parse_real(text);
  return real && std::isfinite(*real) && text.find('.') != std::string_view::npos ? Json(*real) : json_or_text(text);
}

Json json_or_text(std::string_view text) {
  try {
    return parse_json(text, "the value");
  } catch (const Error&) {
    return std::string(text);
  }
}

}  // namespace outrider
