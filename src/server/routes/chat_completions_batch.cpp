#include "server/api_error.h"
#include "server/routes/routes.h"

namespace outrider::server::routes {

void chat_completions_batch(const Service& /*service*/, const Call& /*call*/) {
  throw ApiError(501, "NotImplementedError", "", "this route is not implemented");
}

}  // namespace outrider::server::routes
