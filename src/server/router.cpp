#include "server/router.h"

#include <strings.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "server/api_error.h"
#include "server/routes/routes.h"

namespace outrider::server {
namespace {

enum class Kind : std::uint8_t {
  kProbe,  // Needs no key, and is answered on the network thread, however busy the workers are.
  kApi,    // Needs the key, and runs on a worker.
  kSlow,   // Needs the key, and may download, so it has workers of its own.
};

struct Route {
  std::string_view method;
  std::string_view path;
  Kind kind;
  void (*handler)(const Service&, const Call&);
};

constexpr std::array kRoutes{
    Route{"POST", "/v1/chat/completions", Kind::kApi, routes::chat_completions},
    Route{"POST", "/v1/completions", Kind::kApi, routes::completions},
    Route{"POST", "/v1/chat/completions/batch", Kind::kApi, routes::chat_completions_batch},
    Route{"POST", "/v1/responses", Kind::kApi, routes::responses},
    Route{"POST", "/v1/messages", Kind::kApi, routes::messages},
    Route{"POST", "/v1/messages/count_tokens", Kind::kApi, routes::count_message_tokens},
    Route{"GET", "/v1/models", Kind::kApi, routes::models},
    Route{"POST", "/v1/load_lora_adapter", Kind::kSlow, routes::load_lora_adapter},
    Route{"POST", "/v1/unload_lora_adapter", Kind::kApi, routes::unload_lora_adapter},
    Route{"POST", "/tokenize", Kind::kApi, routes::tokenize},
    Route{"POST", "/detokenize", Kind::kApi, routes::detokenize},
    Route{"GET", "", Kind::kProbe, routes::page},
    Route{"GET", "/health", Kind::kProbe, routes::health},
    Route{"GET", "/ping", Kind::kProbe, routes::health},
    Route{"POST", "/ping", Kind::kProbe, routes::health},
    Route{"GET", "/version", Kind::kProbe, routes::version},
    Route{"GET", "/load", Kind::kProbe, routes::load},
    Route{"GET", "/metrics", Kind::kProbe, routes::metrics},
};

bool serves_path(const Route& route, std::string_view path) {
  if (path.ends_with('/')) path.remove_suffix(1);
  return route.path == path;
}

const Route* find_route(const http::Request& request) {
  const auto found = std::find_if(kRoutes.begin(), kRoutes.end(), [&](const Route& route) {
    return route.method == request.method && serves_path(route, request.path);
  });
  return found == kRoutes.end() ? nullptr : &*found;
}

http::Response no_such_route(const http::Request& request) {
  for (const Route& route : kRoutes) {
    if (!serves_path(route, request.path)) continue;
    const std::string message = fmt::format("{} takes {}, not {}", route.path, route.method, request.method);
    http::Response response = ApiError(405, "Method Not Allowed", "", message).response();
    response.headers.emplace_back("Allow", route.method);
    return response;
  }
  return ApiError(404, "Not Found", "", fmt::format("there is no route {:.256}", request.path)).response();
}

// The time taken depends only on the length of `offered`. `key` is not empty.
bool matches_in_constant_time(std::string_view offered, std::string_view key) {
  std::size_t difference = offered.size() ^ key.size();
  for (std::size_t i = 0; i < offered.size(); ++i)
    difference |= static_cast<unsigned char>(offered[i] ^ key[i % key.size()]);
  return difference == 0;
}

bool is_authorized(const http::Request& request, const std::vector<std::string>& keys) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view authorization = request.header("authorization");
  const bool is_bearer =
      authorization.size() > kScheme.size() && strncasecmp(authorization.data(), kScheme.data(), kScheme.size()) == 0;
  bool authorized = keys.empty();
  for (const std::string& key : keys) {
    authorized |= matches_in_constant_time(is_bearer ? authorization.substr(kScheme.size()) : "", key);
    authorized |= matches_in_constant_time(request.header("x-api-key"), key);
  }
  return authorized;
}

http::Response unauthorized() {
  http::Response response = json_response(R"({"error":"Unauthorized"})", 401);
  response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

void run(const Route& route, const Service& service, const Call& call) {
  try {
    route.handler(service, call);
  } catch (const std::exception& exception) {
    const ApiError error = ApiError::from(exception);
    log::write(error.status() == 500 ? log::Level::kError : log::Level::kDebug,
               fmt::format("Request {} to {} failed: {}", call.id, route.path, error.what()));
    call.respond(error.response());
  }
}

}  // namespace

void Router::dispatch(http::Request request, std::shared_ptr<http::Responder> responder) {
  const std::string given_id(request.header("x-request-id"));
  Call call{std::move(request), std::move(responder), given_id.empty() ? random_id() : given_id,
            service_.options.enable_request_id_headers};
  const Route* route = find_route(call.request);
  if (route && route->kind == Kind::kProbe) return run(*route, service_, call);
  if (!is_authorized(call.request, service_.options.api_keys)) return call.respond(unauthorized());
  if (!route) return call.respond(no_such_route(call.request));
  (route->kind == Kind::kSlow ? slow_workers_ : workers_).post([this, route, call = std::move(call)] {
    run(*route, service_, call);
  });
}

std::string Router::random_id() {
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random_(), random_(), random_(), random_());
}

}  // namespace outrider::server
