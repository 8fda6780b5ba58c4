#pragma once

#include <functional>

#include "text/chat/conversation.h"

// A conversation's images go through its template as marks, which no text can pass for. So each is found again in the
// prompt, however the template orders or joins the parts, and whatever the user has typed.
namespace outrider::chat {

// Marks the images for which `is_read` holds, and numbers them from zero.
void mark_images(Messages& messages, const std::function<bool(const ImagePart&)>& is_read);
// Throws InvalidRequest for one that is not marked, unless it is from a tool.
void refuse_unmarked_images(const Messages& messages);

bool is_image_mark(std::string_view text);

// Calls visit(the text before it, its number) for each mark. Returns the text after the last.
std::string_view for_each_image_mark(std::string_view prompt,
                                     const std::function<void(std::string_view, std::size_t)>& visit);

}  // namespace outrider::chat
