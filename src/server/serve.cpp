#include "server/serve.h"

#include "base/log.h"
#include "outrider/engine.h"
#include "server/api.h"
#include "server/http/server.h"

namespace outrider::server {
namespace {

void log_address(const http::Server& server, const ServerOptions& options) {
  if (server.is_loopback()) {
    log::info("Outrider {} listens on {}, for this machine only; --host 0.0.0.0 accepts others", version(),
              server.url());
  } else {
    log::info("Outrider {} listens on {}", version(), server.url());
    if (options.api_keys.empty())
      log::warning("Anyone who can reach this address may use it; --api-key requires a key");
  }
}

}  // namespace

void serve(Configuration config) {
  const ServerOptions& options = config.server;
  const Clock::time_point began = Clock::now();
  http::Server server(options.host, options.port);
  log_address(server, options);
  const std::unique_ptr<http::Application> api = open_api(config);
  log::info("Serving {} at {}/v1, ready in {:.1f} s", served_names(config).front(), server.url(),
            std::chrono::duration<double>(Clock::now() - began).count());
  server.run(*api, std::chrono::seconds(options.shutdown_timeout));
  log::info("Stopping");
}

}  // namespace outrider::server
