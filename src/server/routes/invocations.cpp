#include "server/routes/routes.h"
#include "server/wire/api_error.h"

namespace outrider::server::routes {
namespace {

// Its own function, so that the parsed body is gone before the chosen route parses it again.
auto choose_route(const http::Request& request) {
  const Body body(request);
  if (body["messages"]) return chat_completions;
  if (body["prompt"]) return completions;
  throw ApiError::malformed("", "/invocations needs messages for a chat, or prompt for a completion");
}

}  // namespace

// SageMaker's one route, where the body says what is wanted.
void invocations(const Service& service, const Call& call) { choose_route(call.request)(service, call); }

}  // namespace outrider::server::routes
