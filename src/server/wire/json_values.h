#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "server/wire/field.h"
#include "server/wire/json_writer.h"

// Moves whole JSON values between bodies, text and replies.
namespace outrider::server {

// An absent field is written as null.
std::string to_json_text(const Field& field);
void write_json(JsonWriter& json, const Field& field);

// Null if the text is not one JSON object.
std::unique_ptr<const Body> parse_object(std::string_view text);

// A body with only the named fields, which may outlive the original.
std::unique_ptr<const Body> copy_fields(const Body& body, std::span<const std::string_view> names);

}  // namespace outrider::server
