#include "text/reply/call_syntax.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "text/reply/call_grammar.h"
#include "text/reply/syntax_parser.h"

namespace outrider::reply {
namespace {

using Triggers = std::vector<std::pair<std::string, Json>>;

bool can_name(const Notation& notation, const DemandedTool& tool) {
  return notation.holds_name() || (!tool.name.starts_with(' ') &&
                                   std::ranges::all_of(tool.name, [&](char c) { return notation.allows_in_name(c); }));
}

// From the name on.
Json grammar_of_call(const CallSyntax& syntax, const CallDemand& demand, const FrameGrammar& frames) {
  const std::string closing = std::string(syntax.call.end).append(syntax.section.end);
  const Json calls = tag::one_of_tools(demand, [&](const DemandedTool& tool) {
    Json arguments = syntax.arguments->grammar(tool, closing, frames);
    if (syntax.arguments->holds_name()) return arguments;
    Json name = tag::text(tool.name);
    if (syntax.has_id_for_name) name = tag::sequence({tag::text(kCallIdPrefix), name, tag::regex(":[0-9]{1,6}")});
    return tag::sequence({name, frames.of(syntax.call.middle), std::move(arguments)});
  });
  return tag::sequence({calls, frames.of(syntax.call.end)});
}

void add_triggers(const CallSyntax& syntax, const CallDemand& demand, const FrameGrammar& frames, Triggers& triggers) {
  const auto add = [&](std::string_view begin, Json rest) {
    const std::string_view word = words_of(begin).front();
    // A lone bracket mostly begins something else.
    if (word.size() > 1)
      triggers.emplace_back(word, tag::sequence({frames.of(begin.substr(word.size())), std::move(rest)}));
  };
  const Json call = grammar_of_call(syntax, demand, frames);
  Json calls = tag::sequence({frames.of(syntax.call.begin), call});
  if (!syntax.has_section_for_each)
    calls = tag::repeated(tag::sequence({std::move(calls), tag::optional(frames.of(syntax.section.middle))}), 1);
  add(syntax.section.begin, tag::sequence({std::move(calls), frames.of(syntax.section.end)}));
  if (syntax.may_omit_section) add(syntax.call.begin, call);
}

std::optional<Json> grammar_of(const Words& marks, const std::vector<CallSyntax>& syntaxes, const CallDemand& demand) {
  Triggers triggers;
  for (const CallSyntax& syntax : syntaxes) {
    if (!std::ranges::all_of(demand.tools, [&](const auto& tool) { return can_name(*syntax.arguments, tool); }))
      return {};
    add_triggers(syntax, demand, FrameGrammar(marks, demand.tokenizer), triggers);
  }
  return tag::whole(tag::triggered(std::move(triggers), demand.tokenizer));
}

std::string jinja_of(const CallSyntax& syntax) {
  std::string name = syntax.arguments->holds_name() ? "" : "{{ call.name }}";
  if (syntax.has_id_for_name) name = printed(kCallIdPrefix) + name + ":{{ loop.index0 }}";
  const auto in_section = [&](const std::string& calls) {
    return printed(syntax.section.begin) + calls + printed(syntax.section.end);
  };
  const auto for_each = [&](const std::string& call) {
    return "{% for call in calls %}" + call + "{% if not loop.last %}" + printed(syntax.section.middle) +
           "{% endif %}{% endfor %}";
  };
  const std::string call = printed(syntax.call.begin) + name + printed(syntax.call.middle) + syntax.arguments->jinja() +
                           printed(syntax.call.end);
  return syntax.has_section_for_each ? for_each(in_section(call)) : in_section(for_each(call));
}

}  // namespace

CallFormat declared_format(Words marks, std::vector<CallSyntax> syntaxes) {
  CallFormat format{.make_parser = parser_maker_for(marks, syntaxes),
                    .marks = marks,
                    .opening = words_of(syntaxes.front().section.begin).front(),
                    .call_template = jinja_of(syntaxes.front())};
  format.grammar = [marks = std::move(marks), syntaxes = std::move(syntaxes)](const CallDemand& demand) {
    return grammar_of(marks, syntaxes, demand);
  };
  return format;
}

}  // namespace outrider::reply
