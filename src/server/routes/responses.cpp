#include "server/chat/call_counter.h"
#include "server/generation/generations.h"
#include "server/openai/openai_request.h"
#include "server/responses/responses_format.h"
#include "server/responses/responses_request.h"
#include "server/routes/routes.h"

namespace outrider::server::routes {

void responses(const Service& service, const Call& call) {
  const Body body(call.request);
  ResponsesRequest request = read_responses_request(body, service);
  count_parsed_calls(request.chat, body, "responses", service.metrics);
  const ReplyOptions reply = read_reply_options(body, call, service, request.chat.model, "resp_");
  Job job{.stream = reply.stream, .format = make_responses_format(body, request, reply)};
  add_to_job(std::move(request.chat), job);
  service.generations.start(call, std::move(job));
}

}  // namespace outrider::server::routes
