#include "server/responses/responses_request.h"

#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "server/responses/responses_input.h"
#include "server/wire/field_checks.h"
#include "server/wire/json_values.h"

namespace outrider::server {
namespace {

void refuse_lacking_responses_features(const Body& body) {
  for (const char* name : {"conversation", "messages", "previous_input_messages"}) {
    refuse_unless_blank(body[name], "a conversation goes in input, or follows previous_response_id");
  }
  if (!body["store"].value_or(true))
    refuse_unless_blank(body["background"], "its reply can be had only from the store");
  if (body["stream"].value_or(false))
    refuse_unless_blank(body["background"], "a stream cannot be resumed; leave one out");
  refuse_unless_blank(body["prompt"], "this server stores no prompts; send the text as instructions");
  refuse_unless_blank(body["context_management"], "this server does not compact conversations; shorten input instead");
  refuse_unless_blank(body["moderation"], "this server has no model for it");
  refuse_unless_blank(body["image"], "an image goes in input, as an input_image part");
  refuse_unless_blank(body["enable_response_messages"], "this server does not return raw messages; use /tokenize");
}

bool is_reference(const Field& item) {
  return item["type"] ? item["type"].get<std::string>() == "item_reference" : item["id"] && !item["role"];
}

// `known` keeps the rest of the item's response, so that this is parsed once however often it is referred to.
const Json& find_item(const Field& id, std::int64_t tenant, ResponseStore& store, std::map<std::string, Json>& known) {
  const auto wanted = id.get<std::string>();
  if (!known.contains(wanted)) {
    for (Json& item : Json::parse(*store.output_with({tenant, wanted}, id.name()))) {
      std::string item_id = item["id"].get<std::string>();
      known.emplace(std::move(item_id), std::move(item));
    }
  }
  return known.at(wanted);
}

void read_items(const Body& body, std::int64_t tenant, ResponseStore& store, ResponsesToolList& tools,
                ResponsesRequest& request) {
  chat::Messages& messages = request.params.conversation.messages;
  if (const auto instructions = body["instructions"].value_or<std::string>(""); !instructions.empty()) {
    messages.push_back({.role = "system", .texts = {instructions}});
  }
  const Field previous = body["previous_response_id"];
  if (!previous.is_blank()) request.earlier = store.history({tenant, previous.get<std::string>()}, previous.name());
  for (const auto& text : request.earlier) {
    const Json list = Json::parse(*text);
    for (const Field& item : Field(&list, previous.name()).items()) add_item(item, messages, tools);
  }

  JsonWriter stored(request.input);
  const auto add = [&](const Field& item) {
    add_item(item, messages, tools);
    write_json(stored, item);
  };
  const auto add_made = [&](const Json& item, const Field& source) { add({&item, source.name()}); };
  stored.begin_array();
  const Field input = body["input"];
  if (!input.is_string() && !input.is_array() && (input || previous.is_blank()))
    input.expected("a string or a list of items");
  const std::vector<Field> items = input.is_string() ? std::vector<Field>() : input.items();
  if (input.is_string()) add_made({{"role", "user"}, {"content", *input.json()}}, input);
  // A reference of a few bytes brings in a whole item.
  constexpr std::size_t kMostInputBytes = std::size_t{128} << 20;
  std::map<std::string, Json> referred;
  for (const Field& item : items) {
    is_reference(item) ? add_made(find_item(item["id"], tenant, store, referred), item) : add(item);
    if (request.input.size() > kMostInputBytes)
      reject("input", "input may have at most 128 MiB, with the items that it refers to");
  }
  stored.end_array();

  if (messages.empty()) reject("input", "input must hold at least one message");
  const auto status = items.empty() ? "" : items.back()["status"].value_or<std::string>("");
  const bool is_unfinished = status == "in_progress" || status == "incomplete";
  if (is_unfinished && messages.back().role == "assistant" && messages.back().calls.empty())
    continue_final_message(request.params);
}

void read_text_config(const Field& text, ChatParams& params) {
  params.verbosity = text["verbosity"].optional<std::string>();
  const Field format = text["format"];
  if (format.is_blank()) return;
  const std::string type = read_one_of(format["type"], {"text", "json_object", "json_schema"});
  if (type == "json_object") params.form = {format.name(), StructuredOutput{.source = R"({"type": "object"})"}};
  if (type == "json_schema") {
    require_object(format["schema"]);
    params.form = {format.name(), StructuredOutput{.source = to_json_text(format["schema"])}};
  }
}

void read_reasoning_config(const Body& body, ChatParams& params) {
  const Field reasoning = body["reasoning"];
  read_one_of(reasoning["mode"], {"standard"}, "standard");
  refuse_conflict(reasoning["effort"], body["reasoning_effort"]);
  read_reasoning_effort(reasoning["effort"], params);
  params.expects_reasoning |= !reasoning["summary"].is_blank();
}

// The other things that `include` can ask for belong to items that this server never writes.
void read_included_logprobs(const Body& body, ChatParams& params) {
  const int alternatives = body["top_logprobs"].value_or(0);
  bool wanted = alternatives != 0 || !body["logprob_token_ids"].is_blank();
  for (const Field& item : body["include"].items()) wanted |= item.get<std::string>() == "message.output_text.logprobs";
  if (wanted) params.request.params.logprobs = alternatives;
}

void read_lengths(const Body& body, ChatParams& params) {
  refuse_conflict(body["max_output_tokens"], body["max_tokens"]);
  for (const char* name : {"max_tokens", "max_output_tokens", "max_completion_tokens"})
    read_max_tokens(body[name], 1, params);
  params.fits_by_truncation = read_one_of(body["truncation"], {"auto", "disabled"}, "disabled") == "auto";
}

}  // namespace

ResponsesRequest read_responses_request(const Body& body, const Call& call, const Service& service) {
  refuse_lacking_responses_features(body);
  refuse_what_only_chat_returns(body);
  if (const Field metadata = body["metadata"]) require_object(metadata);
  ResponsesRequest request{read_chat_params(body, service)};
  ChatParams& params = request.params;
  params.field_names["prompt"] = params.field_names["messages"] = "input";
  ResponsesToolList tools;
  tools.add(body["tools"]);
  read_items(body, call.tenant, service.responses, tools, request);
  params.tools = tools.choose(body);
  request.tools = tools.names();
  read_text_config(body["text"], params);
  read_reasoning_config(body, params);
  read_included_logprobs(body, params);
  read_lengths(body, params);
  return request;
}

std::size_t referred_bytes(const Service& service, const Call& call) {
  std::size_t bytes = 0;
  try {
    const Body body(call.request);
    if (const Field previous = body["previous_response_id"]; !previous.is_blank()) {
      for (const auto& text : service.responses.history({call.tenant, previous.get<std::string>()}, ""))
        bytes += text->size();
    }
    for (const Field& item : body["input"].is_array() ? body["input"].items() : std::vector<Field>()) {
      if (is_reference(item))
        bytes += service.responses.output_with({call.tenant, item["id"].get<std::string>()}, "")->size();
    }
  } catch (const std::exception&) {
    return bytes;  // Reading the request finds the same fault, and reports it.
  }
  return bytes;
}

}  // namespace outrider::server
