#include "text/reply/call_writer.h"

#include <utility>

#include "text/reply/mark_quoter.h"

namespace outrider::reply {

using Kind = ReplyPiece::Kind;

const ParameterTypes* CallWriter::find_tool(std::string_view name) const {
  const auto found = rules_->tools.find(name);
  return found == rules_->tools.end() ? nullptr : &found->second;
}

bool CallWriter::may_call(std::string_view name) const {
  return !name.empty() && (!rules_->only_these_tools || find_tool(name) != nullptr);
}

void CallWriter::begin_call(std::string_view name) { name_ = name; }

void CallWriter::add_arguments(std::string_view json) {
  arguments_ += json;
  if (rules_->incremental && !json.empty()) commit();
}

void CallWriter::end_call() { commit(); }

void CallWriter::commit() {
  in_.release();
  if (!name_.empty()) ++calls_;
  if (rules_->parallel || calls_ == 1) {
    add_piece(Kind::kCall, name_, pieces_);
    add_piece(Kind::kArguments, arguments_, pieces_);
  }
  name_.clear();
  arguments_.clear();
}

void CallWriter::write_as_content() {
  name_.clear();
  arguments_.clear();
  const std::string_view text = in_.release();
  has_quoted_mark_ |= text.find(kQuote) != std::string_view::npos;
  const std::size_t visible = without_trailing_space(text).size();
  if (visible > 0) {
    std::string content = std::exchange(space_, {}).append(text.substr(0, visible));
    if (!std::exchange(has_content_, true) && calls_ > 0) {
      content.erase(content.begin(), std::ranges::find_if_not(content, is_space));
    }
    add_piece(Kind::kContent, content, pieces_);
  }
  space_ += text.substr(visible);
}

void CallWriter::finish() {
  in_.take(in_.rest().size());
  write_as_content();
  if (calls_ == 0) add_piece(Kind::kContent, std::exchange(space_, {}), pieces_);
}

void CallWriter::move_pieces_to(std::vector<ReplyPiece>& pieces) {
  for (const ReplyPiece& piece : pieces_) add_piece(piece.kind, piece.text, pieces);
  pieces_.clear();
}

}  // namespace outrider::reply
