#include "text/reply/call_loop.h"
#include "text/reply/channels.h"
#include "text/reply/formats.h"
#include "text/reply/named_call.h"

namespace outrider::reply {
namespace {

// <|channel|>commentary to=functions.f<|message|>{"a": 1}, which is how the parser of channels passes on a call,
// however the model has spelled its header.
class HarmonyCallParser final : public CallLoop {
 public:
  using CallLoop::CallLoop;

 private:
  bool find_call() override {
    static const Marks kMarks({harmony::kPassedCallBegin});
    call_ = {};
    return take_content_and(kMarks);
  }

  Outcome read_call() override {
    static const Marks kSeparators({harmony::kMessage});
    return call_.read(in_, out_, kSeparators);
  }

  NamedCallReader call_;
};

std::string header_of(std::string_view name) {
  return std::string(harmony::kCallBegin).append(name).append(" <|constrain|>json").append(harmony::kMessage);
}

}  // namespace

CallFormat harmony_call_format() {
  return {.make_parser = make_call_parser<HarmonyCallParser>, .header_of = header_of};
}

}  // namespace outrider::reply
