// Reads a schema from the first line of its input, and prints for each further line whether that value is valid.
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "grammar/schema_check.h"

int main() try {
  using outrider::Json;
  std::string line;
  std::getline(std::cin, line);
  const outrider::grammar::JsonSchema schema(Json::parse(line));
  while (std::getline(std::cin, line)) {
    std::cout << outrider::grammar::find_violation(schema, schema.root(), Json::parse(line)).value_or("valid") << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what();
  return 1;
}
