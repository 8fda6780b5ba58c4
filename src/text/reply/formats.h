#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/json.h"
#include "outrider/tokenizer.h"
#include "text/reply/call_rules.h"
#include "text/reply/text_parser.h"

namespace outrider::reply {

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
using CallGrammar = std::function<std::optional<Json>(const CallDemand& demand)>;
using CallParserMaker = std::function<std::unique_ptr<TextParser>(std::shared_ptr<const CallRules> rules)>;

// One way of writing tool calls.
struct CallFormat {
  CallParserMaker make_parser;
  std::vector<std::string_view> marks;  // Those that a tokenizer may have as tokens of their own.
  std::string_view opening;             // The mark with which its calls usually begin, if there is one.
  bool has_short_ids = false;           // Its chat templates take only ids of nine letters and digits.
  // If a call is only a header and then its arguments. A grammar can then demand it as the model would write it.
  std::string (*header_of)(std::string_view name) = nullptr;
  // Of a whole reply that may have reasoning, content and calls, in which a call that begins can only be valid. The
  // calls must still be checked, as it may leave a keyword or an unusual spelling free. Null if the format has none.
  CallGrammar grammar;
  // Jinja that writes `calls`, each with a `name` and `arguments`, where a chat template cannot. Empty is Hermes's
  // form.
  std::string call_template;
};

// These three are too irregular for a CallSyntax.
CallFormat harmony_call_format();
CallFormat llama3_json_format();
CallFormat mistral_format();

// These two are imposed by a grammar: the arguments of the rules' only tool, and a JSON list of calls.
const CallFormat& bare_arguments_format();
const CallFormat& call_list_format();

struct NamedCallFormat {
  std::vector<std::string_view> names;  // Of --tool-call-parser. The first is the usual one.
  CallFormat format;
};

// Where two read a call equally well, the more common comes first.
std::span<const NamedCallFormat> call_formats();
// Throws Error for an unknown name.
const CallFormat& find_call_format(std::string_view name);

}  // namespace outrider::reply
