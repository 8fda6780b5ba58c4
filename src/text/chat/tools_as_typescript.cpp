#include "text/chat/tools_as_typescript.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "text/chat/json_value.h"
#include "text/jinja/error.h"
#include "text/jinja/printing.h"

namespace outrider::chat {
namespace {

using jinja::Dict;
using jinja::Items;
using jinja::TextBuilder;
using jinja::Value;

Value with_sorted_keys(const Value& value) {
  if (value.is_list()) {
    Items items;
    for (const Value& item : value.items()) items.push_back(with_sorted_keys(item));
    return Value::list(std::move(items));
  }
  if (!value.is_dict()) return value;
  std::vector<Dict::Entry> entries(value.dict().begin(), value.dict().end());
  std::ranges::sort(entries, {}, [](const Dict::Entry& entry) -> const std::string& { return entry.first.string(); });
  Dict sorted;
  for (const auto& [key, item] : entries) sorted.set(key, with_sorted_keys(item));
  return sorted;
}

// Texts with a separator between them.
class Joined {
 public:
  explicit Joined(std::string_view separator) : separator_(separator) {}

  TextBuilder& next() { return text_ << (std::exchange(is_empty_, false) ? "" : separator_); }
  bool is_empty() const { return is_empty_; }
  std::string take() { return text_.take(); }

 private:
  std::string_view separator_;
  TextBuilder text_;
  bool is_empty_ = true;
};

bool has_key(const Value& schema, std::string_view key) { return schema.dict().find_name(key) != nullptr; }

// The first of these keywords that a schema has says what it is.
std::string_view deciding_keyword(const Value& schema) {
  for (const std::string_view keyword : {"$ref", "anyOf", "enum", "type"}) {
    if (has_key(schema, keyword)) return keyword;
  }
  return "";
}

std::string description_of(const Value& described, const std::string& indent) {
  const Value description = member(described, "description");
  if (!description.truthy()) return "";
  TextBuilder lines;
  for (std::string_view rest = description.string();;) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    if (!line.empty()) lines << indent << "// " << line;
    lines << "\n";
    if (line.size() == rest.size()) return lines.take();
    rest.remove_prefix(line.size() + 1);
  }
}

std::vector<std::string_view> shown_bounds(std::string_view type) {
  if (type == "string") return {"maxLength", "minLength", "pattern"};
  if (type == "number" || type == "integer") return {"maximum", "minimum"};
  if (type == "array") return {"maxItems", "minItems"};
  return {};
}

std::string comments_on(const Value& schema, const std::string& indent) {
  if (!schema.is_dict()) return "";
  Joined bounds(", ");
  for (const std::string_view key : shown_bounds(deciding_keyword(schema) == "type" ? text_at(schema, "type") : "")) {
    if (has_key(schema, key)) bounds.next() << key << ": " << jinja::to_text(member(schema, key));
  }
  return description_of(schema, indent) + (bounds.is_empty() ? "" : indent + "// " + bounds.take() + "\n");
}

bool may_have_type(const Value& value, const Value& type) {
  if (value.is_none() || !type.is_string()) return true;
  if (type.string() == "string") return value.is_string();
  if (type.string() == "number") return value.is_number();
  if (type.string() == "integer") return value.is_integral();
  return type.string() != "boolean" || value.type() == Value::Type::kBool;
}

// Values other than strings are spelled as in Python.
std::string enum_type(const Value& schema) {
  Value type = member(schema, "type");
  if (type.is_list()) {
    Items names = type.items();
    const auto null = std::ranges::find_if(names, [](const Value& name) { return jinja::equal(name, "null"); });
    if (names.size() == 2 && null != names.end()) names.erase(null);
    if (names.size() != 1) jinja::raise("an enum has several types");
    type = names.front();
  }
  Joined options(" | ");
  const Value values = member(schema, "enum");
  for (const Value& value : values.items()) {
    if (!may_have_type(value, type)) jinja::raise("an enum has a value of another type");
    const std::string_view quote = value.is_string() ? "\"" : "";
    options.next() << quote << jinja::to_text(value) << quote;
  }
  return options.take();
}

std::string union_type(const Items& names) {
  constexpr std::pair<std::string_view, std::string_view> kSpellings[] = {
      {"string", "string"}, {"number", "number"}, {"integer", "number"},  {"boolean", "boolean"},
      {"null", "null"},     {"object", "{}"},     {"array", "Array<any>"}};
  Joined options(" | ");
  for (const Value& name : names) {
    const auto* found = std::ranges::find_if(kSpellings, [&](const auto& pair) { return pair.first == name.string(); });
    if (found == std::end(kSpellings)) jinja::raise("a type is unknown");
    options.next() << found->second;
  }
  return options.take();
}

std::string in_braces(const std::string& fields, const std::string& indent) {
  return fields.empty() ? "{}" : "{\n" + fields + "\n" + indent + "}";
}

// Throws TemplateError wherever the authors' code gives up.
class FunctionDeclaration {
 public:
  std::string write(const Value& function) {
    const Value given = member(function, "parameters");
    const Value parameters = given.truthy() ? given : Value(Dict());
    const Fields fields = fields_of(parameters, "");
    const bool is_recursive = refers_to_root_;
    TextBuilder text;
    if (is_recursive) text << "interface parameters " << in_braces(fields.named, "") << "\n";
    for (const auto& [name, schema] : std::vector<Dict::Entry>(definitions_.begin(), definitions_.end())) {
      if (!schema.is_dict()) jinja::raise("a definition is no object");
      text << description_of(schema, "") << "interface " << name.string() << " " << type_of(schema, "") << "\n";
    }
    text << description_of(function, "") << "type "
         << (has_key(function, "name") ? text_at(function, "name") : "function")
         << " = (_: " << (is_recursive ? "parameters" : in_braces(fields.all(), "")) << ") => any;\n";
    return text.take();
  }

