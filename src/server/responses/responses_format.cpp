#include "server/responses/responses_format.h"

#include <algorithm>
#include <utility>

#include "server/chat/sectioned_format.h"
#include "server/openai/logprobs_writer.h"
#include "server/openai/timings.h"
#include "server/responses/request_echo.h"
#include "server/wire/json_values.h"

namespace outrider::server {
namespace {

int count_reasoning_tokens(std::span<const TokenId> tokens, const Tokenizer& tokenizer,
                           const reply::ReasoningRules& rules) {
  const std::unique_ptr<reply::ReasoningParser> parser = rules.make_parser();
  return static_cast<int>(std::ranges::count_if(
      tokens, [&](TokenId token) { return parser->counts_as_reasoning(tokenizer.bytes(token)); }));
}

class ResponsesFormat final : public SectionedFormat {
 public:
  ResponsesFormat(const Body& body, const ChatRequest& chat, ResponsesTools tools, ReplyOptions options,
                  std::function<void(EndedResponse)> store)
      : SectionedFormat(chat.make_parser()),
        options_(std::move(options)),
        echo_(body, chat),
        tools_(std::move(tools)),
        tokenizer_(chat.model.tokenizer),
        reasoning_(chat.reasoning),
        alternatives_(alternatives_of(chat.request.params)),
        store_(std::move(store)),
        is_background_(body["background"].value_or(false)) {}

  std::string json(const Usage& usage) const {
    std::string out;
    JsonWriter json(out);
    write_reply(json, usage);
    return out;
  }

  std::string whole(std::span<const ChoiceDelta> choices, const Usage& usage) override {
    std::string reply = SectionedFormat::whole(choices, usage);
    store(usage);
    return reply;
  }

  // The client of a background response may have its id already, and ask how it ended.
  http::Response refusal(const ApiError& error) override {
    failure_ = error;
    if (is_background_) store({});
    return responses_refusal(error);
  }

  // The Python client raises an event that has an `error`; other clients wait for response.failed.
  void write_error(const ApiError& error, std::string& out) override {
    if (sequence_number_ == 0) stream_start({}, out);
    failure_ = error;
    store({});
    const auto details = parse_object(error.json());
    JsonWriter json = begin_numbered_event("error", out);
    write_failure_fields(json);
    write_json(json.key("param"), (*details)["error"]["param"]);
    write_json(json.key("error"), (*details)["error"]);
    end_event(json, out);
    write_response_event("response.failed", {}, out);
  }

 private:
  using enum ResponsesTool::Kind;

  void write_reply(JsonWriter& json, const Usage& usage) const override {
    json.begin_object().field("id", options_.id).field("object", "response").field("created_at", options_.created);
    json.field("model", options_.model).field("status", status_of_reply());
    write_outcome(json);
    write_output(json.key("output"));
    json.key("usage");
    output().finish ? write_usage(json, usage) : json.value(nullptr);
    if (options_.timings) write_timings(json, usage);
    echo_.write_fields(json);
    json.end_object();
  }

  void write_output(JsonWriter& json) const {
    json.begin_array();
    for (const Section& section : sections()) {
      write_item(json, section, &section != &sections().back() ? "completed" : status_of_last_item());
    }
    json.end_array();
  }

  void store(const Usage& usage) const {
    if (!store_) return;
    EndedResponse ended{.json = json(usage)};
    JsonWriter output(ended.output);
    write_output(output);
    for (const Section& section : sections()) ended.item_ids.push_back(id_of(section));
    store_(std::move(ended));
  }

  void stream_start(const Usage& usage, std::string& out) override {
    write_response_event("response.created", usage, out);
    write_response_event("response.in_progress", usage, out);
  }

  void stream_section_start(std::string& out) override {
    write_item_event("response.output_item.added", "in_progress", out);
    if (sections().back().kind != Section::Kind::kCall) write_part_event("response.content_part.added", {}, out);
  }

  void stream_section_text(std::string_view text, std::string& out) override {
    // A custom tool's text is known only once the arguments that wrap it are whole.
    if (kind_of(sections().back()) == kFunction) write_text_delta(text, out);
  }

  void stream_section_end(std::string& out) override {
    const Section& section = sections().back();
    if (kind_of(section) != kSearch) write_text_end(section, out);
    write_item_event("response.output_item.done", is_over() ? status_of_last_item() : "completed", out);
  }

