#include "text/reply/call_parser.h"

namespace outrider::reply {

void CallParser::push(std::string_view text, std::vector<ReplyPiece>& pieces) {
  in_.append(text);
  while (step()) {
  }
  out_.move_pieces_to(pieces);
}

void CallParser::finish(std::vector<ReplyPiece>& pieces) {
  out_.finish();
  out_.move_pieces_to(pieces);
}

std::string_view CallParser::content_until(const Marks& marks, std::string_view bare) {
  while (true) {
    const std::string_view mark = in_.take_until(marks).mark;
    out_.write_as_content();
    if (mark.empty() || mark != bare || !out_.has_quoted_mark()) return mark;
    in_.take(mark.size());
  }
}

}  // namespace outrider::reply
