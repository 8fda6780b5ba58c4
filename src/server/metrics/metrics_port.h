#pragma once

#include <memory>
#include <string>
#include <thread>

#include "outrider/option_table.h"
#include "server/http/server.h"

namespace outrider::server {

// Serves the /metrics of an API that has no port of its own, and no other route, from a thread of its own.
class MetricsPort final : private http::Application {
 public:
  // Throws Error if it cannot take the address. It must not outlive `api`.
  MetricsPort(http::Application& api, const ServerOptions& options);
  ~MetricsPort() override;

 private:
  bool is_work(const http::Request& /*head*/) const override { return false; }
  void handle(http::Request request, std::shared_ptr<http::Responder> responder) override;
  http::Response refusal(const http::Request& head, int status, std::string_view reason) const override {
    return api_.refusal(head, status, reason);
  }
  void end_streams(std::string_view /*reason*/) override {}
  void tick() override {}

  http::Application& api_;
  http::Server server_;
  std::jthread thread_;
};

}  // namespace outrider::server
