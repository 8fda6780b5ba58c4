#include "server/chat/tool_schemas.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "grammar/schema_narrowing.h"
#include "text/reply/scanner.h"

namespace outrider::server {
namespace {

// Ends the list of a model that repeats itself.
constexpr int kMostRequiredCalls = 64;

// Such a schema allows any keys, but stands for a function without parameters.
bool is_without_parameters(const Json& schema) {
  const auto says_nothing = [](const auto& entry) {
    const auto& [keyword, value] = entry;
    if (keyword == "properties" || keyword == "required") return value.empty();
    return keyword == "type" || keyword == "title" || keyword == "description" || keyword == "$schema";
  };
  return schema.empty() ||
         (schema.contains("properties") && std::ranges::all_of(schema.get_ref<const Json::object_t&>(), says_nothing));
}

// As one step of a JSON pointer in a URI.
std::string pointer_step(std::string_view key) {
  std::string step = "/";
  for (const char c : key) step += c == '~' ? "~0" : c == '/' ? "~1" : c == '%' ? "%25" : std::string(1, c);
  return step;
}

// Copies a schema for use inside another, with each $ref still naming what it did.
class Relocation {
 public:
  Relocation(const grammar::JsonSchema& schema, std::string place) : schema_(schema), copy_(schema.root()) {
    find_references(schema.root(), copy_);
    redirect(schema.root(), place);
  }

  Json take() { return std::move(copy_); }

 private:
  void find_references(const Json& node, Json& copy) {
    if (const Json* target = schema_.target_of(node)) references_[target].push_back(&copy["$ref"]);
    if (!node.is_structured()) return;
    auto copied_child = copy.begin();
    for (const Json& child : node) find_references(child, *copied_child++);
  }

  void redirect(const Json& node, std::string& place) {
    if (const auto found = references_.find(&node); found != references_.end()) {
      for (Json* reference : found->second) *reference = place;
    }
    if (!node.is_structured()) return;
    const std::size_t size = place.size();
    for (const auto& child : node.items()) {
      redirect(child.value(), place.append(pointer_step(child.key())));
      place.resize(size);
    }
  }

  const grammar::JsonSchema& schema_;
  Json copy_;
  std::map<const Json*, std::vector<Json*>> references_;  // By their targets.
};

// A structural tag refuses the keywords that no grammar enforces.
bool fits_in_tag(const grammar::JsonSchema& schema) {
  std::set<std::string> loose;
  try {
    grammar::narrow_schema(schema, loose);
  } catch (const Error& error) {
    reject("tools", "the parameters of a tool cannot be enforced: {}", error.what());
  }
  return loose.empty();
}

}  // namespace

std::unique_ptr<const grammar::JsonSchema> schema_of_arguments(const Tool& tool) {
  Json schema = tool.parameters ? *tool.parameters : Json::object();
  const std::string& field = tool.parameters_field;
  if (schema.contains("type") && schema["type"].dump().find("\"object\"") == std::string::npos) {
    reject(field, "{} must have the type \"object\"", field);
  }
  if (is_without_parameters(schema)) schema["additionalProperties"] = false;
  schema["type"] = "object";
  try {
    return std::make_unique<const grammar::JsonSchema>(std::move(schema));
  } catch (const Error& error) {
    reject(field, "{} cannot be enforced: {}", field, error.what());
  }
}

std::string schema_of_forced_calls(const ToolChoice& choice) {
  if (choice.mode == ToolChoice::Mode::kNamed) return schema_of_arguments(choice.tools.front())->root().dump();
  Json calls = Json::array();
  for (const Tool& tool : choice.tools) {
    const std::string place = fmt::format("#/items/anyOf/{}/properties/parameters", calls.size());
    Json call = {{"type", "object"}, {"required", Json::array({"name", "parameters"})}};
    call["properties"]["name"]["const"] = tool.name;
    call["properties"]["parameters"] = Relocation(*schema_of_arguments(tool), place).take();
    calls.push_back(std::move(call));
  }
  Json list = {{"type", "array"}, {"minItems", 1}, {"maxItems", choice.parallel ? kMostRequiredCalls : 1}};
  list["items"]["anyOf"] = std::move(calls);
  return list.dump();
}

std::optional<StructuredOutput> grammar_of_headed_call(const ToolChoice& choice, const reply::CallFormat& format) {
  Json calls = Json::array();
  for (const Tool& tool : choice.tools) {
    const std::unique_ptr<const grammar::JsonSchema> schema = schema_of_arguments(tool);
    if (!std::ranges::all_of(tool.name, reply::is_name_character) || !fits_in_tag(*schema)) return {};
    calls.push_back({{"type", "tag"},
                     {"begin", format.header_of(tool.name)},
                     {"content", {{"type", "json_schema"}, {"json_schema", schema->root()}}},
                     {"end", ""}});
  }
  const Json tag = {{"format", {{"type", "or"}, {"elements", std::move(calls)}}}};
  return StructuredOutput{.kind = StructuredOutput::Kind::kStructuralTag, .source = tag.dump()};
}

}  // namespace outrider::server
