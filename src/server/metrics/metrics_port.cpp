#include "server/metrics/metrics_port.h"

#include "base/log.h"
#include "base/start_thread.h"
#include "server/wire/api_error.h"

namespace outrider::server {

MetricsPort::MetricsPort(http::Application& api, const ServerOptions& options)
    : api_(api), server_({.host = options.host, .port = options.port, .allowed_hosts = options.allowed_hosts}) {
  log::info("Metrics are at {}/metrics", server_.url());
  thread_ = start_thread<std::jthread>([this] { server_.run_until_stopped(*this); });
}

MetricsPort::~MetricsPort() { server_.stop(); }

void MetricsPort::handle(http::Request request, std::shared_ptr<http::Responder> responder) {
  if (request.method == "GET" && request.path == "/metrics")
    return api_.handle(std::move(request), std::move(responder));
  responder->send(ApiError(404, "Not Found", "", "this port serves only GET /metrics").response());
}

}  // namespace outrider::server
