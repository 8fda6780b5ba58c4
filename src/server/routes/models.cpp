#include "server/adapter_registry.h"
#include "server/routes/routes.h"
#include "server/wire/api_error.h"
#include "server/wire/json_writer.h"

namespace outrider::server::routes {
namespace {

// A relic of OpenAI's first API, which some clients still require.
void write_permission(JsonWriter& json, const std::string& id, std::int64_t created) {
  json.begin_object().field("id", "modelperm-" + id).field("object", "model_permission").field("created", created);
  json.field("allow_create_engine", false).field("allow_sampling", true).field("allow_logprobs", true);
  json.field("allow_search_indices", false).field("allow_view", true).field("allow_fine_tuning", false);
  json.field("organization", "*").field("group", nullptr).field("is_blocking", false).end_object();
}

}  // namespace

void models(const Service& service, const Call& call) {
  std::string out;
  JsonWriter json(out);
  json.begin_object().field("object", "list").key("data").begin_array();
  const auto write_model = [&](const std::string& name, const std::string& root, const std::string* parent) {
    json.begin_object().field("id", name).field("object", "model").field("created", service.started);
    json.field("owned_by", "outrider").field("root", root).key("parent");
    parent != nullptr ? json.value(*parent) : json.value(nullptr);
    json.field("max_model_len", service.engine.info().max_model_len).key("permission").begin_array();
    write_permission(json, call.id, service.started);
    json.end_array().end_object();
  };
  for (const std::string& name : service.options.served_model_names) write_model(name, service.model_source, nullptr);
  for (const auto& [adapter, parent, follows] : service.adapters.entries())
    write_model(adapter->source().name, adapter->source().path, &parent);
  json.end_array().end_object();
  call.respond(json_response(std::move(out)));
}

}  // namespace outrider::server::routes
