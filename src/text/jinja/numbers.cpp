#include "text/jinja/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "text/jinja/error.h"
#include "text/jinja/strings.h"

namespace outrider::jinja {
namespace {

struct Numeral {
  bool negative = false;
  std::string digits;  // In lower case and without separators. Empty if the numeral is malformed.
};

Numeral read_numeral(std::string_view text) {
  text = strip(text);
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  if (text.starts_with('-') || text.starts_with('_') || text.ends_with('_') || text.find("__") != kNotFound) return {};
  std::string digits = to_lower(text);
  std::erase(digits, '_');
  return {negative, std::move(digits)};
}

int base_of_prefix(std::string_view digits) {
  return digits.starts_with("0x") ? 16 : digits.starts_with("0o") ? 8 : digits.starts_with("0b") ? 2 : 0;
}

}  // namespace

std::optional<Int> parse_integer(std::string_view text, int base) {
  constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyz";
  auto [negative, digits] = read_numeral(text);
  if (const int prefixed = base_of_prefix(digits); prefixed != 0 && (base == 0 || base == prefixed)) {
    base = prefixed;
    digits.erase(0, 2);
  }
  if (base == 0) base = 10;
  if (digits.empty() || base < 2 || base > std::ssize(kDigits)) return std::nullopt;
  Int value = 0;
  for (const char character : digits) {
    const std::size_t digit = kDigits.substr(0, base).find(character);
    if (digit == kNotFound || __builtin_mul_overflow(value, base, &value) ||
        __builtin_add_overflow(value, digit, &value)) {
      return std::nullopt;
    }
  }
  return negative ? -value : value;
}

std::optional<double> parse_float(std::string_view text) {
  const auto [negative, digits] = read_numeral(text);
  const char* const end = digits.data() + digits.size();
  double value = 0;
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  if (error == std::errc::invalid_argument || stop != end) return std::nullopt;
  if (error == std::errc::result_out_of_range) value = digits.find("e-") != kNotFound ? 0 : HUGE_VAL;
  return negative ? -value : value;
}

Int truncate_to_integer(double number) {
  if (std::isnan(number) || std::abs(number) >= 0x1p127) raise("{} cannot be made an integer", number);
  return static_cast<Int>(number);
}

Value round_half_even(const Value& number, std::int64_t digits) {
  constexpr std::int64_t kMaxExponent = 308;
  if (digits < 0) {
    const double unit = std::pow(10.0, std::min(-digits, kMaxExponent));
    const double rounded = std::nearbyint(number.number() / unit) * unit;
    return number.is_integral() ? Value(truncate_to_integer(rounded)) : Value(rounded);
  }
  if (number.is_integral()) return number.integer();
  // Through text, because scaling by a power of ten would round twice.
  return parse_float(fmt::format("{:.{}f}", number.number(), std::min(digits, kMaxExponent))).value_or(NAN);
}

}  // namespace outrider::jinja
