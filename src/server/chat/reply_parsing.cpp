#include "server/chat/reply_parsing.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "server/chat/strict_tools.h"
#include "server/chat/tool_schemas.h"

namespace outrider::server {
namespace {

using Mode = ToolChoice::Mode;
using reply::Thinking;

// The name of the parser for the calls that a model chooses to make.
std::string parser_of_chosen_calls(const ServerOptions& server, const chat::Prompt& prompt) {
  // The preamble says how to write a call, so no flag needs to.
  if (prompt.has_tool_preamble) return server.tool_call_parser.empty() ? "hermes" : server.tool_call_parser;
  if (server.tool_call_parser.empty()) {
    reject("tool_choice",
           "\"auto\" tool choice requires --tool-call-parser, to say how this model writes its calls; without it, set "
           "tool_choice to \"required\", \"none\" or a function");
  }
  return server.tool_call_parser;
}

reply::CallRules rules_of(const ToolChoice& choice, bool stream) {
  reply::CallRules rules{.only_these_tools = choice.is_restricted,
                         .parallel = choice.parallel,
                         .incremental = stream || choice.is_forced()};
  for (const Tool& tool : choice.tools) rules.tools.emplace(tool.name, reply::ParameterTypes(tool.parameters));
  return rules;
}

// Sets the grammar of a reply that must call a tool, and returns the format in which that has the calls.
const reply::CallFormat& force_calls(const ToolChoice& choice, const ServerOptions& server, SamplingParams& params) {
  if (!server.tool_call_parser.empty()) {
    const reply::CallFormat& own = reply::find_call_format(server.tool_call_parser);
    params.structured_output = own.header_of != nullptr ? grammar_of_headed_call(choice, own) : std::nullopt;
    if (params.structured_output) return own;
  }
  params.structured_output = StructuredOutput{.source = schema_of_forced_calls(choice)};
  return choice.mode == Mode::kNamed ? reply::bare_arguments_format() : reply::call_list_format();
}

// A request's own grammar comes first, and its calls are only checked once they are written.
void guide_strict_calls(const StrictTools& tools, const reply::CallFormat& format, const ReplyStart& start,
                        const Tokenizer& tokenizer, SamplingParams& params) {
  if (params.structured_output) return;
  // This grammar's free text has room for reasoning, so it waits for the end of that only to keep a budget.
  const bool waits = params.reasoning && params.thinking_token_budget;
  params.structured_output = tools.grammar(format, tokenizer, start.continued != nullptr && !waits);
  if (params.structured_output && !waits) params.reasoning.reset();
}

// Only the turn that the model continues counts, so marks in other messages cannot mislead.
Thinking thinking_after(const ReplyStart& start, std::string_view begin_mark, std::string_view end_mark) {
  if (start.continued != nullptr) {
    if (start.continued->role != "assistant") return Thinking::kOver;
    if (const std::string text = start.continued->text(); !text.empty())
      return reply::thinking_within(text, begin_mark, end_mark);
  }
  return reply::thinking_after_prompt(start.prompt.text, begin_mark, end_mark);
}

// `calls` is null if the reply may have none.
std::optional<reply::ReasoningRules> plan_reasoning(const reply::ReasoningFormat& format,
                                                    const reply::CallFormat* calls, const Body& body,
                                                    const ToolChoice& choice, const ReplyStart& start,
                                                    const Service& service, SamplingParams& params) {
  // What follows the reasoning need not be the answer, where it may be a call's own message.
  const bool picks_header =
      calls != nullptr && calls->header_of != nullptr && (choice.is_forced() || !params.structured_output);
  const std::string to_next_message = std::string(format.end).append(format.next_message);
  const std::string to_answer = to_next_message + std::string(format.answer_header);
  const Thinking thinking = thinking_after(start, format.begin, to_answer);
  reply::ReasoningRules rules = format.rules(calls != nullptr ? calls->opening : "");
  rules.is_shown = body["include_reasoning"].value_or(true);
  // A grammar that binds the reply from its first token makes that the answer, whatever the prompt has opened.
  const bool binds_all = params.structured_output && service.engine_options.constrain_reasoning;
  if (thinking == Thinking::kOver || (thinking == Thinking::kOpen && binds_all)) {
    params.thinking_token_budget.reset();
    return format.next_message.empty() ? std::nullopt : std::optional(rules);  // More messages may still follow.
  }
  // A grammar must not wait for the end of reasoning that may never have begun.
  rules.starts_inside = thinking == Thinking::kOpen || (format.may_omit_begin && !params.structured_output);
  rules.precedes_grammar = params.structured_output && !binds_all;
  const std::string& forced = service.options.reasoning_end_str;
  params.reasoning = ReasoningMarks{.begin = std::string(format.begin),
                                    .end = picks_header ? to_next_message : to_answer,
                                    .is_open = rules.starts_inside,
                                    .last_words = forced.substr(0, forced.rfind(format.end))};
  return rules;
}

// Not every checkpoint lists them among its end tokens.
void stop_at(const std::vector<std::string_view>& marks, const Tokenizer& tokenizer, SamplingParams& params) {
  if (params.ignore_eos) return;
  for (const std::string_view mark : marks) {
    if (const std::optional<TokenId> token = tokenizer.find(mark)) params.stop_token_ids.push_back(*token);
  }
}

// Without a parser, the marks of --reasoning-config serve only the budget and the stop strings.
void plan_budget(const ReplyStart& start, const ServerOptions& server, SamplingParams& params) {
  if (server.reasoning_start_str.empty() || server.reasoning_end_str.empty()) return;
  const Thinking thinking = thinking_after(start, server.reasoning_start_str, server.reasoning_end_str);
  if (thinking == Thinking::kOver || params.structured_output) return params.thinking_token_budget.reset();
  params.reasoning = ReasoningMarks{server.reasoning_start_str, server.reasoning_end_str, thinking == Thinking::kOpen};
}

// Special tokens are decoded if a mark is one. The others among them must then be left out again.
void show_marks(std::vector<std::string_view> marks, const Tokenizer& tokenizer, SamplingParams& params,
                reply::TokenRules& rules) {
  const auto is_special = [&](std::string_view mark) {
    const std::optional<TokenId> token = tokenizer.find(mark);
    return token && tokenizer.is_special(*token);
  };
  if (!params.skip_special_tokens || std::ranges::none_of(marks, is_special)) return;
  params.skip_special_tokens = params.spaces_between_special_tokens = false;
  rules.is_hidden = reply::special_tokens_other_than(std::move(marks), tokenizer);
}

}  // namespace

std::unique_ptr<ReplyParser> ReplyParsing::make_parser() const {
  std::unique_ptr<reply::TextParser> parser =
      call_format != nullptr ? call_format->make_parser(call_rules) : std::make_unique<reply::TextParser>();
  if (reasoning) parser = reasoning->make_parser(std::move(parser));
  return reply::make_reply_parser(tokens, std::move(parser));
}

ReplyCheck ReplyParsing::make_check() const {
  if (!strict_tools) return nullptr;
  return [parsing = *this](const OutputDelta& whole) {
    std::vector<ReplyPiece> pieces;
    parsing.make_parser()->read(whole, pieces);
    parsing.strict_tools->check(pieces, whole.finish->reason != FinishReason::kStop);
  };
}

ReplyParsing plan_reply_parsing(const Body& body, const ToolChoice& choice, const ReplyStart& start,
                                const Service& service, const Tokenizer& tokenizer, SamplingParams& params) {
  const ServerOptions& server = service.options;
  ReplyParsing parsing;
  std::vector<std::string_view> marks;
  const std::string parser = choice.mode == Mode::kAuto ? parser_of_chosen_calls(server, start.prompt) : "";
  if (choice.mode != Mode::kNone) {
    parsing.call_format = choice.is_forced() ? &force_calls(choice, server, params) : &reply::find_call_format(parser);
    parsing.call_rules = std::make_shared<const reply::CallRules>(rules_of(choice, body["stream"].value_or(false)));
    marks = parsing.call_format->marks;
    parsing.tokens.token_marks = reply::token_marks_of(marks, tokenizer);
  }
  // Where neither a flag nor the request has asked for reasoning, there may be no room for any before the grammar.
  const bool is_answer_only =
      server.is_reasoning_parser_chosen && params.structured_output && !start.is_reasoning_asked_for;
  if (server.reasoning_parser.empty()) {
    plan_budget(start, server, params);
  } else if (!is_answer_only) {
    const reply::ReasoningFormat& format = reply::find_reasoning_format(server.reasoning_parser);
    parsing.reasoning = plan_reasoning(format, parsing.call_format, body, choice, start, service, params);
    if (parsing.reasoning) {
      marks.insert(marks.end(), format.marks.begin(), format.marks.end());
      // A grammar finds the end of the reasoning in the text, and the parser must agree with it.
      if (!parsing.reasoning->precedes_grammar) parsing.tokens.token_marks = reply::token_marks_of(marks, tokenizer);
      parsing.reasoning->token_marks = parsing.tokens.token_marks;
      params.reasoning_rules = std::make_shared<const reply::ReasoningRules>(*parsing.reasoning);
    }
    stop_at(format.last_marks, tokenizer, params);
  }
  if (choice.mode == Mode::kAuto) parsing.strict_tools = StrictTools::read(choice, server.tool_strict_level);
  if (parsing.strict_tools) guide_strict_calls(*parsing.strict_tools, *parsing.call_format, start, tokenizer, params);
  show_marks(std::move(marks), tokenizer, params, parsing.tokens);
  return parsing;
}

}  // namespace outrider::server
