#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace outrider::chat {

// For models that come with a program in place of a template. `name` is both a --tokenizer-mode and a model_type.
std::optional<std::string> built_in_template(std::string_view name);

}  // namespace outrider::chat
