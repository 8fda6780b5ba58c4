#include "server/chat/call_counter.h"

#include <algorithm>
#include <utility>

#include "server/metrics/metrics.h"

namespace outrider::server {
namespace {

class CallCounter final : public ReplyParser {
 public:
  CallCounter(std::unique_ptr<ReplyParser> parser, ParserRecord record, Metrics& metrics)
      : parser_(std::move(parser)), record_(record), metrics_(metrics) {}

  void read(const OutputDelta& delta, std::vector<ReplyPiece>& pieces) override {
    const auto known = std::ssize(pieces);
    parser_->read(delta, pieces);
    record_.has_calls |=
        std::ranges::count(pieces.begin() + known, pieces.end(), ReplyPiece::Kind::kCall, &ReplyPiece::kind) > 0;
    if (delta.finish) metrics_.record_parser(record_);
  }

 private:
  std::unique_ptr<ReplyParser> parser_;
  ParserRecord record_;
  Metrics& metrics_;
};

}  // namespace

void count_parsed_calls(ChatRequest& chat, const Body& body, std::string_view api, Metrics& metrics) {
  if (!chat.parses_calls) return;
  const ParserRecord record{.api = api, .is_streamed = body["stream"].value_or(false)};
  chat.make_parser = [make = std::move(chat.make_parser), record, &metrics] {
    return std::make_unique<CallCounter>(make(), record, metrics);
  };
}

}  // namespace outrider::server
