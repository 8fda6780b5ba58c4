// Lets the Python tests drive the parsers: each line of input is a JSON request, and gets one line of JSON back, with
// the pieces that each chunk of text gave and then those of the end. With `token_ends`, every mark is a token.
#include <array>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "text/reply/formats.h"
#include "text/reply/reasoning.h"
#include "text/reply/token_reader.h"

namespace outrider::reply {
namespace {

std::unique_ptr<ReplyParser> make_parser(const Json& request) {
  auto parser = std::make_unique<TextParser>();
  std::vector<std::string_view> marks;
  std::string_view call_mark;
  if (!request["format"].is_null()) {
    CallRules rules{.incremental = request["incremental"].get<bool>()};
    for (const auto& [name, schema] : request["tools"].items())
      rules.tools[name] = ParameterTypes(std::make_shared<const Json>(schema));
    const CallFormat& format = find_call_format(request["format"].get<std::string>());
    parser = format.make_parser(std::make_shared<CallRules>(rules));
    marks = format.marks;
    call_mark = format.opening;
  }
  if (!request["reasoning"].is_null()) {
    const ReasoningFormat& format = find_reasoning_format(request["marks"].get<std::string>());
    ReasoningRules rules = format.rules(call_mark);
    rules.starts_inside = request["reasoning"] == "open";
    rules.precedes_grammar = request["reasoning"] == "before a grammar";
    parser = rules.make_parser(std::move(parser));
    marks.insert(marks.end(), format.marks.begin(), format.marks.end());
  }
  if (request["token_ends"].empty()) marks.clear();
  return make_reply_parser({marks}, std::move(parser));
}

Json describe(const std::vector<ReplyPiece>& pieces) {
  constexpr std::array kKinds = {"content", "reasoning", "call", "arguments"};
  Json list = Json::array();
  for (const auto& [kind, text] : pieces) list.push_back(Json::array({kKinds[static_cast<int>(kind)], text}));
  return list;
}

Json answer(const Json& request) {
  const std::unique_ptr<ReplyParser> parser = make_parser(request);
  Json steps = Json::array();
  std::vector<ReplyPiece> pieces;
  // The tokens are ahead of their text, as when a stop string holds that back.
  OutputDelta delta{.text_ends = request["token_ends"]};
  delta.tokens.resize(delta.text_ends.size());
  for (const Json& chunk : request["chunks"]) {
    delta.text = chunk;
    parser->read(std::exchange(delta, {}), pieces);
    steps.push_back(describe(pieces));
    pieces.clear();
  }
  delta.finish.emplace();
  parser->read(delta, pieces);
  steps.push_back(describe(pieces));
  return steps;
}

}  // namespace
}  // namespace outrider::reply

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << outrider::reply::answer(outrider::Json::parse(line)) << '\n' << std::flush;
  }
}
