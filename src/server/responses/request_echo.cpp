#include "server/responses/request_echo.h"

#include <fmt/core.h>

#include <array>

#include "server/wire/json_values.h"

namespace outrider::server {
namespace {

constexpr auto kEchoed = std::to_array<std::string_view>({"instructions",
                                                          "max_output_tokens",
                                                          "max_tool_calls",
                                                          "metadata",
                                                          "parallel_tool_calls",
                                                          "temperature",
                                                          "top_p",
                                                          "presence_penalty",
                                                          "frequency_penalty",
                                                          "text",
                                                          "reasoning",
                                                          "tools",
                                                          "tool_choice",
                                                          "top_logprobs",
                                                          "truncation",
                                                          "service_tier",
                                                          "user",
                                                          "safety_identifier",
                                                          "prompt_cache_key",
                                                          "store",
                                                          "background",
                                                          "previous_response_id",
                                                          "prompt"});

// Written as text, so that a float of 0.6 reads as 0.6.
std::string defaults_of(const ChatRequest& chat) {
  const SamplingParams& params = chat.request.params;
  const int room = chat.model.info.max_model_len - static_cast<int>(chat.request.prompt.size());
  return fmt::format(
      R"({{"max_output_tokens": {}, "temperature": {:f}, "top_p": {:f}, "presence_penalty": {:f},)"
      R"( "frequency_penalty": {:f}, "parallel_tool_calls": true, "text": {{"format": {{"type": "text"}}}},)"
      R"( "tools": [], "tool_choice": "auto", "truncation": "disabled", "service_tier": "auto", "store": true,)"
      R"( "background": false}})",
      params.max_tokens.value_or(room), params.temperature, params.top_p, params.presence_penalty,
      params.frequency_penalty);
}

}  // namespace

RequestEcho::RequestEcho(const Body& body, const ChatRequest& chat)
    : given_(copy_fields(body, kEchoed)), defaults_(parse_object(defaults_of(chat))) {}

void RequestEcho::write_fields(JsonWriter& json) const {
  for (const std::string_view name : kEchoed) {
    const Field given = (*given_)[name];
    write_json(json.key(name), given ? given : (*defaults_)[name]);
  }
}

}  // namespace outrider::server
