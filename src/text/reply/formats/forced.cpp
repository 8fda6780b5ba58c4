#include "text/reply/call_parser.h"
#include "text/reply/formats.h"
#include "text/reply/json_calls.h"

namespace outrider::reply {
namespace {

// {"a": 1}
class BareArgumentsParser final : public CallParser {
 public:
  explicit BareArgumentsParser(const std::shared_ptr<const CallRules>& rules) : CallParser(rules) {
    out_.begin_call(rules->tools.begin()->first);
  }

 private:
  bool step() override {
    if (outcome_ == Outcome::kNotYet) outcome_ = arguments_.read(in_, out_);
    if (outcome_ == Outcome::kYes) out_.end_call();
    return false;
  }

  JsonArgumentsReader arguments_;
  Outcome outcome_ = Outcome::kNotYet;
};

// [{"name": "f", "parameters": {"a": 1}}]
class CallListParser final : public CallParser {
 public:
  using CallParser::CallParser;

 private:
  bool step() override {
    if (outcome_ == Outcome::kNotYet) outcome_ = calls_.read(in_, out_);
    return false;
  }

  JsonCallsReader calls_;
  Outcome outcome_ = Outcome::kNotYet;
};

}  // namespace

const CallFormat& bare_arguments_format() {
  static const CallFormat kFormat{make_call_parser<BareArgumentsParser>};
  return kFormat;
}

const CallFormat& call_list_format() {
  static const CallFormat kFormat{make_call_parser<CallListParser>};
  return kFormat;
}

}  // namespace outrider::reply
