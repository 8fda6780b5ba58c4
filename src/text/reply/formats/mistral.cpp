#include <optional>

#include "text/reply/call_loop.h"
#include "text/reply/formats.h"
#include "text/reply/named_call.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kCalls = "[TOOL_CALLS]";
constexpr std::string_view kId = "[CALL_ID]";
constexpr std::string_view kArgs = "[ARGS]";

// [TOOL_CALLS][{"name": "f", "arguments": {"a": 1}}], or for each call [TOOL_CALLS]f[CALL_ID]id[ARGS]{"a": 1}, where
// the id and [ARGS] are optional.
class MistralParser final : public CallLoop {
 public:
  using CallLoop::CallLoop;

 private:
  bool find_call() override {
    static const Marks kMarks({kCalls});
    is_list_.reset();
    list_ = JsonCallsReader();
    named_ = {};
    return take_content_and(kMarks);
  }

  Outcome read_call() override {
    static const Marks kSeparators({kId, kArgs});
    if (!is_list_.has_value()) {
      if (!in_.skip_space()) return Outcome::kNotYet;
      is_list_ = in_.peek() == '[' || in_.peek() == '{';
    }
    return *is_list_ ? list_.read(in_, out_) : named_.read(in_, out_, kSeparators, kId);
  }

  std::optional<bool> is_list_;
  JsonCallsReader list_;
  NamedCallReader named_;
};

}  // namespace

CallFormat mistral_format() {
  return {.make_parser = make_call_parser<MistralParser>, .marks = {kCalls, kId, kArgs}, .has_short_ids = true};
}

}  // namespace outrider::reply
