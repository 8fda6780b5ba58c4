#include <algorithm>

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

struct ListedModel {
  std::string name;
  std::string root;
  std::optional<std::string> parent;
};

std::vector<ListedModel> listed_models(const Service& service) {
  std::vector<ListedModel> models;
  for (const std::string& name : service.options.served_model_names) models.push_back({name, service.model_source});
  for (const auto& [adapter, parent, follows] : service.adapters.entries())
    models.push_back({adapter->source().name, adapter->source().path, parent});
  return models;
}

void write_model(JsonWriter& json, const ListedModel& model, const Service& service, const Call& call) {
  json.begin_object().field("id", model.name).field("object", "model").field("created", service.started);
  json.field("owned_by", "outrider").field("root", model.root).key("parent");
  model.parent ? json.value(*model.parent) : json.value(nullptr);
  json.field("max_model_len", service.engine.info().max_model_len).key("permission").begin_array();
  write_permission(json, call.id, service.started);
  json.end_array().end_object();
}

}  // namespace

void models(const Service& service, const Call& call) {
  std::string out;
  JsonWriter json(out);
  json.begin_object().field("object", "list").key("data").begin_array();
  for (const ListedModel& model : listed_models(service)) write_model(json, model, service, call);
  json.end_array().end_object();
  call.respond(json_response(std::move(out)));
}

void get_model(const Service& service, const Call& call, const std::string& id) {
  const std::vector<ListedModel> models = listed_models(service);
  const auto model = std::ranges::find(models, id, &ListedModel::name);
  if (model == models.end()) throw service.no_such_model(id);
  std::string out;
  JsonWriter json(out);
  write_model(json, *model, service, call);
  call.respond(json_response(std::move(out)));
}

}  // namespace outrider::server::routes
