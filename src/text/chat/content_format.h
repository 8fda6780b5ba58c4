#pragma once

#include <cstdint>

#include "text/jinja/syntax.h"

namespace outrider::chat {

// The shape in which a template wants a message's content.
enum class ContentFormat : std::uint8_t {
  kString,
  kParts,   // [{"type": "text", "text": ...}]
  kEither,  // As the request gave it.
};

// A template takes parts if it loops over a message's content, which is vLLM's rule. It takes either shape if it also
// asks whether the content is a string.
ContentFormat detect_content_format(const jinja::Body& body);

}  // namespace outrider::chat
