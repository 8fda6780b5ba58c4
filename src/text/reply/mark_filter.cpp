#include "text/reply/mark_filter.h"

#include <utility>

namespace outrider::reply {
namespace {

class MarkFilter final : public ReplyParser {
 public:
  MarkFilter(std::shared_ptr<const Marks> marks, std::unique_ptr<ReplyParser> next)
      : marks_(std::move(marks)), next_(std::move(next)) {}

  void push(std::string_view text, std::vector<ReplyPiece>& pieces) override {
    in_.append(text);
    do {
      next_->push(in_.take_until(*marks_).text, pieces);
    } while (in_.take_one_of(*marks_).outcome == Outcome::kYes);
    in_.release();
  }

  void finish(std::vector<ReplyPiece>& pieces) override {
    next_->push(in_.rest(), pieces);
    next_->finish(pieces);
  }

 private:
  std::shared_ptr<const Marks> marks_;
  std::unique_ptr<ReplyParser> next_;
  Scanner in_;
};

}  // namespace

std::unique_ptr<ReplyParser> make_mark_filter(std::shared_ptr<const Marks> marks, std::unique_ptr<ReplyParser> next) {
  return std::make_unique<MarkFilter>(std::move(marks), std::move(next));
}

}  // namespace outrider::reply
