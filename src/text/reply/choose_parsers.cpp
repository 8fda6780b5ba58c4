#include "text/reply/choose_parsers.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/chat/conversation.h"
#include "text/chat/harmony_input.h"
#include "text/chat/json_value.h"
#include "text/reply/channels.h"
#include "text/reply/formats.h"

namespace outrider::reply {
namespace {

// A sample of a conversation, with texts that no template has of its own.
constexpr std::string_view kSampleQuestion = "q739154";
constexpr std::string_view kSampleAnswer = "a739154";
constexpr std::string_view kSampleName = "f739154";
constexpr std::string_view kSampleArguments = R"({"count": 7, "text": "t739154"})";
constexpr std::string_view kSampleParameters = R"({"type": "object", "required": ["count", "text"], "properties": {
    "count": {"type": "integer", "description": "A count."}, "text": {"type": "string", "description": "A text."}}})";

chat::Conversation sample_with(chat::Message reply, const ChatModel& model) {
  const jinja::Value function = chat::object_of({{"name", std::string(kSampleName)},
                                                 {"description", "A tool."},
                                                 {"parameters", chat::decode_arguments(kSampleParameters)}});
  return {.messages = {{.role = "user", .texts = {std::string(kSampleQuestion)}}, std::move(reply)},
          .tools = {chat::object_of({{"type", "function"}, {"function", function}})},
          .add_generation_prompt = false,
          .template_source = model.template_source,
          .call_template = " "};  // Calls that the template drops stay dropped.
}

std::string_view after_question(std::string_view prompt) {
  const std::size_t place = prompt.rfind(kSampleQuestion);
  return place == std::string_view::npos ? "" : prompt.substr(place + kSampleQuestion.size());
}

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

std::string without_space(std::string_view text) {
  std::string rest(text);
  std::erase_if(rest, is_space);
  return rest;
}

// Whether it finds the sample's call in the turn, and leaves no more before that than stands before an answer.
bool reads_sample(const CallFormat& format, std::string_view turn, std::string_view before_answer) {
  CallRules rules{.only_these_tools = true, .incremental = false};
  rules.tools.emplace(kSampleName, ParameterTypes(std::make_shared<const Json>(Json::parse(kSampleParameters))));
  const std::unique_ptr<TextParser> parser = format.make_parser(std::make_shared<const CallRules>(std::move(rules)));
  std::vector<ReplyPiece> pieces;
  parser->push(turn, pieces);
  parser->finish(pieces);
  const auto arguments = std::ranges::find(pieces, ReplyPiece::Kind::kArguments, &ReplyPiece::kind);
  if (arguments == pieces.end() || without_space(arguments->text) != without_space(kSampleArguments)) return false;
  return pieces.front().kind == ReplyPiece::Kind::kCall ||
         contains(without_space(before_answer), without_space(pieces.front().text));
}

template <typename Predicate>
std::string first_call_format(Predicate holds) {
  for (const auto& [names, format] : call_formats()) {
    if (holds(format)) return std::string(names.front());
  }
  return "";
}

std::string choose_call_parser(const ChatModel& model) {
  const chat::ToolCall call{"abcdef123", std::string(kSampleName), chat::decode_arguments(kSampleArguments)};
  const chat::Prompt called = model.chat_template.apply(sample_with({.role = "assistant", .calls = {call}}, model));
  if (called.has_tool_preamble) return "";
  if (const std::string_view turn = after_question(called.text); contains(turn, kSampleName)) {
    const chat::Prompt answered =
        model.chat_template.apply(sample_with({.role = "assistant", .texts = {std::string(kSampleAnswer)}}, model));
    const std::string_view answer = after_question(answered.text);
    const std::string_view before_answer = answer.substr(0, answer.find(kSampleAnswer));
    return first_call_format([&](const CallFormat& format) { return reads_sample(format, turn, before_answer); });
  }
  // Such a template expects calls as text. Its instructions name their mark, or else the tokenizer has it.
  const auto is_marked = [](const CallFormat& format) { return std::ranges::count(format.marks, format.opening) > 0; };
  const std::string named = first_call_format(
      [&](const CallFormat& format) { return is_marked(format) && contains(called.text, format.opening); });
  if (!named.empty()) return named;
  return first_call_format(
      [&](const CallFormat& format) { return is_marked(format) && model.tokenizer.find(format.opening).has_value(); });
}

}  // namespace

ParserNames choose_parsers(const ChatModel& model) {
  const std::string source = model.chat_template.source(sample_with({}, model));
  if (model.architecture == "GptOssForCausalLM" || chat::is_harmony_template(source))
    return {std::string(harmony::kCallParser), std::string(harmony::kReasoningParser)};
  ParserNames chosen;
  for (const auto& [names, format] : reasoning_formats()) {
    if (chosen.reasoning.empty() && format.next_message.empty() && contains(source, format.end))
      chosen.reasoning = names.front();
  }
  try {
    chosen.calls = choose_call_parser(model);
  } catch (const InvalidRequest&) {
    chosen.calls.clear();  // There is no template, or it takes no calls. Chat requests will be told why.
  }
  return chosen;
}

ParserNames adopted_parsers(const ParserNames& chosen, const ParserNames& named, bool names_marks) {
  if (named.calls.empty() && named.reasoning.empty() && !names_marks) return chosen;
  const bool names_harmony = named.reasoning == harmony::kReasoningParser;
  if (!named.calls.empty() || names_harmony || chosen.calls == harmony::kCallParser) return {};
  return {.calls = chosen.calls};
}

ParserNames settle_parsers(const ParserNames& named, const ParserNames& adopted) {
  const auto settle = [](const std::string& name, const std::string& otherwise) {
    return name == kNoParser ? "" : name.empty() ? otherwise : name;
  };
  ParserNames parsers{settle(named.calls, adopted.calls), settle(named.reasoning, adopted.reasoning)};
  auto& [calls, reasoning] = parsers;
  if (!calls.empty()) find_call_format(calls);
  if (!reasoning.empty()) find_reasoning_format(reasoning);
  if (reasoning != harmony::kReasoningParser && calls != harmony::kCallParser) return parsers;
  // Harmony is one format with two names, so either sets the other.
  if (reasoning.empty()) reasoning = harmony::kReasoningParser;
  if (calls.empty()) calls = harmony::kCallParser;
  if (reasoning != harmony::kReasoningParser || calls != harmony::kCallParser) {
    fail("--reasoning-parser {} and --tool-call-parser {} read different formats; for gpt-oss, leave both out",
         reasoning, calls);
  }
  return parsers;
}

}  // namespace outrider::reply
