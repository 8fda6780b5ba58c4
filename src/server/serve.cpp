#include "server/serve.h"

#include <atomic>
#include <cstdlib>
#include <future>

#include "base/environment_number.h"
#include "base/log.h"
#include "outrider/engine.h"
#include "server/api.h"
#include "server/chat/reply_options.h"
#include "server/http/server.h"
#include "server/http/tls.h"
#include "server/traces/trace_settings.h"

namespace outrider::server {
namespace {

constexpr std::chrono::seconds kTimeToReportFailure{2};
constexpr std::chrono::milliseconds kTimeToClose{1500};

http::ServerSettings http_settings(const ServerOptions& options) {
  http::Timeouts timeouts{.stream_silence = http::Seconds(options.sse_keep_alive_interval)};
  if (const auto seconds = environment_number("VLLM_HTTP_TIMEOUT_KEEP_ALIVE")) timeouts.idle = http::Seconds(*seconds);
  if (const auto seconds = environment_number("OUTRIDER_CLIENT_TIMEOUT")) timeouts.client = http::Seconds(*seconds);
  return {.host = options.host,
          .port = options.port,
          .socket_path = options.uds,
          .tls = {.certificate_file = options.ssl_certfile,
                  .key_file = options.ssl_keyfile,
                  .authorities_file = options.ssl_ca_certs,
                  .client_certificate = static_cast<http::ClientCertificate>(options.ssl_cert_reqs),
                  .ciphers = options.ssl_ciphers,
                  .refresh = options.enable_ssl_refresh},
          .timeouts = timeouts,
          .allowed_hosts = options.allowed_hosts,
          .needs_keys = !options.api_keys.empty()};
}

void log_address(const http::Server& server, const ServerOptions& options) {
  if (server.is_local()) {
    log::info("Outrider {} listens on {}, for this machine only{}", version(), server.url(),
              options.uds.empty() ? "; --host 0.0.0.0 accepts others" : "");
    return;
  }
  log::info("Outrider {} listens on {}", version(), server.url());
  if (options.api_keys.empty() && options.ssl_cert_reqs != static_cast<int>(http::ClientCertificate::kRequired)) {
    log::warning("Anyone who can reach this address may use it; --api-key requires a key");
  }
}

// A grammar that compiles, or a download, cannot be interrupted. By now no client waits for either.
void close_or_exit(std::unique_ptr<http::Application> api) {
  const std::future<void> closed = std::async(std::launch::async, [&] { api.reset(); });
  if (closed.wait_for(kTimeToClose) == std::future_status::ready) return;
  log::info("Some work for clients that have left is not waited for");
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace

void serve(Configuration config) {
  const ServerOptions& options = config.server;
  const Clock::time_point began = Clock::now();
  http::Server server(http_settings(options));
  log_address(server, options);
  std::atomic<bool> has_failed = false;
  std::unique_ptr<http::Application> api = open_api(config, [&](const std::string& /*reason*/) {
    has_failed = true;
    server.drain(kTimeToReportFailure);
  });
  const bool has_port = options.uds.empty();
  log::info("Serving {} at {}{}, ready in {:.1f} s{}", served_names(config).front(), server.url(),
            has_port ? "/v1" : "", std::chrono::duration<double>(Clock::now() - began).count(),
            has_port ? fmt::format("; its page is {}/", server.url()) : "");
  server.run(*api, std::chrono::seconds(options.shutdown_timeout));
  log::info("Stopping");
  if (has_failed) std::_Exit(EXIT_FAILURE);  // What is lost cannot be closed in order.
  close_or_exit(std::move(api));
}

void check_options(const ServerOptions& options) {
  http::open_tls(http_settings(options).tls);
  check_reply_options(options);
  if (!options.otlp_traces_endpoint.empty()) read_trace_settings(options.otlp_traces_endpoint);
}

}  // namespace outrider::server
