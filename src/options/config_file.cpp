#include "options/config_file.h"

#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "options/values.h"

namespace outrider {
namespace {

// An anchor can refer to itself.
constexpr int kMaxDepth = 64;

// Scalars stay text, for their option to interpret (a revision may look like a number), except inside a JSON value.
Json to_json(const YAML::Node& node, bool typed, int depth) {
  if (depth > kMaxDepth) throw YAML::Exception(node.Mark(), "it is nested too deeply");
  if (node.IsMap()) {
    Json object = Json::object();
    for (const auto& entry : node) object[entry.first.Scalar()] = to_json(entry.second, depth > 0, depth + 1);
    return object;
  }
  if (node.IsSequence()) {
    Json array = Json::array();
    for (const YAML::Node& item : node) array.push_back(to_json(item, typed, depth + 1));
    return array;
  }
  if (!node.IsScalar()) return nullptr;
  const bool quoted = node.Tag() == "!";
  if (!typed || quoted) return node.Scalar();
  if (const std::optional<bool> boolean = parse_boolean(node.Scalar())) return *boolean;
  return json_or_text(node.Scalar());
}

}  // namespace

Json read_config_file(const std::string& path) {
  try {
    const YAML::Node root = YAML::Load(read_text_file(path));
    if (root.IsNull()) return Json::object();
    if (!root.IsMap()) fail("{} must map the names of flags to values, as in `port: 8000`", path);
    return to_json(root, /*typed=*/false, 0);
  } catch (const YAML::Exception& error) {
    fail("{} is not valid YAML at line {}: {}", path, error.mark.line + 1, error.msg);
  }
}

}  // namespace outrider
