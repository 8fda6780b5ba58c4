#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "outrider/chat_template.h"
#include "outrider/tokenizer.h"

namespace outrider::reply {

// As either flag's value, it asks for no parser.
inline constexpr std::string_view kNoParser = "none";

// Values of --tool-call-parser and --reasoning-parser, each of which may be empty.
struct ParserNames {
  std::string calls;
  std::string reasoning;
};

struct ChatModel {
  std::string_view architecture;
  const Tokenizer& tokenizer;
  const ChatTemplate& chat_template;
  std::optional<std::string> template_source;  // Replaces the model's template.
};

// Those that read what the model's template writes. A template that shows no tools needs no parser of calls, as they
// are then offered in a preamble.
ParserNames choose_parsers(const ChatModel& model);

}  // namespace outrider::reply
