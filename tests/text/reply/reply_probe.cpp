// Lets the Python tests drive the parsers: each line of input is a JSON request, and gets one line of JSON back, with
// the pieces that each chunk of text gave and then those of the end.
#include <array>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "text/reply/formats.h"
#include "text/reply/reasoning.h"

namespace outrider::reply {
namespace {

std::unique_ptr<ReplyParser> make_parser(const Json& request) {
  auto parser = std::make_unique<ReplyParser>();
  if (!request["format"].is_null()) {
    CallRules rules{.incremental = request["incremental"].get<bool>()};
    for (const auto& [name, schema] : request["tools"].items()) rules.tools[name] = read_parameter_types(schema);
    parser = find_call_format(request["format"].get<std::string>()).make_parser(std::make_shared<CallRules>(rules));
  }
  if (request["reasoning"].is_null()) return parser;
  const ReasoningRules rules{.maker = find_reasoning_format(request["marks"].get<std::string>()).make_parser,
                             .starts_inside = request["reasoning"] == "open",
                             .may_end_with_call = true,
                             .needs_end_mark = request["reasoning"] == "before a grammar"};
  return rules.make_parser(std::move(parser));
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
  for (const Json& chunk : request["chunks"]) {
    parser->push(chunk.get<std::string>(), pieces);
    steps.push_back(describe(pieces));
    pieces.clear();
  }
  parser->finish(pieces);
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
