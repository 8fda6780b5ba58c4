#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/parse_json.h"
#include "bindings/bindings.h"
#include "text/reply/tool_schema.h"
#include "text/reply/whole_reply.h"

namespace outrider::python {
namespace {

using Pair = std::pair<std::string, std::string>;

Pair choose_parsers(const Model& model, const Pair& keywords, std::optional<std::string> template_source) {
  const reply::ParserNames named{keywords.first, keywords.second};
  const reply::ParserNames chosen = reply::choose_parsers(
      {model.engine->info().architecture, model.tokenizer(), model.chat_template(), std::move(template_source)});
  auto [calls, reasoning] = reply::settle_parsers(named, reply::adopted_parsers(chosen, named));
  return {std::move(calls), std::move(reasoning)};
}

reply::CallRules rules_for(const std::string& tools) {
  reply::CallRules rules;
  for (const Json& tool : parse_json(tools, "tools")) {
    const Json& function = tool.contains("function") ? tool["function"] : tool;
    const Json& name = reply::keyword_of(function, "name");
    const auto parameters = std::make_shared<const Json>(reply::keyword_of(function, "parameters"));
    if (name.is_string()) rules.tools.emplace(name.get<std::string>(), reply::ParameterTypes(parameters));
  }
  return rules;
}

// Each piece's kind and text. `tools` is a JSON list.
std::vector<Pair> parse_reply(const Model& model, const Pair& parsers, const std::string& tools,
                              std::string_view prompt, const std::vector<TokenId>& tokens, std::string_view stop,
                              bool continues_message, bool has_grammar) {
  constexpr std::array kKinds{"content", "reasoning", "call", "arguments"};
  const reply::WholeReply whole{prompt, tokens, stop, continues_message, has_grammar};
  std::vector<Pair> pieces;
  for (auto& [kind, text] :
       reply::parse_whole_reply(whole, {parsers.first, parsers.second}, rules_for(tools), model.tokenizer()))
    pieces.emplace_back(kKinds.at(static_cast<std::size_t>(kind)), std::move(text));
  return pieces;
}

}  // namespace

void bind_replies(nb::class_<Model>& model) {
  model.def("choose_parsers", choose_parsers, nb::arg("named"), nb::arg("template").none())
      .def("parse_reply", parse_reply);
}

}  // namespace outrider::python
