#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <new>

#include "base/error.h"
#include "text/tokenizer/oniguruma.h"

namespace outrider::tokenization {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> own(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return Owned<T>(object, release);
}

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

pcre2_code* compile(const std::string& expression) {
  // Oniguruma's ^ and $ always match at line ends.
  constexpr std::uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(code_units(expression), expression.size(), kOptions, &error, &offset, nullptr);
  if (code == nullptr) fail("{}", describe(error));
  // Where the host forbids generated code, this fails and matching is interpreted.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return code;
}

// A very long match outgrows the default stack and step limit. Both now grow with the text, so that only a pattern
// that backtracks without bound still fails. The stack is address space until it is used.
int match_with_more_room(const pcre2_code* code, std::string_view text, std::size_t from, pcre2_match_data* data) {
  const std::size_t room = (std::size_t{1} << 24) + (128 * (text.size() - from));
  const auto stack = own(pcre2_jit_stack_create(std::size_t{1} << 20, room, nullptr), pcre2_jit_stack_free);
  const auto context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  const auto steps = static_cast<std::uint32_t>(std::min<std::size_t>(room, std::numeric_limits<std::int32_t>::max()));
  pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
  pcre2_set_match_limit(context.get(), steps);
  pcre2_set_depth_limit(context.get(), steps);
  return pcre2_match(code, code_units(text), text.size(), from, PCRE2_NO_UTF_CHECK, data, context.get());
}

}  // namespace

Pattern Pattern::literal(std::string text) {
  if (text.empty()) return regex("");
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view expression) {
  try {
    Pattern pattern;
    pattern.code_ = std::shared_ptr<pcre2_code>(compile(oniguruma_to_pcre2(expression)), pcre2_code_free);
    return pattern;
  } catch (const Error& error) {
    fail("the regular expression \"{}\" does not compile: {}", expression, error.what());
  }
}

void Pattern::replace_all(std::string& text, std::string_view replacement) const {
  std::string result;
  partition(text, [&](std::size_t begin, std::size_t end, bool matched) {
    result += matched ? replacement : std::string_view(text).substr(begin, end - begin);
  });
  text = std::move(result);
}

std::optional<Pattern::Match> Pattern::find(std::string_view text, std::size_t from) const {
  if (!code_) {
    const std::size_t begin = text.find(literal_, from);
    if (begin == std::string_view::npos) return std::nullopt;
    return Match{begin, begin + literal_.size()};
  }
  thread_local const auto data = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  int status = pcre2_match(code_.get(), code_units(text), text.size(), from, PCRE2_NO_UTF_CHECK, data.get(), nullptr);
  if (status < PCRE2_ERROR_NOMATCH) status = match_with_more_room(code_.get(), text, from, data.get());
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (status < 0) reject("prompt", "the tokenizer's regular expression cannot split this text: {}", describe(status));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
  return Match{bounds[0], bounds[1]};
}

}  // namespace outrider::tokenization
