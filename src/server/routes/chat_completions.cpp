#include "server/chat/chat_format.h"
#include "server/chat/chat_request.h"
#include "server/generations.h"
#include "server/openai_request.h"
#include "server/routes/routes.h"

namespace outrider::server::routes {

void chat_completions(const Service& service, const Call& call) {
  const Body body(call.request);
  ChatRequest chat = read_chat_request(body, service);
  const ReplyOptions reply = read_reply_options(body, call, service.options, chat.model, "chatcmpl-");
  Job job{.stream = reply.stream, .field_names = std::move(chat.field_names)};
  job.format = std::make_unique<ChatFormat>(reply, service.options, body, chat);
  job.requests.push_back(std::move(chat.request));
  service.generations.start(call, std::move(job));
}

}  // namespace outrider::server::routes
