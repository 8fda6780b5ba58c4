#include "text/reply/call_parser.h"
#include "text/reply/formats.h"
#include "text/reply/json_calls.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kTag = "<|python_tag|>";

// <|python_tag|>{"name": "f", "parameters": {"a": 1}}; {"name": "g", "parameters": {}}, where the tag is optional.
class Llama3JsonParser final : public CallParser {
 public:
  using CallParser::CallParser;

 private:
  enum class State : std::uint8_t { kContent, kCall, kAfterCall };

  bool step() override {
    if (state_ == State::kContent) return read_content();
    return state_ == State::kCall ? read_call() : read_after_call();
  }

  bool read_content() {
    static const Marks kMarks({kTag, "{"});
    const std::string_view mark = content_until(kMarks);
    if (mark.empty()) return false;
    if (mark != kTag) return expect_call(out_.has_content() ? Evidence::kNone : Evidence::kPosition);
    in_.take(kTag.size());
    return expect_call(Evidence::kMark);
  }

  bool expect_call(Evidence evidence) {
    calls_ = JsonCallsReader(evidence);
    state_ = State::kCall;
    return true;
  }

  bool read_call() {
    const Outcome outcome = calls_.read(in_, out_);
    if (outcome == Outcome::kNotYet) return false;
    state_ = outcome == Outcome::kYes ? State::kAfterCall : State::kContent;
    return true;
  }

  bool read_after_call() {
    if (!in_.skip_space()) return false;
    if (in_.take_if(';') || in_.take_if(',')) {
      in_.release();
      return true;
    }
    if (in_.peek() == '{') return expect_call(Evidence::kPosition);
    state_ = State::kContent;
    return true;
  }

  State state_ = State::kContent;
  JsonCallsReader calls_;
};

}  // namespace

CallFormat llama3_json_format() { return {make_call_parser<Llama3JsonParser>, {kTag}}; }

}  // namespace outrider::reply
