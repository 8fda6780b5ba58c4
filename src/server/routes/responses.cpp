#include "base/error.h"
#include "server/chat/call_counter.h"
#include "server/chat/chat_prompt.h"
#include "server/generation/generations.h"
#include "server/openai/openai_request.h"
#include "server/responses/responses_format.h"
#include "server/responses/responses_request.h"
#include "server/responses/stored_call.h"
#include "server/routes/routes.h"
#include "server/wire/json_writer.h"

namespace outrider::server::routes {
namespace {

void start_stored(const Service& service, const Call& call, const StoredCall::Settings& settings, Job job) {
  Call stored = call;
  stored.responder = std::make_shared<StoredCall>(service.responses, settings, call.responder);
  try {
    service.generations.start(stored, std::move(job));
  } catch (const std::exception& error) {
    return stored.respond(ApiError::from(error).response());
  }
  if (settings.is_background) stored.respond(json_response(settings.in_progress));
}

}  // namespace

void responses(const Service& service, const Call& call) {
  const Body body(call.request);
  ResponsesRequest request = read_responses_request(body, call, service);
  ChatRequest chat = prepare_chat(std::move(request.params), body, service, call);
  count_parsed_calls(chat, body, "responses", service.metrics);
  ReplyOptions reply = read_reply_options(body, call, service, chat.model, "resp_");
  const bool is_background = body["background"].value_or(false);
  if (is_background) service.responses.check_room(call.tenant);

  std::optional<ResponseStore::Key> key;
  std::function<void(EndedResponse)> keep;
  if (body["store"].value_or(true)) {
    key = service.responses.open({call.tenant, reply.id}, std::move(request.earlier), std::move(request.input));
    reply.id = key->id;
    keep = [&store = service.responses, key](EndedResponse ended) { store.end(*key, std::move(ended)); };
  }
  ResponsesWriter writer = make_responses_format(body, chat, std::move(request.tools), reply, std::move(keep));
  Job job{.stream = reply.stream, .format = std::move(writer.format)};
  add_to_job(std::move(chat), job);
  if (!key) return service.generations.start(call, std::move(job));
  start_stored(service, call, {*key, std::move(writer.in_progress), reply.stream, is_background}, std::move(job));
}

void count_response_tokens(const Service& service, const Call& call) {
  const Body body(call.request);
  const std::size_t tokens =
      tokenize_chat(read_responses_request(body, call, service).params, body, service, call).size();
  std::string out;
  JsonWriter(out).begin_object().field("object", "response.input_tokens").field("input_tokens", tokens).end_object();
  call.respond(json_response(std::move(out)));
}

void get_response(const Service& service, const Call& call, const std::string& id) {
  // A client would read the whole response as a stream without events.
  if (call.request.is_set("stream")) reject("stream", "a stored response cannot be streamed; get it whole");
  call.respond(json_response(service.responses.get({call.tenant, id})));
}

void cancel_response(const Service& service, const Call& call, const std::string& id) {
  call.respond(json_response(service.responses.cancel({call.tenant, id})));
}

void delete_response(const Service& service, const Call& call, const std::string& id) {
  service.responses.remove({call.tenant, id});
  std::string out;
  JsonWriter(out)
      .begin_object()
      .field("id", id)
      .field("object", "response.deleted")
      .field("deleted", true)
      .end_object();
  call.respond(json_response(std::move(out)));
}

}  // namespace outrider::server::routes
