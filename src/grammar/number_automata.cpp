#include "grammar/number_automata.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"

namespace outrider::grammar {
namespace {

// The first ten symbols are the digits.
enum NumberSymbol : std::uint8_t { kPoint = 10, kMinus, kPlus, kExponentMark, kNoPartOfNumber };
enum NumberPhase : std::uint8_t { kWholePart, kFraction, kExponent };

int order_of(int a, int b) { return (a > b ? 1 : 0) - (a < b ? 1 : 0); }

// `Reader` is a struct of ints, with `bool read(symbol, context)` and `bool accepts(context)`.
template <typename Reader, typename Context>
Dfa explore_reader(const Reader& start, const Context& context, Effort& effort) {
  using Fields = std::array<int, sizeof(Reader) / sizeof(int)>;
  const auto packed = [](const Reader& reader) {
    const auto fields = std::bit_cast<Fields>(reader);
    return DfaState(fields.begin(), fields.end());
  };
  const auto unpacked = [](const DfaState& state) {
    Fields fields{};
    std::ranges::copy(state, fields.begin());
    return std::bit_cast<Reader>(fields);
  };
  std::vector<CharSet> symbols;
  for (const char32_t letter : std::u32string_view(U"0123456789.-+")) symbols.emplace_back(letter, letter);
  symbols.push_back(CharSet::of(U"eE"));
  symbols.push_back(~CharSet::of(U"0123456789.-+eE"));
  const auto step = [&](const DfaState& state, int symbol) {
    Reader reader = unpacked(state);
    return symbol != kNoPartOfNumber && reader.read(symbol, context) ? packed(reader) : DfaState();
  };
  return explore(
      symbols, packed(start), step, [&](const DfaState& state) { return unpacked(state).accepts(context); }, effort);
}

struct Comparison {
  const Decimal& bound;
  Relation wanted;
};

// Compares magnitudes, and then significant digits.
struct ComparingReader {
  int phase = kWholePart;
  int sign = 1;
  int is_nonzero = 0;
  int magnitude = 0;
  int equal_digits = 0;
  int order = 0;  // Of the digits, once one has differed.
  int exponent_sign = 1;
  int exponent = 0;

  bool read(int symbol, const Comparison& comparison) {
    const Decimal& bound = comparison.bound;
    if (symbol == kMinus) (phase == kExponent ? exponent_sign : sign) = -1;
    if (symbol == kMinus || symbol == kPlus) return phase == kExponent ? exponent == 0 : is_nonzero == 0;
    if (phase == kExponent) return symbol < kPoint && (exponent = exponent * 10 + symbol) < 100;
    if (symbol == kExponentMark) {
      order = order_of_digits(bound);
      equal_digits = static_cast<int>(bound.digits.size());
      phase = kExponent;
      return magnitude == 1;
    }
    if (symbol == kPoint && phase == kFraction) return false;
    symbol == kPoint ? void(phase = kFraction) : read_digit(symbol, bound);
    // Where no exponent can follow, a magnitude that differs has decided.
    if (phase == kFraction && is_nonzero != 0 && magnitude != 1 && magnitude != bound.magnitude) {
      order = order_of(magnitude, bound.magnitude);
      magnitude = bound.magnitude;
      equal_digits = 0;
    }
    return true;
  }

  void read_digit(int digit, const Decimal& bound) {
    if (digit != 0) is_nonzero = 1;
    if (is_nonzero == 0) {
      if (phase == kFraction && magnitude >= std::min(bound.magnitude, 0)) --magnitude;
      return;
    }
    if (phase == kWholePart && magnitude <= std::max(bound.magnitude, 1)) ++magnitude;
    if (order != 0) return;
    const bool has_more = equal_digits < std::ssize(bound.digits);
    order = order_of(digit, has_more ? bound.digits[equal_digits] - '0' : 0);
    equal_digits = order != 0 ? 0 : equal_digits + (has_more ? 1 : 0);
  }

  int order_of_digits(const Decimal& bound) const {
    return order == 0 && equal_digits < std::ssize(bound.digits) ? -1 : order;
  }

  bool accepts(const Comparison& comparison) const {
    const auto& [bound, wanted] = comparison;
    int result = order_of(sign * is_nonzero, bound.digits.empty() ? 0 : bound.is_negative ? -1 : 1);
    if (result == 0 && is_nonzero != 0) {
      const int of_magnitudes = order_of(magnitude + exponent_sign * exponent, bound.magnitude);
      result = sign * (of_magnitudes != 0 ? of_magnitudes : order_of_digits(bound));
    }
    return result < 0 ? wanted.less : result == 0 ? wanted.equal : wanted.greater;
  }
};

// The number, moved by `decimals` places, must end in `zeros` zeros, and before them be a multiple of `modulus`.
struct Divisor {
  std::int64_t modulus;
  int decimals;
  int zeros;
};

struct DividingReader {
  int remainder = 0;  // Of the digits before those zeros.
  int zeros = 0;
  int decimals = -1;

  bool read(int symbol, const Divisor& divisor) {
    if (symbol == kPoint) decimals = 0;
    if (symbol >= kPoint) return symbol <= kMinus;
    if (decimals == divisor.decimals) return symbol == 0;
    if (decimals >= 0) ++decimals;
    push(symbol, divisor);
    return true;
  }

  void push(int digit, const Divisor& divisor) {
    if (digit == 0 && zeros < divisor.zeros) return void(++zeros);
    std::int64_t shifted = remainder;
    for (; digit != 0 && zeros > 0; --zeros) shifted = shifted * 10 % divisor.modulus;
    remainder = static_cast<int>((shifted * 10 + digit) % divisor.modulus);
  }

  bool accepts(const Divisor& divisor) const {
    DividingReader padded = *this;
    for (int place = std::max(decimals, 0); place < divisor.decimals; ++place) padded.push(0, divisor);
    return padded.remainder == 0 && padded.zeros == divisor.zeros;
  }
};

}  // namespace

Decimal::Decimal(const std::string& json_number) : is_negative(json_number.starts_with('-')) {
  const std::size_t mark = std::min(json_number.find_first_of("eE"), json_number.size());
  digits = json_number.substr(0, mark).substr(is_negative ? 1 : 0);
  magnitude = static_cast<int>(std::min(digits.find('.'), digits.size()));
  std::erase(digits, '.');
  const std::size_t first = std::min(digits.find_first_not_of('0'), digits.size());
  digits.erase(0, first);
  digits.erase(digits.find_last_not_of('0') + 1);
  magnitude += (mark < json_number.size() ? std::stoi(json_number.substr(mark + 1)) : 0) - static_cast<int>(first);
  if (digits.empty()) magnitude = 0;
}

Dfa numbers_compared_with(const Decimal& bound, Relation wanted, Effort& effort) {
  return explore_reader(ComparingReader(), Comparison{bound, wanted}, effort);
}

Dfa multiples_of(const Decimal& factor, Effort& effort) {
  if (factor.digits.size() > 5) fail("its factor has too many digits");
  const Divisor divisor{std::stoi(factor.digits), std::max(factor.decimals(), 0), std::max(-factor.decimals(), 0)};
  return explore_reader(DividingReader{.zeros = divisor.zeros}, divisor, effort);
}

}  // namespace outrider::grammar
