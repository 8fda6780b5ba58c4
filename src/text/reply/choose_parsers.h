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

// Those of the `chosen` that still apply beside the `named`. Naming either parser, or marks of reasoning, says how
// reasoning is to be read. Calls cannot be left in the content in the same way: without their parser, a request with
// tools is refused.
ParserNames adopted_parsers(const ParserNames& chosen, const ParserNames& named, bool names_marks = false);

// The parsers to use, in which "none" is empty. Throws Error for an unknown name, or two that do not go together.
ParserNames settle_parsers(const ParserNames& named, const ParserNames& adopted = {});

}  // namespace outrider::reply
