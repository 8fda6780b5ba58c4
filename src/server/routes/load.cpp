#include "server/generations.h"
#include "server/json_writer.h"
#include "server/routes/routes.h"

namespace outrider::server::routes {

void load(const Service& service, const Call& call) {
  std::string out;
  JsonWriter(out).begin_object().field("server_load", service.generations.load()).end_object();
  call.respond(json_response(std::move(out)));
}

}  // namespace outrider::server::routes
