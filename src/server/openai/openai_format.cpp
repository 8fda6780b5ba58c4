#include "server/openai/openai_format.h"

#include "server/openai/timings.h"

namespace outrider::server {
namespace {

constexpr std::string_view kDone = "data: [DONE]\n\n";

}  // namespace

void OpenAiFormat::write_end(const Usage& usage, std::string& out) {
  if (options_.final_usage) {
    JsonWriter json = begin_chunk(out);
    write_usage(json.end_array(), usage);
    write_fingerprint(json);
    if (options_.timings) write_timings(json, usage);
    json.end_object();
    out += "\n\n";
  }
  out += kDone;
}

void OpenAiFormat::write_error(const ApiError& error, std::string& out) {
  out += "data: " + error.json() + "\n\n";
  out += kDone;
}

JsonWriter OpenAiFormat::begin_reply(std::string& out, std::string_view type) const {
  JsonWriter json(out);
  json.begin_object().field("id", options_.id).field("object", type).field("created", options_.created);
  json.field("model", options_.model).key("choices").begin_array();
  return json;
}

JsonWriter OpenAiFormat::begin_chunk(std::string& out) const {
  out += "data: ";
  return begin_reply(out, chunk_type_);
}

void OpenAiFormat::end_chunk(JsonWriter& json, const Usage& usage, std::string& out) const {
  if (options_.continuous_usage) write_usage(json, usage);
  json.end_object();
  out += "\n\n";
}

void OpenAiFormat::write_totals(JsonWriter& json, const Usage& usage) const {
  json.field("service_tier", nullptr).key("system_fingerprint");
  options_.fingerprint ? json.value(*options_.fingerprint) : json.value(nullptr);
  write_usage(json, usage);
  if (options_.timings) write_timings(json, usage);
}

void OpenAiFormat::write_fingerprint(JsonWriter& json) const {
  if (options_.fingerprint) json.field("system_fingerprint", *options_.fingerprint);
}

void OpenAiFormat::write_drafted(JsonWriter& json, const OutputDelta& output) const {
  if (!options_.drafted) return;
  json.key("drafted").begin_array();
  for (const bool drafted : output.drafted) json.value(drafted);
  json.end_array();
}

void OpenAiFormat::write_usage(JsonWriter& json, const Usage& usage) const {
  json.key("usage").begin_object();
  json.field("prompt_tokens", usage.prompt_tokens).field("completion_tokens", usage.completion_tokens);
  json.field("total_tokens", usage.prompt_tokens + usage.completion_tokens).key("prompt_tokens_details");
  if (options_.cached_tokens) {
    json.begin_object().field("cached_tokens", usage.cached_tokens).end_object();
  } else {
    json.value(nullptr);
  }
  json.key("completion_tokens_details").begin_object();
  if (reasoning_tokens_) json.field("reasoning_tokens", *reasoning_tokens_);
  json.field("accepted_prediction_tokens", usage.accepted_draft_tokens);
  json.field("rejected_prediction_tokens", usage.rejected_draft_tokens);
  json.end_object().end_object();
}

void OpenAiFormat::write_finish(JsonWriter& json, const std::optional<Finish>& finish, std::string_view stopped) {
  if (!finish) {
    json.field("finish_reason", nullptr).field("stop_reason", nullptr);
    return;
  }
  json.field("finish_reason", finish->reason == FinishReason::kStop ? stopped : name_of(finish->reason));
  json.key("stop_reason");
  if (const auto* text = std::get_if<std::string>(&finish->stop_reason)) {
    json.value(*text);
  } else if (const auto* token = std::get_if<TokenId>(&finish->stop_reason)) {
    json.value(*token);
  } else {
    json.value(nullptr);
  }
}

}  // namespace outrider::server
