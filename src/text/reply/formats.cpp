#include "text/reply/formats.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "text/reply/channels.h"

namespace outrider::reply {

CallFormat find_call_format(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, CallFormat (*)()>, 12> kFormats{{
      {"deepseek_v3", deepseek_v3_format},
      {"deepseek_v31", deepseek_v31_format},
      {"hermes", hermes_format},
      {"llama3_json", llama3_json_format},
      {"llama4_json", llama3_json_format},
      {"llama4_pythonic", pythonic_format},
      {"mistral", mistral_format},
      {harmony::kCallParser, harmony_call_format},
      {"phi4_mini_json", phi4_mini_json_format},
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
