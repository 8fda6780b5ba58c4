#include "server/chat/strict_tools.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"
#include "grammar/schema_check.h"
#include "server/chat/tool_schemas.h"

namespace outrider::server {

std::shared_ptr<const StrictTools> StrictTools::read(const ToolChoice& choice, std::string_view level) {
  const auto is_strict = [&](const Tool& tool) { return tool.is_strict || level == "parameter"; };
  if (level == "auto" && std::ranges::none_of(choice.tools, is_strict)) return nullptr;
  const auto tools = std::make_shared<StrictTools>();
  for (const Tool& tool : choice.tools)
    tools->schemas_.emplace(tool.name, is_strict(tool) ? schema_of_arguments(tool) : nullptr);
  return tools;
}

std::optional<StructuredOutput> StrictTools::grammar(const reply::CallFormat& format, const Tokenizer& tokenizer,
                                                     bool is_in_message) const {
  if (format.grammar == nullptr) return {};
  reply::CallDemand demand{.tokenizer = tokenizer, .is_in_message = is_in_message};
  for (const auto& [name, schema] : schemas_) demand.tools.push_back({name, schema ? &schema->root() : nullptr});
  std::optional<Json> tag = format.grammar(demand);
  if (!tag) return {};
  (*tag)["x-checked"] = true;  // What no grammar can enforce is left to `check`.
  return StructuredOutput{.kind = StructuredOutput::Kind::kStructuralTag, .source = tag->dump()};
}

void StrictTools::check(std::span<const ReplyPiece> pieces, bool is_cut_short) const {
  const std::string* name = nullptr;
  std::string arguments;
  for (const ReplyPiece& piece : pieces) {
    if (piece.kind == ReplyPiece::Kind::kArguments) arguments += piece.text;
    if (piece.kind != ReplyPiece::Kind::kCall) continue;
    if (name != nullptr) check_call(*name, arguments, false);
    name = &piece.text;
    arguments.clear();
  }
  if (name != nullptr) check_call(*name, arguments, is_cut_short);
}

void StrictTools::check_call(const std::string& name, const std::string& arguments, bool may_be_unfinished) const {
  const auto found = schemas_.find(name);
  if (found == schemas_.end())
    reject("tools", "the model called \"{:.64}\", which is not among tools; try again", name);
  const grammar::JsonSchema* schema = found->second.get();
  if (schema == nullptr || (may_be_unfinished && !Json::accept(arguments))) return;
  std::optional<std::string> violation;
  try {
    violation = grammar::find_violation(*schema, schema->root(), parse_json(arguments, "the call"));
  } catch (const Error& error) {
    violation = error.what();
  }
  if (!violation) return;
  reject("tools",
         "the model's call of \"{:.64}\", one of the strict tools, breaks its schema: {}; try again, or demand the "
         "call with tool_choice",
         name, *violation);
}

}  // namespace outrider::server
