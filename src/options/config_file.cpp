#include "options/config_file.h"

#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text_reader.h"
#include "options/values.h"

namespace outrider {
namespace {

// An anchor can refer to itself, and anchors that repeat each other multiply.
constexpr int kMaxDepth = 64;
constexpr int kMaxValues = 100'000;

// A comment in another encoding does no harm, but a value would be misread.
void check_encoding(const YAML::Node& scalar) {
  try {
    Json(scalar.Scalar()).dump();
  } catch (const Json::type_error&) {
    throw YAML::Exception(scalar.Mark(), "it is not UTF-8; save the file as that");
  }
}

// Scalars stay text, for their option to interpret (a revision may look like a number), except inside a JSON value.
Json to_json(const YAML::Node& node, bool typed, int depth, int& values) {
  if (depth > kMaxDepth) throw YAML::Exception(node.Mark(), "it is nested too deeply");
  if (++values > kMaxValues) throw YAML::Exception(node.Mark(), fmt::format("it has more than {} values", kMaxValues));
  if (node.IsMap()) {
    Json object = Json::object();
    for (const auto& entry : node) object[entry.first.Scalar()] = to_json(entry.second, depth > 0, depth + 1, values);
    return object;
  }
  if (node.IsSequence()) {
    Json array = Json::array();
    for (const YAML::Node& item : node) array.push_back(to_json(item, typed, depth + 1, values));
    return array;
  }
  if (!node.IsScalar()) return nullptr;
  check_encoding(node);
  const bool quoted = node.Tag() == "!";
  return typed && !quoted ? yaml_value(node.Scalar()) : Json(node.Scalar());
}

// The parser's messages do not name these causes, and an editor does not show them.
std::string_view likely_remedy(const std::string& text) {
  if (text.find("\u00a0") != std::string::npos) return "; replace its non-breaking spaces with plain ones";
  if (text.find("\n\t") != std::string::npos) return "; indent with spaces, not tabs";
  return text.find("```") != std::string::npos ? "; remove the lines with ```" : "";
}

}  // namespace

Json read_config_file(const std::string& path) {
  // YAML allows a lone carriage return to end a line, but the parser does not.
  const std::string text = LineEnds().as_line_feeds(TextReader(path).read_rest());
  // A comment in another encoding is let pass, but not a file that is no text at all.
  if (text.find('\0') != std::string::npos) check_text(text, path);
  try {
    std::vector<YAML::Node> documents;
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (!document.IsNull()) documents.push_back(document);
    }
    if (documents.empty()) return Json::object();
    if (documents.size() > 1) fail("{} holds {} YAML documents; remove the --- between them", path, documents.size());
    const YAML::Node& root = documents.front();
    if (!root.IsMap()) fail("{} must map the names of flags to values, as in `port: 8000`", path);
    if (root["config"]) fail("{} names another file with `config`; give each file its own --config", path);
    int values = 0;
    return to_json(root, /*typed=*/false, 0, values);
  } catch (const YAML::Exception& error) {
    fail("{} is not valid YAML at line {}: {}{}", path, error.mark.line + 1, error.msg, likely_remedy(text));
  }
}

}  // namespace outrider
