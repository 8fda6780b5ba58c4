#include "text/reply/json_text.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/parse_json.h"
#include "outrider/error.h"
#include "text/reply/mark_quoter.h"

namespace outrider::reply {

std::string escaped(std::string_view text) {
  constexpr std::string_view kSpecial = "\"\\\n\r\t";
  constexpr std::string_view kEscapes = "\"\\nrt";
  std::string json;
  for (const char c : text) {
    if (const std::size_t index = kSpecial.find(c); index != std::string_view::npos) {
      json += {'\\', kEscapes[index]};
    } else if (const unsigned code = static_cast<unsigned char>(c); code < 0x20) {
      json += fmt::format("\\u{:04x}", code);
    } else {
      json += c;
    }
  }
  return json;
}

std::string in_quotes(std::string_view text) { return '"' + escaped(text) + '"'; }

std::optional<std::string> unquoted(std::string_view json) {
  if (!json.starts_with('"')) return {};
  try {
    return parse_json(without_quotes(json), "a string").get<std::string>();
  } catch (const Error&) {
    return {};
  }
}

}  // namespace outrider::reply
