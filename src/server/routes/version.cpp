#include "server/api_error.h"
#include "server/json_writer.h"
#include "server/routes/routes.h"

namespace outrider::server::routes {

void version(const Service& /*service*/, const Call& call) {
  std::string out;
  JsonWriter(out).begin_object().field("version", outrider::version()).end_object();
  call.respond(json_response(std::move(out)));
}

}  // namespace outrider::server::routes
