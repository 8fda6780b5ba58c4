#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace outrider::server {

// The http_* metrics. Safe to use from any thread.
class Traffic {
  struct Totals;

 public:
  // Counts one request, when its response ends.
  class Meter {
   public:
    Meter(std::shared_ptr<Totals> totals, const http::Request& request, std::string_view handler);
    Meter(const Meter&) = delete;
    Meter& operator=(const Meter&) = delete;
    ~Meter();

    // Keeps `meter` until the response's stream, if it has one, has ended or is dropped.
    static void follow(std::unique_ptr<Meter> meter, http::Response& response);

   private:
    std::shared_ptr<Totals> totals_;  // A responder may outlive the application.
    std::string_view handler_;
    std::string_view method_;
    std::chrono::steady_clock::time_point arrived_;
    std::size_t request_bytes_;
    std::size_t response_bytes_ = 0;
    int status_ = 0;  // Zero if there was no response.
  };

  Traffic();

  // `handler` becomes a label, so it must be a constant and never a client's text.
  std::unique_ptr<Meter> meter(const http::Request& request, std::string_view handler) const;
  // In Prometheus's text format.
  std::string scrape() const;

 private:
  std::shared_ptr<Totals> totals_;
};

}  // namespace outrider::server
