#include "server/routes/routes.h"
#include "server/wire/api_error.h"

namespace outrider::server::routes {

void reset_prefix_cache(const Service& service, const Call& call) {
  if (!service.options.dev_mode) {
    throw ApiError(404, "Not Found", "",
                   "/reset_prefix_cache is served only with --dev-mode or VLLM_SERVER_DEV_MODE=1");
  }
  service.engine.reset_prefix_cache();
  call.respond(json_response(R"({"success":true})"));
}

}  // namespace outrider::server::routes
