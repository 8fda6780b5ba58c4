#include "server/service.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>

#include "server/adapter_registry.h"
#include "server/wire/api_error.h"

namespace outrider::server {

ServedModel Service::find_model(const Field& model) const {
  const std::vector<std::string>& names = options.served_model_names;
  std::string name = model.value_or<std::string>("");
  if (name.empty()) name = names.front();
  if (std::find(names.begin(), names.end(), name) != names.end()) {
    return {std::move(name), engine.tokenizer(), engine.chat_template(), engine.info(), engine.info().vocab_size};
  }
  const std::shared_ptr<Adapter> adapter = adapters.find(name);
  if (!adapter) throw no_such_model(name);
  return {std::move(name), adapter->tokenizer(),  adapter->chat_template(),
          engine.info(),   adapter->vocab_size(), adapter};
}

ApiError Service::no_such_model(const std::string& name) const {
  return {404, "NotFoundError", "model",
          fmt::format("The model `{:.256}` does not exist. This server has `{}`.", name,
                      options.served_model_names.front())};
}

void Call::respond(http::Response response) const {
  if (send_id) response.headers.emplace_back("X-Request-Id", id);
  responder->send(std::move(response));
}

std::int64_t unix_time() { return std::time(nullptr); }

}  // namespace outrider::server
