#include "server/responses/responses_request.h"

#include <array>

#include "server/responses/responses_input.h"
#include "server/wire/field_checks.h"
#include "server/wire/json_values.h"

namespace outrider::server {
namespace {

constexpr auto kResponsesFields = std::to_array<std::string_view>(
    {"input", "instructions", "max_output_tokens", "tools", "tool_choice", "text", "reasoning", "include",
     "top_logprobs", "truncation", "metadata", "store", "service_tier"});

void refuse_lacking_responses_features(const Body& body) {
  for (const char* name : {"previous_response_id", "conversation", "previous_input_messages"}) {
    refuse_unless_blank(body[name], "this server stores no responses; send the earlier items in input");
  }
  refuse_unless_blank(body["background"], "this server stores no responses; wait for the reply, or stream it");
  refuse_unless_blank(body["prompt"], "this server stores no prompts; send the text as instructions");
  refuse_unless_blank(body["context_management"], "this server does not compact conversations; shorten input instead");
  refuse_unless_blank(body["moderation"], "this server has no model for it");
  refuse_unless_blank(body["image"], "this server does not support images");
  refuse_unless_blank(body["enable_response_messages"], "this server does not return raw messages; use /tokenize");
}

void translate_text(const Field& text, ChatTranslation& chat) {
  if (const Field verbosity = text["verbosity"]) {
    chat.template_variables["verbosity"] = {verbosity.get<std::string>(), verbosity.name()};
  }
  const Field format = text["format"];
  if (format.is_blank()) return;
  const std::string type = read_one_of(format["type"], {"text", "json_object", "json_schema"});
  if (type == "json_object") chat.schema = {R"({"type": "object"})", format.name()};
  if (type == "json_schema") {
    require_object(format["schema"]);
    chat.schema = {to_json_text(format["schema"]), format.name()};
  }
}

void translate_reasoning(const Field& reasoning, ChatTranslation& chat) {
  read_one_of(reasoning["mode"], {"standard"}, "standard");
  if (const Field effort = reasoning["effort"]) {
    chat.settings["reasoning_effort"] = {effort.get<std::string>(), effort.name()};
  }
}

// The other things that `include` can ask for belong to items that this server never writes.
void translate_logprobs(const Body& body, ChatTranslation& chat) {
  const Field alternatives = body["top_logprobs"];
  bool wanted = alternatives.value_or(0) != 0 || !body["logprob_token_ids"].is_blank();
  for (const Field& item : body["include"].items()) wanted |= item.get<std::string>() == "message.output_text.logprobs";
  if (!wanted) return;
  chat.settings["logprobs"] = {true, alternatives.name()};
  chat.settings["top_logprobs"] = {alternatives.value_or(0), alternatives.name()};
}

void translate_lengths(const Body& body, ChatTranslation& chat) {
  if (const Field limit = body["max_output_tokens"]) chat.settings["max_tokens"] = {limit.get<int>(), limit.name()};
  if (const Field truncation = body["truncation"];
      read_one_of(truncation, {"auto", "disabled"}, "disabled") == "auto") {
    chat.settings["truncate_prompt_tokens"] = {-1, truncation.name()};
  }
}

}  // namespace

ResponsesRequest read_responses_request(const Body& body, const Service& service) {
  refuse_lacking_responses_features(body);
  if (const Field metadata = body["metadata"]) require_object(metadata);
  ChatTranslation chat{.own_fields = kResponsesFields, .turns_source = "input"};
  translate_responses_input(body, chat);
  ResponsesTools tools = translate_responses_tools(body, chat);
  translate_text(body["text"], chat);
  translate_reasoning(body["reasoning"], chat);
  translate_logprobs(body, chat);
  translate_lengths(body, chat);
  return {read_translated_request(body, chat, service), std::move(tools)};
}

}  // namespace outrider::server
