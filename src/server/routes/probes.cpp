#include "server/generation/generations.h"
#include "server/metrics/metrics.h"
#include "server/routes/routes.h"
#include "server/wire/api_error.h"
#include "server/wire/json_writer.h"

// These run on the network thread, so none may wait.
namespace outrider::server::routes {

void health(const Service& service, const Call& call) {
  if (!service.engine.healthy()) throw ApiError::unavailable("the engine has stopped making progress");
  call.respond({});
}

void load(const Service& service, const Call& call) {
  std::string out;
  JsonWriter(out).begin_object().field("server_load", service.generations.load()).end_object();
  call.respond(json_response(std::move(out)));
}

void metrics(const Service& service, const Call& call) {
  call.respond({.content_type = "text/plain; version=0.0.4; charset=utf-8",
                .body = service.metrics.scrape(service.engine.stats(), service.adapters.entries())});
}

// TRL asks for sampling masks only of a version that is vLLM's 0.28 or later.
void version(const Service& service, const Call& call) {
  const std::string as_vllm = service.options.return_sampling_mask ? "0.32.0+outrider." : "";
  std::string out;
  JsonWriter(out).begin_object().field("version", as_vllm + outrider::version()).end_object();
  call.respond(json_response(std::move(out)));
}

}  // namespace outrider::server::routes
