#include "server/chat/chat_prompt.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "engine/images/prompt_images.h"
#include "text/chat/json_value.h"
#include "text/reply/formats.h"

namespace outrider::server {
namespace {

// Each source wins over those before it.
jinja::Value template_variables(const ChatParams& params, const Field& kwargs, const ServerOptions& server) {
  jinja::Dict variables;
  if (!server.default_chat_template_kwargs.empty()) {
    variables.update(chat::parse_value(server.default_chat_template_kwargs, "--default-chat-template-kwargs").dict());
  }
  if (params.reasoning_effort) {
    variables.set("reasoning_effort", *params.reasoning_effort);
    variables.set("enable_thinking", *params.reasoning_effort != "none");
  }
  if (params.enable_thinking) variables.set("enable_thinking", *params.enable_thinking);
  if (params.verbosity) variables.set("verbosity", *params.verbosity);
  if (kwargs) {
    constexpr std::size_t kMaxVariables = 4096;
    if (!kwargs.is_object() || kwargs.json()->size() > kMaxVariables) {
      kwargs.expected(fmt::format("an object with at most {} keys", kMaxVariables));
    }
    variables.update(chat::to_value(*kwargs.json()).dict());
  }
  return variables;
}

void require_image_worker(const chat::Messages& messages, const Call& call) {
  ImageWork needed = ImageWork::kNone;
  for (const chat::Message& message : messages) {
    for (const chat::ImagePart& image : message.images)
      needed = std::max(needed, media::needs_download(image.url) ? ImageWork::kDownloading : ImageWork::kDecoding);
  }
  if (needed > call.image_work) throw NeedsImageWorker(needed);
}

}  // namespace

bool asks_for_reasoning(const ChatParams& params, const Body& body, const ServerOptions& server) {
  if (params.request.params.thinking_token_budget) return true;
  const jinja::Value variables = template_variables(params, body["chat_template_kwargs"], server);
  // DeepSeek's and Kimi's templates have the second name.
  for (const char* name : {"enable_thinking", "thinking"}) {
    if (const jinja::Value wanted = chat::member(variables, name); !wanted.is_none()) return wanted.truthy();
  }
  const std::string_view effort = chat::text_at(variables, "reasoning_effort");
  return effort.empty() ? params.expects_reasoning : effort != "none";
}

chat::Prompt encode_chat(ChatParams& params, const Body& body, const Service& service, const Call& call,
                         Overlong overlong) try {
  const ServerOptions& server = service.options;
  chat::Conversation& conversation = params.conversation;
  if (service.engine.image_processor() != nullptr) require_image_worker(conversation.messages, call);
  PromptImages images(service.engine, body["mm_processor_kwargs"].json(),
                      fmt::format("{} {}", call.tenant, params.request.cache_salt), params.image_budget);
  if (overlong == Overlong::kKeep) images.allow_overlong();
  images.take_from(conversation.messages);

  conversation.variables = template_variables(params, body["chat_template_kwargs"], server);
  if (params.tools.mode != ToolChoice::Mode::kNone || !server.exclude_tools_when_tool_choice_none) {
    conversation.tools = params.tools.shown;
  }
  if (!server.tool_call_parser.empty()) {
    conversation.call_template = reply::find_call_format(server.tool_call_parser).call_template;
  }
  chat::Prompt prompt = params.model.chat_template.apply(std::move(conversation));
  prompt.text = images.fill_marks(std::move(prompt.text));
  params.request.prompt = prompt_tokens(params.model, prompt.text, body["add_special_tokens"].value_or(false), overlong,
                                        params.field_names["prompt"]);
  images.place(params.request);
  return prompt;
} catch (const InvalidRequest& error) {
  throw ApiError::from(error, params.field_names);
}

std::vector<TokenId> tokenize_chat(ChatParams params, const Body& body, const Service& service, const Call& call) {
  encode_chat(params, body, service, call, Overlong::kKeep);
  return std::move(params.request.prompt);
}

}  // namespace outrider::server
