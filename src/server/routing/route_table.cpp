#include "server/routing/route_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

#include "net/url.h"
#include "server/responses/responses_request.h"
#include "server/routes/routes.h"
#include "server/wire/api_error.h"

namespace outrider::server {
namespace {

using enum Route::Kind;

constexpr std::string_view kIdPlace = "{id}";

std::string_view without_final_slash(std::string_view path) {
  return path.substr(0, path.size() - (path.ends_with('/') ? 1 : 0));
}

// What the path has in the place of the route's id, which may hold slashes, as a model's does. Empty if the route has
// no id, and nothing if the path is not the route's.
std::optional<std::string_view> match(const Route& route, std::string_view path) {
  path = without_final_slash(path);
  const std::size_t place = route.path.find(kIdPlace);
  if (place == std::string_view::npos) return path == route.path ? std::optional("") : std::nullopt;
  const std::string_view after = route.path.substr(place + kIdPlace.size());
  const bool fits =
      path.size() > place + after.size() && path.starts_with(route.path.substr(0, place)) && path.ends_with(after);
  return fits ? std::optional(path.substr(place, path.size() - place - after.size())) : std::nullopt;
}

template <auto Handler>
void with_id(const Service& service, const Call& call) {
  const std::string_view escaped = *match(*find_route(call.request.method, call.request.path), call.request.path);
  Handler(service, call, net::unescape_url(escaped));
}

constexpr Route::Switch kDevMode{&ServerOptions::dev_mode, "--dev-mode or VLLM_SERVER_DEV_MODE=1"};

constexpr std::array kRoutes{
    Route{"POST", "/v1/chat/completions", kApi, routes::chat_completions},
    Route{"POST", "/v1/completions", kApi, routes::completions},
    Route{"POST", "/v1/chat/completions/batch", kApi, routes::chat_completions_batch},
    Route{"POST", "/v1/responses", kApi, routes::responses, {}, referred_bytes},
    Route{"POST", "/v1/responses/input_tokens", kApi, routes::count_response_tokens, {}, referred_bytes},
    Route{"GET", "/v1/responses/{id}", kApi, with_id<routes::get_response>},
    Route{"DELETE", "/v1/responses/{id}", kApi, with_id<routes::delete_response>},
    Route{"POST", "/v1/responses/{id}/cancel", kApi, with_id<routes::cancel_response>},
    Route{"POST", "/v1/messages", kApi, routes::messages},
    Route{"POST", "/v1/messages/count_tokens", kApi, routes::count_message_tokens},
    Route{"POST", "/v1/embeddings", kApi, routes::embeddings},
    Route{"POST", "/pooling", kApi, routes::pooling},
    Route{"POST", "/classify", kApi, routes::classify},
    Route{"POST", "/score", kApi, routes::score},
    Route{"POST", "/v1/score", kApi, routes::score},
    Route{"POST", "/rerank", kApi, routes::rerank},
    Route{"POST", "/v1/rerank", kApi, routes::rerank},
    Route{"POST", "/v2/rerank", kApi, routes::rerank},
    Route{"POST", "/invocations", kApi, routes::invocations},
    Route{"GET", "/v1/models", kApi, routes::models},
    Route{"GET", "/v1/models/{id}", kApi, with_id<routes::get_model>},
    Route{"POST", "/v1/load_lora_adapter", kSlow, routes::load_lora_adapter},
    Route{"POST", "/v1/unload_lora_adapter", kApi, routes::unload_lora_adapter},
    Route{"POST", "/tokenize", kApi, routes::tokenize},
    Route{"POST", "/detokenize", kApi, routes::detokenize},
    Route{"GET", "/tokenizer_info", kApi, routes::tokenizer_info},
    Route{"POST", "/reset_prefix_cache", kApi, routes::reset_prefix_cache, kDevMode},
    Route{"GET", "/server_info", kApi, routes::server_info, kDevMode},
    Route{"GET", "/get_world_size", kApi, routes::get_world_size, kDevMode},
    Route{"POST", "/pause", kSlow, routes::pause, kDevMode},
    Route{"POST", "/resume", kApi, routes::resume, kDevMode},
    Route{"GET", "/is_paused", kApi, routes::is_paused, kDevMode},
    Route{"POST", "/sleep", kSlow, routes::sleep, kDevMode},
    Route{"POST", "/wake_up", kSlow, routes::wake_up, kDevMode},
    Route{"GET", "/is_sleeping", kApi, routes::is_sleeping, kDevMode},
    Route{"POST", "/update_weights", kSlow, routes::update_weights, kDevMode},
    Route{"POST",
          "/inference/v1/generate",
          kApi,
          routes::generate,
          {&ServerOptions::enable_scale_out, "--enable-scale-out"}},
    Route{"GET", "", kProbe, routes::page},
    Route{"GET", "/health", kProbe, routes::health},
    Route{"GET", "/ping", kProbe, routes::health},
    Route{"POST", "/ping", kProbe, routes::health},
    Route{"GET", "/version", kProbe, routes::version},
    Route{"GET", "/load", kProbe, routes::load},
    Route{"GET", "/metrics", kProbe, routes::metrics},
};

// vLLM's routes that serve only what Outrider lacks. One that ends with a slash stands for all beneath it.
struct Lack {
  std::string_view feature;
  std::array<std::string_view, 4> paths;
};

constexpr std::array kLacks{
    Lack{"Cohere's embeddings API; use /v1/embeddings", {"/v2/embed"}},
    Lack{"audio", {"/v1/audio/", "/v1/realtime"}},
    Lack{"clearing images alone; use /reset_prefix_cache", {"/reset_mm_cache", "/reset_encoder_cache"}},
    Lack{"freeing the cache alone; use /sleep", {"/release_kv_cache_memory"}},
    Lack{"sending weights by NCCL; use /update_weights with a weight_dir",
         {"/init_weight_transfer_engine", "/start_weight_update", "/finish_weight_update"}},
    Lack{"changing the number of ranks while serving", {"/scale_elastic_ep", "/is_scaling_elastic_ep"}},
    Lack{"Python plugins", {"/collective_rpc"}},
};

// Empty if the path has no route.
std::string methods_at(std::string_view path) {
  std::string methods;
  for (const Route& route : kRoutes) {
    if (!match(route, path)) continue;
    methods.append(methods.empty() ? "" : ", ").append(route.method == "GET" ? "GET, HEAD" : route.method);
  }
  return methods;
}

std::string why_absent(std::string_view path) {
  const auto covers = [&](std::string_view listed) {
    return listed.ends_with('/') ? path.starts_with(listed) : !listed.empty() && without_final_slash(path) == listed;
  };
  for (const Lack& lack : kLacks) {
    if (!std::ranges::any_of(lack.paths, covers)) continue;
    return fmt::format("there is no route {:.256}, because Outrider does not support {}", path, lack.feature);
  }
  return fmt::format("there is no route {:.256}", path);
}

}  // namespace

const Route* find_route(std::string_view method, std::string_view path) {
  const auto* const found =
      std::ranges::find_if(kRoutes, [&](const Route& route) { return route.method == method && match(route, path); });
  return found == kRoutes.end() ? nullptr : &*found;
}

bool has_route(std::string_view path) { return !methods_at(path).empty(); }

http::Response no_such_route(std::string_view method, std::string_view path) {
  const std::string methods = methods_at(path);
  if (methods.empty()) return ApiError(404, "Not Found", "", why_absent(path)).response();
  const std::string message = fmt::format("{} takes {}, not {:.32}", path, methods, method);
  http::Response response = ApiError(405, "Method Not Allowed", "", message).response();
  response.headers.emplace_back("Allow", methods);
  return response;
}

}  // namespace outrider::server
