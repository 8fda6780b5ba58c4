#include "server/routing/router.h"

#include <utility>

#include "base/log.h"
#include "server/logs/rejection_log.h"
#include "server/messages/messages_format.h"
#include "server/metrics/metrics.h"
#include "server/metrics/traffic.h"
#include "server/responses/responses_format.h"
#include "server/routing/api_keys.h"
#include "server/routing/route_table.h"
#include "server/wire/api_error.h"
#include "server/wire/random_id.h"
#include "server/workers.h"

namespace outrider::server {
namespace {

using enum Route::Kind;

// Adds what every response gets, whichever route writes it.
class Exchange final : public http::Responder {
 public:
  Exchange(std::shared_ptr<http::Responder> client, http::Headers headers, std::unique_ptr<Traffic::Meter> meter,
           std::function<void(const http::Response&)> on_rejection)
      : client_(std::move(client)),
        headers_(std::move(headers)),
        meter_(std::move(meter)),
        on_rejection_(std::move(on_rejection)) {}

  void send(http::Response response) override {
    if (response.status >= 400) on_rejection_(response);
    for (auto& header : std::exchange(headers_, {})) response.headers.push_back(std::move(header));
    if (meter_) Traffic::Meter::follow(std::move(meter_), response);
    client_->send(std::move(response));
  }

  void resume() override { client_->resume(); }
  void on_disconnect(std::function<void()> callback) override { client_->on_disconnect(std::move(callback)); }

 private:
  const std::shared_ptr<http::Responder> client_;
  http::Headers headers_;
  std::unique_ptr<Traffic::Meter> meter_;
  const std::function<void(const http::Response&)> on_rejection_;
};

std::string id_of(const http::Request& request) {
  const std::string_view given = request.header("x-request-id");
  return given.empty() ? random_id(32) : std::string(given);
}

// Any other path is the client's text.
std::string_view name_in_log(const Route* route) {
  if (route == nullptr) return "an unknown route";
  return route->path.empty() ? "/" : route->path;
}

// In the shape of the route's API.
http::Response response_for(const Route* route, const ApiError& error) {
  const std::string_view path = route != nullptr ? route->path : "";
  if (path.starts_with("/v1/messages")) return messages_refusal(error);
  return path.starts_with("/v1/responses") ? responses_refusal(error) : error.response();
}

std::string normalized_root(const std::string& given) {
  const std::size_t first = given.find_first_not_of('/');
  return first == std::string::npos ? "" : '/' + given.substr(first, given.find_last_not_of('/') + 1 - first);
}

void run(const Route& route, const Service& service, const Call& call) {
  try {
    if (const auto [is_on, flags] = route.needs; is_on != nullptr && !(service.options.*is_on))
      throw ApiError(404, "Not Found", "", fmt::format("{} is served only with {}", route.path, flags));
    route.handler(service, call);
  } catch (const NeedsImageWorker&) {
    throw;
  } catch (const std::exception& exception) {
    const ApiError error = ApiError::from(exception);
    log::write(error.status() == 500 ? log::Level::kError : log::Level::kDebug,
               fmt::format("Request {} to {} failed: {}", call.id, route.path, error.what()));
    call.respond(response_for(&route, error));
  }
}

}  // namespace

Router::Router(const Service& service, Workers& workers, RejectionLog& rejections)
    : service_(service),
      workers_(workers),
      rejections_(rejections),
      root_(normalized_root(service.options.root_path)),
      cors_(service.options) {}

bool Router::is_work(const http::Request& request) const {
  const Route* route = find_route(request.method, without_root(request.path));
  return route != nullptr && route->kind != kProbe && find_tenant(request, service_.options.api_keys);
}

// The route decides whether a key is needed, so no spelling of a path can get around that.
void Router::dispatch(http::Request request, std::shared_ptr<http::Responder> responder) {
  request.path = std::string(without_root(request.path));
  const Route* route = find_route(request.method, request.path);
  const bool is_probe = route != nullptr && route->kind == kProbe;
  const std::string id = id_of(request);
  auto exchange = std::make_shared<Exchange>(
      std::move(responder), cors_.headers_for(request),
      is_probe ? nullptr : service_.metrics.traffic().meter(request, route != nullptr ? route->path : "none"),
      [this, id, route](const http::Response& response) {
        rejections_.write(id, name_in_log(route), response.status, response.cause);
      });
  Call call{std::move(request), std::move(exchange), id, service_.options.enable_request_id_headers};

  // The page's relative addresses need the slash.
  if (is_probe && call.request.path.empty())
    return call.respond({.status = 307, .headers = {{"Location", root_ + '/'}}});
  if (is_probe) return run(*route, service_, call);
  if (Cors::is_preflight(call.request)) return call.respond(cors_.answer_preflight(call.request));
  const bool needs_key = route != nullptr || call.request.method != "OPTIONS";
  const std::optional<std::int64_t> tenant = find_tenant(call.request, service_.options.api_keys);
  if (needs_key && !tenant) return call.respond(unauthorized());
  call.tenant = tenant.value_or(0);
  call.image_work = ImageWork::kNone;
  if (route == nullptr) return call.respond(no_such_route(call.request.method, call.request.path));
  WorkerPool& pool = route->kind == kSlow ? workers_.downloads : workers_.for_body(call.request.body.size());
  pool.post([this, route, &pool, call = std::move(call)]() mutable { run_by_size(*route, std::move(call), pool); });
}

// A few bytes can name a huge stored conversation.
void Router::run_by_size(const Route& route, Call call, const WorkerPool& current) {
  if (route.referred_bytes == nullptr || &current == &workers_.huge) return run_by_images(route, std::move(call));
  WorkerPool& pool = workers_.for_body(call.request.body.size() + route.referred_bytes(service_, call));
  if (&pool == &current) return run_by_images(route, std::move(call));
  pool.post([this, &route, call = std::move(call)]() mutable { run_by_images(route, std::move(call)); });
}

void Router::run_by_images(const Route& route, Call call) {
  try {
    run(route, service_, call);
  } catch (const NeedsImageWorker& needs) {
    call.image_work = needs.work;
    WorkerPool& pool = needs.work == ImageWork::kDecoding ? workers_.images : workers_.image_downloads;
    pool.post([this, &route, call = std::move(call)]() mutable { run_by_images(route, std::move(call)); });
  }
}

http::Response Router::refusal(const http::Request& head, int status, const std::string& reason) const {
  const ApiError error = status == 503 ? ApiError::unavailable(reason)
                                       : ApiError(status, status == 403 ? "Forbidden" : "Bad Request", "", reason);
  const Route* route = find_route(head.method, without_root(head.path));
  rejections_.write(id_of(head), name_in_log(route), status, reason);
  http::Response response = response_for(route, error);
  for (auto& header : cors_.headers_for(head)) response.headers.push_back(std::move(header));
  return response;
}

// A path that is a route as it stands is left alone, which matters if the root is /v1.
std::string_view Router::without_root(std::string_view path) const {
  if (root_.empty() || !path.starts_with(root_) || has_route(path)) return path;
  const std::string_view rest = path.substr(root_.size());
  return rest.empty() || rest.starts_with('/') ? rest : path;
}

}  // namespace outrider::server
