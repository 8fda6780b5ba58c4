#include "server/http/target.h"

#include <cctype>
#include <charconv>
#include <optional>

#include "base/lower_case.h"

namespace outrider::http {
namespace {

struct Parts {
  std::string_view authority;
  std::string_view path;
};

Parts split(std::string_view target) {
  constexpr std::string_view kSeparator = "://";
  target = target.substr(0, target.find('?'));
  const std::size_t end = target.find(kSeparator);
  if (end == std::string_view::npos) return {.path = target};
  if (const std::string scheme = lower_case(target.substr(0, end)); scheme != "http" && scheme != "https")
    return {.path = target};
  target.remove_prefix(end + kSeparator.size());
  const std::size_t slash = target.find('/');
  return {target.substr(0, slash), slash == std::string_view::npos ? "/" : target.substr(slash)};
}

// The unreserved character whose escape begins the text, if any.
std::optional<char> needless_escape(std::string_view text) {
  constexpr std::string_view kMarks = "-._~";
  unsigned char byte = 0;
  if (text.size() < 3 || text[0] != '%' || std::from_chars(&text[1], &text[1] + 2, byte, 16).ptr != &text[1] + 2)
    return std::nullopt;
  const auto letter = static_cast<char>(byte);
  const bool is_unreserved = (byte < 0x80 && std::isalnum(byte) != 0) || kMarks.find(letter) != std::string_view::npos;
  return is_unreserved ? std::optional(letter) : std::nullopt;
}

}  // namespace

std::string path_of(std::string_view target) {
  std::string path;
  for (std::string_view rest = split(target).path; !rest.empty();) {
    const std::optional<char> letter = needless_escape(rest);
    path += letter.value_or(rest.front());
    rest.remove_prefix(letter ? 3 : 1);
  }
  return path;
}

std::string_view authority_of(std::string_view target) { return split(target).authority; }

}  // namespace outrider::http
