#include "server/routes/routes.h"
#include "server/wire/api_error.h"

namespace outrider::server::routes {
namespace {

// Its own function, so that the parsed body is gone before the chosen route parses it again.
decltype(&completions) choose_route(const http::Request& request, const std::optional<PoolingInfo>& pooling) {
  const Body body(request);
  if (pooling && (body["input"] || body["messages"]))
    return pooling->task == PoolingTask::kEmbed ? embeddings : classify;
  if (pooling) return body["query"] ? rerank : score;
  if (body["messages"]) return chat_completions;
  if (body["prompt"]) return completions;
  throw ApiError::malformed("", "/invocations needs messages for a chat, or prompt for a completion");
}

}  // namespace

// SageMaker's one route, where the body says what is wanted.
void invocations(const Service& service, const Call& call) {
  choose_route(call.request, service.engine.info().pooling)(service, call);
}

}  // namespace outrider::server::routes
