#include "text/reply/formats.h"

#include <array>
#include <utility>

#include "base/error.h"

namespace outrider::reply {

CallFormat find_call_format(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, CallFormat (*)()>, 8> kFormats{{
      {"hermes", hermes_format},
      {"llama3_json", llama3_json_format},
      {"llama4_json", llama3_json_format},
      {"llama4_pythonic", pythonic_format},
      {"mistral", mistral_format},
      {"pythonic", pythonic_format},
      {"qwen3_coder", qwen3_coder_format},
      {"qwen3_xml", qwen3_coder_format},
  }};
  std::string names;
  for (const auto& [known, format] : kFormats) {
    if (known == name) return format();
    names.append(names.empty() ? "" : ", ").append(known);
  }
  fail("unknown --tool-call-parser \"{}\"; choose one of {}", name, names);
}

}  // namespace outrider::reply
