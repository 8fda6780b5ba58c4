#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "text/reply/declared_types.h"
#include "text/reply/formats.h"

// Grammars of arguments that are not written as JSON. What they cannot express, they allow.
namespace outrider::reply {

// That of a tool which has none allows anything.
const Json& schema_of(const DemandedTool& tool);

struct Member {
  std::optional<std::string> name;  // Without one, it stands for any number of others.
  const Json* schema;
  bool is_required;
};

// Those of an object, in the schema's order. A schema that combines several leaves them free.
std::vector<Member> members_of(ToolSchema& schema, const Json& node);

// A copy of a node in which references to the root's other parts still hold.
Json standing_alone(Json node, const Json& root);

// Makes the part of a structural tag for a value. Strings are bare, and the other values are JSON.
class ValueGrammar {
 public:
  // `free_text` is a `text_without`, for the characters of any string.
  ValueGrammar(const Json& root, Json free_text) : schema_(root), free_text_(std::move(free_text)) {}
  virtual ~ValueGrammar() = default;

  Json of(const Json& node);
  // For the values of these types alone, if the node allows any.
  std::optional<Json> of(const Json& node, JsonTypes wanted);

 protected:
  // These are for notations that write values otherwise.
  virtual JsonTypes types_in_json() const;
  virtual Json any_value(JsonTypes wanted);
  virtual Json any_string() { return free_text_; }
  virtual Json string_of(Json characters) { return characters; }
  virtual Json constant(const Json& value);
  // Of the types that are not written in JSON.
  virtual void add_containers(const Json& /*node*/, JsonTypes /*types*/, std::vector<Json>& /*options*/) {}

  ToolSchema schema_;

 private:
  void add(const Json& node, JsonTypes wanted, int depth, std::vector<Json>& options);
  void add_types(const Json& node, JsonTypes types, std::vector<Json>& options);
  std::vector<const Json*> parts_of(const Json& node);
  Json string_grammar(const Json& node);
  Json with_type(Json node, Json type) const;

  Json free_text_;
};

}  // namespace outrider::reply
