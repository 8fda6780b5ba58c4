#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "outrider/json.h"
#include "text/jinja/value.h"

// JSON as a template sees it.
namespace outrider::chat {

jinja::Value to_value(const Json& json);

// None if `object` is no object or lacks the key.
jinja::Value member(const jinja::Value& object, std::string_view key);
// Empty unless that member is a string.
std::string_view text_at(const jinja::Value& object, std::string_view key);
jinja::Value object_of(std::initializer_list<std::pair<std::string_view, jinja::Value>> members);
// A copy of the object, in which the key has this value.
jinja::Value with_member(const jinja::Value& object, const jinja::Value& key, jinja::Value value);

// These throw Error for malformed JSON.
jinja::Value parse_value(std::string_view text, std::string_view what);
jinja::Value read_value(const std::filesystem::path& path);

}  // namespace outrider::chat
