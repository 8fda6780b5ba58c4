#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/json.h"
#include "outrider/tokenizer.h"
#include "text/reply/call_rules.h"
#include "text/reply/text_parser.h"

namespace outrider::reply {

// Around a call of Hermes and of every Qwen.
inline constexpr std::string_view kToolCallTag = "<tool_call>";
inline constexpr std::string_view kToolCallEndTag = "</tool_call>";

struct DemandedTool {
  std::string name;
  const Json* schema = nullptr;  // Of its arguments. Null allows any.
};

// The calls that a reply may make.
struct CallDemand {
  std::vector<DemandedTool> tools;  // At least one.
  const Tokenizer& tokenizer;
  bool is_in_message = false;  // The prompt has begun one of gpt-oss's messages.
};

// A structural tag. Empty if the format cannot hold the name of one of the tools.
using CallGrammar = std::optional<Json> (*)(const CallDemand& demand);

// One way of writing tool calls.
struct CallFormat {
  std::unique_ptr<TextParser> (*make_parser)(std::shared_ptr<const CallRules> rules);
  std::vector<std::string_view> marks;  // Those that a tokenizer may have as tokens of their own.
  bool has_short_ids = false;           // Its chat templates take only ids of nine letters and digits.
  // If a call is only a header and then its arguments. A grammar can then demand it as the model would write it.
  std::string (*header_of)(std::string_view name) = nullptr;
  // Of a whole reply that may have reasoning, content and calls, in which a call that begins can only be valid. The
  // calls must still be checked, as it may leave a keyword or an unusual spelling free. Null if the format has none.
  CallGrammar grammar = nullptr;
  // Jinja that writes `calls`, each with a `name` and `arguments`, where a chat template cannot. Empty is Hermes's
  // form.
  std::string_view call_template;
};

CallFormat deepseek_v3_format();
CallFormat deepseek_v31_format();
CallFormat harmony_call_format();
CallFormat hermes_format();
CallFormat llama3_json_format();
CallFormat mistral_format();
CallFormat phi4_mini_json_format();
CallFormat pythonic_format();
CallFormat qwen3_coder_format();

// These two are imposed by a grammar: the arguments of the rules' only tool, and a JSON list of calls.
CallFormat bare_arguments_format();
CallFormat call_list_format();

// By a name of --tool-call-parser. Throws Error for an unknown one.
CallFormat find_call_format(std::string_view name);

}  // namespace outrider::reply
