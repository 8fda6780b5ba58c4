#include "base/error.h"
#include "server/chat/call_counter.h"
#include "server/chat/chat_format.h"
#include "server/chat/completion_params.h"
#include "server/generation/generations.h"
#include "server/openai/openai_request.h"
#include "server/routes/routes.h"

namespace outrider::server::routes {
namespace {

constexpr std::size_t kMostConversations = 4096;

std::vector<Field> read_conversations(const Field& messages) {
  std::vector<Field> conversations = messages.items();
  if (conversations.empty() || conversations.size() > kMostConversations) {
    messages.expected(fmt::format("a list of 1 to {} conversations", kMostConversations));
  }
  for (const Field& conversation : conversations) {
    if (!conversation.is_array() || conversation.is_blank()) conversation.expected("a list of at least one message");
  }
  return conversations;
}

void refuse_unbatched_fields(const Body& body) {
  if (body["n"].value_or(1) != 1) reject("n", "n must be 1 in a batch; repeat the conversation instead");
  for (const char* field : {"stream", "prompt_logprobs", "return_prompt_text"}) {
    if (!body[field].is_blank()) reject(field, "{} cannot be used in a batch; use /v1/chat/completions", field);
  }
}

}  // namespace

void chat_completions_batch(const Service& service, const Call& call) {
  const Body body(call.request);
  const std::vector<Field> conversations = read_conversations(body["messages"]);
  limit_copies(body, "messages", conversations.size());
  refuse_unbatched_fields(body);
  Job job;
  std::unique_ptr<ChatFormat> format;
  const auto image_budget = std::make_shared<ImageBudget>(std::chrono::minutes(5));
  for (const Field& messages : conversations) {
    ChatParams params = read_chat_completion(body, messages, service);
    params.image_budget = image_budget;
    ChatRequest chat = prepare_chat(std::move(params), body, service, call);
    count_parsed_calls(chat, body, "chat_completions", service.metrics);
    if (format) {
      format->add_conversation(chat);
    } else {
      const ReplyOptions reply = read_reply_options(body, call, service, chat.model, "chatcmpl-");
      format = std::make_unique<ChatFormat>(reply, service.options, body, chat);
    }
    // The job keeps only its first request's adapter alive.
    if (!job.requests.empty() && chat.request.adapter != job.requests.front().adapter) {
      throw ApiError::unavailable("the adapter was replaced while the batch was read; send it again");
    }
    add_to_job(std::move(chat), job);
  }
  job.format = std::move(format);
  service.generations.start(call, std::move(job));
}

}  // namespace outrider::server::routes
