#include "server/metrics/traffic.h"

#include <cstdint>
#include <map>
#include <mutex>

#include "server/metrics/scrape.h"

namespace outrider::server {
namespace {

using Summary = prometheus::ClientMetric::Summary;

constexpr int kClientLeft = 499;  // As nginx counts it.

// A client could otherwise make up labels without end.
std::string_view method_label(std::string_view method) {
  for (const std::string_view known : {"GET", "POST", "OPTIONS", "PUT", "PATCH", "DELETE"}) {
    if (method == known) return known;
  }
  return "other";
}

void observe(Summary& summary, std::size_t bytes) {
  ++summary.sample_count;
  summary.sample_sum += static_cast<double>(bytes);
}

}  // namespace

struct Traffic::Totals {
  struct OfMethod {
    std::map<int, std::int64_t> by_status_class;
    Histogram duration{Histogram::BucketBoundaries{.1, .5, 1}};
  };
  struct OfHandler {
    std::map<std::string_view, OfMethod> methods;
    Summary request_bytes;
    Summary response_bytes;
  };

  // Calls `visit` with the labels and the totals of each method of each handler.
  void for_each_method(const auto& visit) const {
    for (const auto& [handler, of_handler] : handlers) {
      for (const auto& [method, of_method] : of_handler.methods) {
        visit(Labels{{"handler", std::string(handler)}, {"method", std::string(method)}}, of_method);
      }
    }
  }

  std::mutex mutex;
  std::map<std::string_view, OfHandler> handlers;
  Histogram duration{Histogram::BucketBoundaries{.01, .025, .05, .075, .1,  .25, .5,  .75, 1,  1.5, 2,
                                                 2.5, 3,    3.5, 4,    4.5, 5,   7.5, 10,  30, 60}};
};

Traffic::Meter::Meter(std::shared_ptr<Totals> totals, const http::Request& request, std::string_view handler)
    : totals_(std::move(totals)),
      handler_(handler),
      method_(method_label(request.method)),
      arrived_(request.arrived),
      request_bytes_(request.body.size()) {}

Traffic::Meter::~Meter() {
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - arrived_).count();
  const std::lock_guard lock(totals_->mutex);
  Totals::OfHandler& of_handler = totals_->handlers[handler_];
  Totals::OfMethod& of_method = of_handler.methods[method_];
  ++of_method.by_status_class[(status_ == 0 ? kClientLeft : status_) / 100];
  of_method.duration.Observe(seconds);
  totals_->duration.Observe(seconds);
  observe(of_handler.request_bytes, request_bytes_);
  observe(of_handler.response_bytes, response_bytes_);
}

void Traffic::Meter::follow(std::unique_ptr<Meter> meter, http::Response& response) {
  meter->status_ = response.status;
  meter->response_bytes_ = response.body.size();
  if (!response.stream) return;
  response.stream = [kept = std::shared_ptr(std::move(meter)), stream = std::move(response.stream)](std::string& out) {
    const std::size_t before = out.size();
    const bool has_more = stream(out);
    kept->response_bytes_ += out.size() - before;
    return has_more;
  };
}

Traffic::Traffic() : totals_(std::make_shared<Totals>()) {}

std::unique_ptr<Traffic::Meter> Traffic::meter(const http::Request& request, std::string_view handler) const {
  return std::make_unique<Meter>(totals_, request, handler);
}

std::string Traffic::scrape() const {
  Scrape out("http_");
  const std::lock_guard lock(totals_->mutex);
  totals_->for_each_method([&](Labels labels, const Totals::OfMethod& totals) {
    labels.push_back({"status", ""});
    for (const auto& [status_class, count] : totals.by_status_class) {
      labels.back().value = std::to_string(status_class) + "xx";
      out.counter("requests_total", "Requests, other than probes.", count, labels);
    }
  });
  totals_->for_each_method([&](const Labels& labels, const Totals::OfMethod& totals) {
    out.histogram("request_duration_seconds", "From a request to the end of its response.", totals.duration, labels);
  });
  out.histogram("request_duration_highr_seconds", "The same over all routes, in finer buckets.", totals_->duration);
  const auto add_sizes = [&](const char* name, const char* help, Summary Totals::OfHandler::* sizes) {
    for (const auto& [handler, totals] : totals_->handlers) {
      out.summary(name, help, totals.*sizes, {{"handler", std::string(handler)}});
    }
  };
  add_sizes("request_size_bytes", "The bodies of requests.", &Totals::OfHandler::request_bytes);
  add_sizes("response_size_bytes", "The bodies of responses.", &Totals::OfHandler::response_bytes);
  return out.text();
}

}  // namespace outrider::server
