#include "server/openai/structured_request.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "sampling/validation.h"

namespace outrider::server {
namespace {

constexpr const char* kAnyObject = R"({"type": "object"})";

struct Demand {
  std::string field;
  StructuredOutput output;
};

// Clients send a schema either as JSON or as a string that holds it.
std::string json_text(const Field& field) {
  if (field.is_string()) return field.get<std::string>();
  if (!field.is_object() && !field.is_boolean()) field.expected("a JSON object");
  return field.json()->dump();
}

void add_response_format(const Field& format, std::vector<Demand>& demands) {
  const std::string type = format.is_blank() ? "text" : format["type"].get<std::string>();
  if (type == "json_object") {
    demands.push_back({format.name(), {StructuredOutput::Kind::kJsonSchema, kAnyObject}});
  } else if (type == "json_schema") {
    demands.push_back(
        {format.name(), {StructuredOutput::Kind::kJsonSchema, json_text(format["json_schema"]["schema"])}});
  } else if (type == "structural_tag") {
    demands.push_back({format.name(), {StructuredOutput::Kind::kStructuralTag, json_text(format)}});
  } else if (type != "text") {
    reject(format.name(), "response_format.type must be text, json_object, json_schema or structural_tag, not '{:.64}'",
           type);
  }
}

// `prefix` begins the names of the four fields that both spellings have.
void add_named_forms(const Field& holder, const std::string& prefix, std::vector<Demand>& demands) {
  if (const Field json = holder[prefix + "json"])
    demands.push_back({json.name(), {StructuredOutput::Kind::kJsonSchema, json_text(json)}});
  if (const Field regex = holder[prefix + "regex"])
    demands.push_back({regex.name(), {StructuredOutput::Kind::kRegex, regex.get<std::string>()}});
  if (const Field grammar = holder[prefix + "grammar"])
    demands.push_back({grammar.name(), {StructuredOutput::Kind::kGrammar, grammar.get<std::string>()}});
  if (const Field choice = holder[prefix + "choice"]) {
    if (!choice.is_array()) choice.expected("a list of strings");
    demands.push_back(
        {choice.name(), {.kind = StructuredOutput::Kind::kChoice, .choices = choice.get<std::vector<std::string>>()}});
  }
  if (const Field tag = holder["structural_tag"])
    demands.push_back({tag.name(), {StructuredOutput::Kind::kStructuralTag, json_text(tag)}});
}

std::vector<Demand> read_demands(const Body& body) {
  std::vector<Demand> demands;
  const Field outputs = body["structured_outputs"];
  add_named_forms(outputs, "", demands);
  if (outputs["json_object"].value_or(false))
    demands.push_back({outputs.name(), {StructuredOutput::Kind::kJsonSchema, kAnyObject}});
  add_named_forms(body.whole(), "guided_", demands);
  // Beside a schema, JSON mode says nothing more.
  const bool has_schema = !demands.empty() && demands.front().output.kind == StructuredOutput::Kind::kJsonSchema;
  const Field format = body["response_format"];
  if (!has_schema || format["type"].value_or<std::string>("") != "json_object") add_response_format(format, demands);
  return demands;
}

bool allows_any_whitespace(const Field& pattern) {
  return !pattern || outrider::allows_any_whitespace(pattern.get<std::string>(), pattern.name());
}

}  // namespace

DemandedForm read_structured_output(const Body& body, const std::optional<DemandedForm>& own) {
  std::vector<Demand> demands = read_demands(body);
  if (own) demands.push_back({own->field, *own->output});
  const Field outputs = body["structured_outputs"];
  if (demands.empty()) {
    if (!outputs) return {};
    reject(outputs.name(),
           "structured_outputs needs one of json, regex, choice, grammar, json_object and structural_tag");
  }
  if (demands.size() > 1) {
    reject(demands[0].field, "a request can use only one kind of structured output, but this one has both {} and {}",
           demands[0].field, demands[1].field);
  }
  StructuredOutput output = std::move(demands.front().output);
  output.any_whitespace = !outputs["disable_any_whitespace"].value_or(false) &&
                          allows_any_whitespace(outputs["whitespace_pattern"]) &&
                          allows_any_whitespace(body["guided_whitespace_pattern"]);
  return {demands.front().field, std::move(output)};
}

}  // namespace outrider::server