  void write_text_end(const Section& section, std::string& out) {
    if (kind_of(section) == kCustom) write_text_delta(custom_input_of(section.text), out);
    if (streamed_logprobs_ < logprobs_of(section).size()) write_text_delta("", out);
    JsonWriter json = begin_item_event(topic_of(section) + ".done", out);
    section.kind == Section::Kind::kCall ? write_call_fields(json, section) : json.field("text", section.text);
    if (section.kind == Section::Kind::kText) write_logprobs(json, logprobs_of(section));
    end_event(json, out);
    if (section.kind != Section::Kind::kCall) write_part_event("response.content_part.done", logprobs_of(section), out);
  }

  // Also for an incomplete response, as in vLLM: the clients' stream helpers wait for this event.
  void stream_end(const Usage& usage, std::string& out) override {
    if (sequence_number_ == 0) stream_start(usage, out);
    store(usage);
    write_response_event("response.completed", usage, out);
  }

  JsonWriter begin_numbered_event(std::string_view type, std::string& out) {
    return begin_event(type, out).field("sequence_number", sequence_number_++);
  }

  JsonWriter begin_item_event(std::string_view type, std::string& out) {
    JsonWriter json = begin_numbered_event(type, out);
    json.field("item_id", id_of(sections().back())).field("output_index", sections().size() - 1);
    if (sections().back().kind != Section::Kind::kCall) json.field("content_index", 0);
    return json;
  }

  void write_response_event(std::string_view type, const Usage& usage, std::string& out) {
    JsonWriter json = begin_numbered_event(type, out);
    write_reply(json.key("response"), usage);
    end_event(json, out);
  }

  void write_item_event(std::string_view type, std::string_view status, std::string& out) {
    JsonWriter json = begin_numbered_event(type, out);
    write_item(json.field("output_index", sections().size() - 1).key("item"), sections().back(), status);
    end_event(json, out);
  }

  void write_part_event(std::string_view type, std::span<const TokenLogprobs> logprobs, std::string& out) {
    JsonWriter json = begin_item_event(type, out);
    write_part(json.key("part"), sections().back(), logprobs);
    end_event(json, out);
  }

  void write_text_delta(std::string_view text, std::string& out) {
    const Section& section = sections().back();
    JsonWriter json = begin_item_event(topic_of(section) + ".delta", out);
    json.field("delta", text);
    if (section.kind == Section::Kind::kText) {
      const std::span<const TokenLogprobs> all = logprobs_of(section);
      write_logprobs(json, all.subspan(std::exchange(streamed_logprobs_, all.size())));
    }
    end_event(json, out);
  }

  void write_item(JsonWriter& json, const Section& section, std::string_view status) const {
    if (status == "completed" && section.is_broken_call()) status = "incomplete";
    json.begin_object().field("id", id_of(section)).field("status", status);
    if (section.kind == Section::Kind::kCall) {
      const ResponsesTool::Kind kind = kind_of(section);
      json.field("type", kind == kCustom ? "custom_tool_call" : kind == kSearch ? "tool_search_call" : "function_call");
      write_call_fields(json.field("call_id", "call_" + section.id), section).end_object();
      return;
    }
    if (section.kind == Section::Kind::kText) {
      json.field("type", "message").field("role", "assistant");
    } else {
      json.field("type", "reasoning").key("summary").begin_array().end_array();
    }
    json.key("content").begin_array();
    if (status != "in_progress") write_part(json, section, logprobs_of(section));
    json.end_array().end_object();
  }

  JsonWriter& write_call_fields(JsonWriter& json, const Section& call) const {
    if (kind_of(call) == kSearch) {
      const auto arguments = parse_object(call.text);
      json.field("execution", "client").key("arguments");
      arguments ? write_json(json, arguments->whole()) : void(json.begin_object().end_object());
      return json;
    }
    const auto tool = tools_.find(call.function);
    if (tool == tools_.end() || tool->second.space.empty()) {
      json.field("name", call.function);
    } else {
      json.field("name", tool->second.name).field("namespace", tool->second.space);
    }
    if (kind_of(call) == kCustom) return json.field("input", custom_input_of(call.text));
    return json.field("arguments", call.text);
  }

  void write_part(JsonWriter& json, const Section& section, std::span<const TokenLogprobs> logprobs) const {
    json.begin_object().field("type", section.kind == Section::Kind::kText ? "output_text" : "reasoning_text");
    json.field("text", section.text);
    if (section.kind == Section::Kind::kText)
      write_logprobs(json.key("annotations").begin_array().end_array(), logprobs);
    json.end_object();
  }

