#include "text/reply/formats.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "text/reply/call_syntax.h"
#include "text/reply/channels.h"

namespace outrider::reply {
namespace {

// JSON with the name inside.

CallFormat json_between(std::string_view begin, std::string_view end) {
  return declared_format({words_of(begin).front(), words_of(end).front()},
                         {{.section = {begin, "\n", end}, .arguments = json_call(), .has_section_for_each = true}});
}

CallFormat hermes() {
  CallFormat format = json_between("<tool_call>\n", "\n</tool_call>");
  format.call_template.clear();
  return format;
}

CallSyntax json_list(std::string_view begin, std::string_view end = "]") {
  return {.section = {begin, ", ", end}, .arguments = json_call()};
}

CallFormat granite() {
  return declared_format({"<|tool_call|>"}, {json_list("<|tool_call|>["), json_list("<tool_call>[")});
}

CallFormat granite_20b() {
  return declared_format(
      {"<function_call>"},
      {{.section = {"<function_call> ", "\n", ""}, .arguments = json_call(), .has_section_for_each = true}});
}

CallFormat internlm() {
  return declared_format({"<|action_start|>", "<|plugin|>", "<|action_end|>"},
                         {{.section = {"<|action_start|><|plugin|>\n", "", "<|action_end|>"},
                           .arguments = json_call("parameters"),
                           .has_section_for_each = true}});
}

CallFormat jamba() {
  return declared_format({"<tool_calls>", "</tool_calls>"}, {json_list("<tool_calls>\n[\n", "\n]\n</tool_calls>")});
}

CallFormat phi4_mini() {
  return declared_format({"<|tool_call|>", "<|/tool_call|>"},
                         {json_list("functools["), json_list("<|tool_call|>[", "]<|/tool_call|>")});
}

// A name, and then JSON.

CallFormat deepseek_v3(Frame call, std::string_view between_calls) {
  return declared_format({"<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>", "<｜tool▁call▁begin｜>",
                          "<｜tool▁call▁end｜>", "<｜tool▁sep｜>"},
                         {{.section = {"<｜tool▁calls▁begin｜>", between_calls, "<｜tool▁calls▁end｜>"},
                           .call = call,
                           .arguments = json_arguments(),
                           .may_omit_section = true}});
}

CallFormat kimi_k2() {
  return declared_format({"<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|tool_call_begin|>",
                          "<|tool_call_argument_begin|>", "<|tool_call_end|>"},
                         {{.section = {"<|tool_calls_section_begin|>", "", "<|tool_calls_section_end|>"},
                           .call = {"<|tool_call_begin|>", "<|tool_call_argument_begin|>", "<|tool_call_end|>"},
                           .arguments = json_arguments(),
                           .may_omit_section = true,
                           .has_id_for_name = true}});
}

// A tag for each argument.

constexpr Frame kParameterOnLines{"<parameter=", ">\n", "\n</parameter>\n"};
constexpr Frame kParameterInline{"<parameter=", ">", "</parameter>\n"};

CallFormat qwen3_coder(Frame section, Frame parameter) {
  return declared_format({words_of(section.begin).front(), words_of(section.end).front()},
                         {{.section = section,
                           .call = {"<function=", ">\n", "</function>"},
                           .arguments = tagged_arguments(parameter),
                           .has_section_for_each = true,
                           .may_omit_section = true}});
}

// GLM-4.7 and later write no line breaks.
CallFormat glm() {
  return declared_format({"<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"},
                         {{.section = {"<tool_call>", "\n", "</tool_call>"},
                           .call = {"", "\n", ""},
                           .arguments = tagged_arguments({"<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n"}),
                           .has_section_for_each = true}});
}

CallFormat minimax_m2() {
  return declared_format({"<minimax:tool_call>", "</minimax:tool_call>"},
                         {{.section = {"<minimax:tool_call>\n", "\n", "\n</minimax:tool_call>"},
                           .call = {"<invoke name=\"", "\">\n", "</invoke>"},
                           .arguments = tagged_arguments({"<parameter name=\"", "\">", "</parameter>\n"})}});
}

constexpr Frame kDsmlCall{"<｜DSML｜invoke name=\"", "\">\n", "</｜DSML｜invoke>"};
constexpr Frame kDsmlParameter{"<｜DSML｜parameter name=\"", R"(" string="true">)", "</｜DSML｜parameter>\n"};

CallFormat dsml(Frame section, Frame call = kDsmlCall, Frame parameter = kDsmlParameter) {
  return declared_format({"｜DSML｜"}, {{.section = section,
                                         .call = call,
                                         .arguments = tagged_arguments(parameter, R"(" string="false">)"),
                                         .may_omit_section = true}});
}

// Literals of other languages.

CallSyntax python_calls(Frame section, Quotes quotes = Quotes::kEscaped) {
  return {section, {"", "(", ""}, python_arguments(quotes)};
}

CallFormat pythonic() {
  return declared_format(
      {"<|python_start|>", "<|python_end|>"},
      {python_calls({"[", ", ", "]"}), python_calls({"<|python_start|>[", ", ", "]<|python_end|>"})});
}

CallFormat lfm2() {
  return declared_format({"<|tool_call_start|>", "<|tool_call_end|>"},
                         {python_calls({"<|tool_call_start|>[", ", ", "]<|tool_call_end|>"}, Quotes::kRaw)});
}

CallFormat olmo3() {
  return declared_format({"<function_calls>", "</function_calls>"},
                         {python_calls({"<function_calls>", "\n", "</function_calls>"})});
}

CallFormat gemma(std::string_view begin, std::string_view end, std::string_view quote) {
  return declared_format({begin, end, quote}, {{.section = {begin, "", end},
                                                .call = {"call:", "", ""},
                                                .arguments = gemma_arguments(quote),
                                                .has_section_for_each = true}});
}

}  // namespace

std::span<const NamedCallFormat> call_formats() {
  constexpr Frame kToolCall{"<tool_call>\n", "\n", "\n</tool_call>"};
  static const std::vector<NamedCallFormat> kFormats{
      {{"hermes", "granite4", "qwen3_json"}, hermes()},
      {{"qwen3_coder", "qwen3_xml", "step3p5"}, qwen3_coder(kToolCall, kParameterOnLines)},
      {{"glm47", "glm45", "ling3", "poolside_v1"}, glm()},
      {{"gemma4"}, gemma("<|tool_call>", "<tool_call|>", "<|\"|>")},
      {{"deepseek_v3"},
       deepseek_v3({"<｜tool▁call▁begin｜>function<｜tool▁sep｜>", "\n```json\n", "\n```<｜tool▁call▁end｜>"}, "\n")},
      {{"deepseek_v31"}, deepseek_v3({"<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"}, "")},
      {{"deepseek_v32"}, dsml({"<｜DSML｜function_calls>\n", "\n", "\n</｜DSML｜function_calls>"})},
      {{"deepseek_v4"}, dsml({"<｜DSML｜tool_calls>\n", "\n", "\n</｜DSML｜tool_calls>"})},
      {{"deepseek_v41"},
       dsml({"<｜DSML｜ calls>\n", "\n", "\n</｜DSML｜ calls>"},
            {"<｜DSML｜ invoke name=\"", "\">\n", "</｜DSML｜ invoke>"},
            {"<｜DSML｜ parameter name=\"", kDsmlParameter.middle, "</｜DSML｜ parameter>\n"})},
      {{"kimi_k2"}, kimi_k2()},
      {{"minimax_m2"}, minimax_m2()},
      {{"mistral"}, mistral_format()},
      {{"llama3_json", "llama4_json"}, llama3_json_format()},
      {{"lfm2"}, lfm2()},
      {{"olmo3"}, olmo3()},
      {{"pythonic", "llama4_pythonic"}, pythonic()},
      {{harmony::kCallParser}, harmony_call_format()},
      {{"granite"}, granite()},
      {{"granite-20b-fc"}, granite_20b()},
      {{"phi4_mini_json"}, phi4_mini()},
      {{"seed_oss"}, qwen3_coder({"<seed:tool_call>\n", "\n", "\n</seed:tool_call>"}, kParameterInline)},
      {{"mimo"}, qwen3_coder(kToolCall, kParameterInline)},
      {{"functiongemma"}, gemma("<start_function_call>", "<end_function_call>", "<escape>")},
      {{"internlm"}, internlm()},
      {{"jamba"}, jamba()},
      {{"longcat"}, json_between("<longcat_tool_call>\n", "\n</longcat_tool_call>")},
  };
  return kFormats;
}

const CallFormat& find_call_format(std::string_view name) {
  std::vector<std::string_view> known;
  for (const auto& [names, format] : call_formats()) {
    if (std::ranges::count(names, name) > 0) return format;
    known.insert(known.end(), names.begin(), names.end());
  }
  std::ranges::sort(known);
  fail("unknown --tool-call-parser \"{}\"; leave it out, or choose one of {}", name, fmt::join(known, ", "));
}

}  // namespace outrider::reply