 private:
  struct Fields {
    std::string all() const { return named + (named.empty() || others.empty() ? "" : ",\n") + others; }

    std::string named;
    std::string others;
  };

  std::string type_of(const Value& schema, const std::string& indent) {
    if (schema.type() == Value::Type::kBool) return schema.truthy() ? "any" : "null";
    if (schema.dict().size() == 0) return "any";
    const std::string_view keyword = deciding_keyword(schema);
    if (keyword.empty()) jinja::raise("a schema has no type");
    const Value value = member(schema, keyword);
    if (keyword == "$ref") return name_of_target(value.string());
    if (keyword == "enum") return enum_type(schema);
    if (keyword == "anyOf") {
      Joined options(" | ");
      for (const Value& option : value.items()) options.next() << type_of(option, indent);
      return options.take();
    }
    if (value.is_list()) return union_type(value.items());
    if (value.string() == "object") return in_braces(fields_of(schema, indent).all(), indent);
    if (value.string() == "array") return array_of(member(schema, "items"), indent);
    return value.string() == "integer" ? "number" : value.string();
  }

  std::string name_of_target(const std::string& reference) {
    refers_to_root_ |= reference == "#";
    if (reference == "#") return "parameters";
    std::string name = reference.substr(reference.rfind('/') + 1);
    if (!reference.starts_with("#/$defs/") || definitions_.find_name(name) == nullptr)
      jinja::raise("a reference names no definition");
    return name;
  }

  std::string array_of(const Value& item, const std::string& indent) {
    if (!item.truthy()) return "Array<any>";
    const std::string deeper = indent + "  ";
    const std::string comments = comments_on(item, deeper);
    if (comments.empty()) return "Array<" + type_of(item, indent) + ">";
    return "Array<\n" + comments + deeper + type_of(item, deeper) + "\n" + indent + ">";
  }

  // The required ones come first.
  Fields fields_of(const Value& schema, const std::string& outer_indent) {
    const std::string indent = outer_indent + "  ";
    if (const Value own = member(schema, "$defs"); own.truthy()) definitions_.update(own.dict());
    Fields fields;
    if (const Value others = member(schema, "additionalProperties"); !others.is_none()) {
      const bool allows_none = others.type() == Value::Type::kBool && !others.truthy();
      fields.others = indent + "[k: string]: " + (allows_none ? "never" : type_of(others, indent));
    }
    if (!has_key(schema, "properties")) return fields;
    const Value properties = member(schema, "properties");
    const Value listed = has_key(schema, "required") ? member(schema, "required") : Value::list({});
    std::set<std::string_view> required;
    for (const Value& name : listed.items()) required.insert(name.string());
    Joined first(",\n");
    Joined last(",\n");
    for (const auto& [name, property] : properties.dict()) {
      const bool is_required = required.contains(name.string());
      TextBuilder& text = (is_required ? first : last).next() << comments_on(property, indent);
      if (const Value value = member(property, "default"); !value.is_none())
        text << indent << "// Default: " << (value.is_number() ? jinja::repr(value) : jinja::to_json(value, {}))
             << "\n";
      text << indent << name.string() << (is_required ? ": " : "?: ") << type_of(property, indent);
    }
    if (!last.is_empty()) first.next() << last.take();
    fields.named = first.take();
    return fields;
  }

  Dict definitions_;
  bool refers_to_root_ = false;
};

// Empty if it cannot be written.
std::string typescript_of(const Items& tools) try {
  const jinja::Budget budget;
  TextBuilder text;
  for (const Value& tool : tools) {
    const Value function = member(tool, "function");
    if (text_at(tool, "type") == "function" && function.truthy()) text << FunctionDeclaration().write(function);
  }
  const std::string functions = text.take();
  return functions.empty() ? "" : "# Tools\n\n## functions\nnamespace functions {\n" + functions + "}\n";
} catch (const jinja::TemplateError&) {
  return "";
}

}  // namespace

void add_tools_as_typescript(Dict& variables) {
  const Value* given = variables.find_name("tools");
  if (given == nullptr || !given->is_list()) return;
  const Value tools = with_sorted_keys(*given);
  variables.set("tools", tools);
  if (variables.find_name(kTypescriptVariable) != nullptr) return;
  if (std::string text = typescript_of(tools.items()); !text.empty())
    variables.set(kTypescriptVariable, std::move(text));
}

}  // namespace outrider::chat
