#include "server/chat/call_counter.h"
#include "server/chat/chat_prompt.h"
#include "server/generation/generations.h"
#include "server/messages/messages_format.h"
#include "server/messages/messages_request.h"
#include "server/openai/openai_request.h"
#include "server/routes/routes.h"

namespace outrider::server::routes {

void messages(const Service& service, const Call& call) {
  const Body body(call.request);
  if (const Field max_tokens = body["max_tokens"]; !max_tokens) max_tokens.expected("an integer");
  ChatRequest chat = prepare_chat(read_messages_request(body, service), body, service, call);
  count_parsed_calls(chat, body, "chat_completions", service.metrics);
  const ReplyOptions reply = read_reply_options(body, call, service, chat.model, "msg_");
  Job job{.stream = reply.stream, .format = make_messages_format(chat, reply)};
  add_to_job(std::move(chat), job);
  service.generations.start(call, std::move(job));
}

void count_message_tokens(const Service& service, const Call& call) {
  const Body body(call.request);
  const std::size_t tokens = tokenize_chat(read_messages_request(body, service), body, service, call).size();
  std::string out;
  JsonWriter json(out);
  json.begin_object().field("input_tokens", tokens);
  json.key("context_management").begin_object().field("original_input_tokens", tokens).end_object().end_object();
  call.respond(json_response(std::move(out)));
}

}  // namespace outrider::server::routes
