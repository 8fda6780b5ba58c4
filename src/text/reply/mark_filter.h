#pragma once

#include <memory>

#include "text/reply/reply_parser.h"
#include "text/reply/scanner.h"

namespace outrider::reply {

// Gives `next` the text without any of the marks.
std::unique_ptr<ReplyParser> make_mark_filter(std::shared_ptr<const Marks> marks, std::unique_ptr<ReplyParser> next);

}  // namespace outrider::reply