  void write_logprobs(JsonWriter& json, std::span<const TokenLogprobs> positions) const {
    LogprobsWriter(tokenizer_, options_.tokens_as_ids)
        .write_list(json.key("logprobs"), positions, alternatives_.value_or(0));
  }

  void write_outcome(JsonWriter& json) const {
    json.key("error");
    failure_ ? write_failure_fields(json.begin_object()).end_object() : json.value(nullptr);
    json.key("incomplete_details");
    if (output().finish && output().finish->reason == FinishReason::kLength) {
      json.begin_object().field("reason", "max_output_tokens").end_object();
    } else {
      json.value(nullptr);
    }
  }

  JsonWriter& write_failure_fields(JsonWriter& json) const {
    json.field("code", failure_->status() < 500 ? "invalid_prompt" : "server_error");
    return json.field("message", failure_->what());
  }

  JsonWriter& write_usage(JsonWriter& json, const Usage& usage) const {
    json.begin_object().field("input_tokens", usage.prompt_tokens).field("output_tokens", usage.completion_tokens);
    json.field("total_tokens", usage.prompt_tokens + usage.completion_tokens);
    json.key("input_tokens_details").begin_object();
    json.field("cached_tokens", usage.cached_tokens).field("cache_write_tokens", 0).end_object();
    const int reasoning = reasoning_ ? count_reasoning_tokens(output().tokens, tokenizer_, *reasoning_) : 0;
    json.key("output_tokens_details").begin_object().field("reasoning_tokens", reasoning).end_object();
    return json.end_object();
  }

  std::string_view status_of_reply() const {
    if (failure_) return "failed";
    if (!output().finish) return is_over() ? "cancelled" : "in_progress";
    return output().finish->reason == FinishReason::kStop ? "completed" : "incomplete";
  }

  std::string_view status_of_last_item() const { return status_of_reply() == "completed" ? "completed" : "incomplete"; }

  // A message has those of the whole reply so far, as a chat completion does, unless they would show hidden reasoning.
  std::span<const TokenLogprobs> logprobs_of(const Section& section) const {
    if (section.kind != Section::Kind::kText || (reasoning_ && !reasoning_->is_shown)) return {};
    return output().logprobs;
  }

  // Whatever is not the call of another kind of tool is written as it arrives, as a function's arguments are.
  ResponsesTool::Kind kind_of(const Section& section) const {
    const auto tool = section.kind == Section::Kind::kCall ? tools_.find(section.function) : tools_.end();
    return tool != tools_.end() ? tool->second.kind : kFunction;
  }

  std::string id_of(const Section& section) const {
    if (section.kind == Section::Kind::kCall) {
      return (kind_of(section) == kCustom ? "ctc_" : kind_of(section) == kSearch ? "tsc_" : "fc_") + section.id;
    }
    return (section.kind == Section::Kind::kText ? "msg_" : "rs_") + section.id;
  }

  // How the names of the events with its text begin.
  std::string topic_of(const Section& section) const {
    if (section.kind == Section::Kind::kText) return "response.output_text";
    if (section.kind == Section::Kind::kReasoning) return "response.reasoning_text";
    return kind_of(section) == kCustom ? "response.custom_tool_call_input" : "response.function_call_arguments";
  }

  const ReplyOptions options_;
  const RequestEcho echo_;
  const ResponsesTools tools_;
  const Tokenizer& tokenizer_;
  const std::optional<reply::ReasoningRules> reasoning_;
  const std::optional<int> alternatives_;
  const std::function<void(EndedResponse)> store_;
  const bool is_background_;
  std::optional<ApiError> failure_;
  std::size_t streamed_logprobs_ = 0;
  int sequence_number_ = 0;
};

}  // namespace

ResponsesWriter make_responses_format(const Body& body, const ChatRequest& chat, ResponsesTools tools,
                                      ReplyOptions options, std::function<void(EndedResponse)> store) {
  const bool is_stored = store != nullptr;
  auto format = std::make_unique<ResponsesFormat>(body, chat, std::move(tools), std::move(options), std::move(store));
  std::string in_progress = is_stored ? format->json({}) : "";
  return {std::move(format), std::move(in_progress)};
}

http::Response responses_refusal(const ApiError& error) {
  return error.response(error.overflow() ? "context_length_exceeded" : "");
}

}  // namespace outrider::server
