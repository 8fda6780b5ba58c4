#include "server/api_error.h"
#include "server/routes/routes.h"

namespace outrider::server::routes {

void health(const Service& service, const Call& call) {
  if (!service.engine.healthy()) throw ApiError::unavailable("the engine has stopped making progress");
  call.respond({});
}

}  // namespace outrider::server::routes
