#include "server/chat/call_counter.h"
#include "server/chat/chat_format.h"
#include "server/chat/completion_params.h"
#include "server/generation/generations.h"
#include "server/openai/openai_request.h"
#include "server/routes/routes.h"

namespace outrider::server::routes {

void chat_completions(const Service& service, const Call& call) {
  const Body body(call.request);
  ChatRequest chat = prepare_chat(read_chat_completion(body, body["messages"], service), body, service, call);
  count_parsed_calls(chat, body, "chat_completions", service.metrics);
  const ReplyOptions reply = read_reply_options(body, call, service, chat.model, "chatcmpl-");
  Job job{.stream = reply.stream, .format = std::make_unique<ChatFormat>(reply, service.options, body, chat)};
  add_to_job(std::move(chat), job);
  service.generations.start(call, std::move(job));
}

}  // namespace outrider::server::routes
