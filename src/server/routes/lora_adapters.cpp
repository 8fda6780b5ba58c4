#include <fmt/core.h>

#include "server/adapter_registry.h"
#include "server/routes/routes.h"
#include "server/wire/api_error.h"

namespace outrider::server::routes {
namespace {

void require_permission(const Service& service) {
  if (service.options.allow_runtime_lora_updating) return;
  throw ApiError(404, "Not Found", "",
                 "Adapters can be loaded and unloaded only if the server has VLLM_ALLOW_RUNTIME_LORA_UPDATING=True.");
}

void confirm(const Call& call, const std::string& name, const char* outcome) {
  call.respond({.content_type = "text/plain; charset=utf-8",
                .body = fmt::format("Success: LoRA adapter '{}' {} successfully.", name, outcome),
                .headers = {{"X-Content-Type-Options", "nosniff"}}});
}

}  // namespace

void load_lora_adapter(const Service& service, const Call& call) {
  require_permission(service);
  const Body body(call.request);
  const auto name = body["lora_name"].get<std::string>();
  service.adapters.add(name, body["lora_path"].get<std::string>(), body.whole(), body["load_inplace"].value_or(false));
  confirm(call, name, "added");
}

void unload_lora_adapter(const Service& service, const Call& call) {
  require_permission(service);
  const Body body(call.request);
  const auto name = body["lora_name"].get<std::string>();
  service.adapters.remove(name);
  confirm(call, name, "removed");
}

}  // namespace outrider::server::routes
