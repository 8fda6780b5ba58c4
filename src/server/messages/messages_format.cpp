#include "server/messages/messages_format.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/chat/sectioned_format.h"
#include "server/wire/json_values.h"

namespace outrider::server {
namespace {

void write_error_field(JsonWriter& json, const ApiError& error) {
  const int status = error.status();
  const std::string_view type = status == 404   ? "not_found_error"
                                : status == 503 ? "overloaded_error"
                                : status < 500  ? "invalid_request_error"
                                                : "api_error";
  std::string message = error.what();
  if (const auto& lengths = error.overflow()) {
    message = fmt::format("prompt is too long: {} tokens > {} maximum", lengths->prompt, lengths->context);
  }
  json.key("error").begin_object().field("type", type).field("message", message).end_object();
}

// A block starts empty. Nothing is signed here, but clients expect a signature and send it back, so the id is one.
void write_block(JsonWriter& json, const Section& section, bool is_whole) {
  json.begin_object();
  if (section.kind == Section::Kind::kText) {
    json.field("type", "text").field("text", section.text);
  } else if (section.kind == Section::Kind::kReasoning) {
    json.field("type", "thinking").field("thinking", section.text).field("signature", is_whole ? section.id : "");
  } else {
    json.field("type", "tool_use").field("id", "toolu_" + section.id).field("name", section.function).key("input");
    if (const auto input = is_whole ? parse_object(section.text) : nullptr) {
      write_json(json, input->whole());
    } else {
      json.begin_object().end_object();
    }
  }
  json.end_object();
}

class MessagesFormat final : public SectionedFormat {
 public:
  MessagesFormat(const ChatRequest& chat, ReplyOptions options)
      : SectionedFormat(chat.make_parser()), options_(std::move(options)) {}

  http::Response refusal(const ApiError& error) override { return messages_refusal(error); }

  void write_error(const ApiError& error, std::string& out) override {
    JsonWriter json = begin_event("error", out);
    write_error_field(json, error);
    end_event(json, out);
  }

 private:
  void write_reply(JsonWriter& json, const Usage& usage) const override {
    json.begin_object().field("id", options_.id).field("type", "message").field("role", "assistant");
    json.field("model", options_.model).key("content").begin_array();
    for (const Section& section : sections()) write_block(json, section, true);
    write_stop(json.end_array());
    write_usage(json, usage);
    json.end_object();
  }

  void stream_start(const Usage& usage, std::string& out) override {
    JsonWriter json = begin_event("message_start", out);
    write_reply(json.key("message"), {.prompt_tokens = usage.prompt_tokens, .cached_tokens = usage.cached_tokens});
    end_event(json, out);
  }

  void stream_section_start(std::string& out) override {
    JsonWriter json = begin_block_event("content_block_start", out);
    write_block(json.key("content_block"), sections().back(), false);
    end_event(json, out);
  }

  void stream_section_text(std::string_view text, std::string& out) override {
    const Section::Kind kind = sections().back().kind;
    if (kind == Section::Kind::kText) return write_block_delta("text_delta", "text", text, out);
    if (kind == Section::Kind::kReasoning) return write_block_delta("thinking_delta", "thinking", text, out);
    write_block_delta("input_json_delta", "partial_json", text, out);
  }

  void stream_section_end(std::string& out) override {
    const Section& section = sections().back();
    if (section.kind == Section::Kind::kReasoning) write_block_delta("signature_delta", "signature", section.id, out);
    JsonWriter json = begin_block_event("content_block_stop", out);
    end_event(json, out);
  }

  void stream_end(const Usage& usage, std::string& out) override {
    JsonWriter json = begin_event("message_delta", out);
    write_stop(json.key("delta").begin_object());
    write_usage(json.end_object(), usage);
    end_event(json, out);
    JsonWriter stop = begin_event("message_stop", out);
    end_event(stop, out);
  }

  JsonWriter begin_block_event(std::string_view type, std::string& out) const {
    return begin_event(type, out).field("index", sections().size() - 1);
  }

  void write_block_delta(std::string_view type, std::string_view key, std::string_view text, std::string& out) const {
    JsonWriter json = begin_block_event("content_block_delta", out);
    json.key("delta").begin_object().field("type", type).field(key, text).end_object();
    end_event(json, out);
  }

  // Clients run the tools when the reason is tool_use, so a call that was cut short never gives it.
  bool has_whole_calls() const {
    return std::ranges::count(sections(), Section::Kind::kCall, &Section::kind) > 0 &&
           std::ranges::none_of(sections(), &Section::is_broken_call);
  }

  void write_stop(JsonWriter& json) const {
    const std::optional<Finish>& finish = output().finish;
    const std::string* sequence = nullptr;
    json.key("stop_reason");
    if (!finish) {
      json.value(nullptr);
    } else if (finish->reason != FinishReason::kStop) {
      json.value("max_tokens");
    } else if (has_whole_calls()) {
      json.value("tool_use");
    } else {
      sequence = std::get_if<std::string>(&finish->stop_reason);
      json.value(sequence ? "stop_sequence" : "end_turn");
    }
    sequence ? json.field("stop_sequence", *sequence) : json.field("stop_sequence", nullptr);
  }

  // In this API, input_tokens leaves out those that are reported as cached.
  void write_usage(JsonWriter& json, const Usage& usage) const {
    const std::int64_t cached = options_.cached_tokens ? usage.cached_tokens : 0;
    json.key("usage").begin_object();
    json.field("input_tokens", usage.prompt_tokens - cached).field("output_tokens", usage.completion_tokens);
    if (options_.cached_tokens) json.field("cache_creation_input_tokens", 0).field("cache_read_input_tokens", cached);
    json.end_object();
  }

  const ReplyOptions options_;
};

}  // namespace

std::unique_ptr<ReplyFormat> make_messages_format(const ChatRequest& chat, ReplyOptions options) {
  return std::make_unique<MessagesFormat>(chat, std::move(options));
}

http::Response messages_refusal(const ApiError& error) {
  http::Response response = error.response();
  response.body.clear();
  JsonWriter json(response.body);
  write_error_field(json.begin_object().field("type", "error"), error);
  json.end_object();
  return response;
}

}  // namespace outrider::server
