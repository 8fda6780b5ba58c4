#pragma once

#include <memory>
#include <string>
#include <vector>

#include "outrider/json.h"

namespace outrider::reply {

// As a format without quotes has it.
struct BareArgument {
  std::string name;
  std::string text;
};

// Gives bare text the type that a tool's schema asks for. Without a schema, everything is a string.
class ParameterTypes {
 public:
  ParameterTypes() = default;
  // Malformed parts of the schema are ignored.
  explicit ParameterTypes(std::shared_ptr<const Json> schema) : schema_(std::move(schema)) {}

  // Whether it is among the schema's own properties.
  bool lists(const std::string& name) const;
  // Whether it is one whatever its text.
  bool is_string(const std::string& name) const;
  // Whether the call's other arguments may decide its type.
  bool depends_on_others(const BareArgument& argument) const;
  // The JSON of each value. Where the schema allows both a string and what the text spells, it is the latter.
  std::vector<std::string> json_of(const std::vector<BareArgument>& arguments) const;

 private:
  std::shared_ptr<const Json> schema_;
};

}  // namespace outrider::reply
