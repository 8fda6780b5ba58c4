#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include "base/parse_json.h"
#include "bindings/bindings.h"
#include "engine/loading/engine_options.h"
#include "options/parse.h"
#include "options/start_log.h"
#include "text/reply/choose_parsers.h"
#include "text/reply/formats.h"
#include "text/reply/reasoning.h"

namespace outrider::python {
namespace {

std::string_view python_type(const Option& option) {
  if (option.syntax == Option::Syntax::kSwitch) return "bool";
  if (option.syntax == Option::Syntax::kJson) return "Mapping[str, Any] | str";
  if (option.syntax == Option::Syntax::kSize) return "int | str";
  const auto holds = [&]<typename... T>(T...) { return (std::holds_alternative<T*>(option.field) || ...); };
  if (holds(0, std::optional<int>(), std::optional<std::int64_t>())) return "int";
  if (holds(0.0, std::optional<double>())) return "float";
  if (holds(std::vector<std::string>())) return "Sequence[str] | str";
  return holds(std::string(), std::optional<std::string>()) ? "str" : "Any";
}

bool belongs_to_server(const Option& option, const ServerOptions& server) {
  const auto is_inside = [&]<typename Field>(Field field) {
    if constexpr (std::is_pointer_v<Field>) {
      return std::less_equal<const void*>()(&server, field) && std::less<const void*>()(field, &server + 1);
    }
    return false;
  };
  return std::visit(is_inside, option.field);
}

// For each option: its spellings, its type, its help and whether only a server has it.
nb::list describe_options() {
  Configuration config;
  nb::list options;
  for (const OptionGroup& group : option_table(config)) {
    for (const Option& option : group.options) {
      std::vector<std::string_view> names{option.name};
      names.insert(names.end(), option.aliases.begin(), option.aliases.end());
      const std::string_view help = option.support == Option::Support::kImplemented ? option.help : "";
      options.append(nb::make_tuple(names, python_type(option), help, belongs_to_server(option, config.server)));
    }
  }
  return options;
}

bool names_parser(const std::string& name) { return !name.empty() && name != reply::kNoParser; }

// Also returns the names of the parsers of calls and of reasoning. `mistakes` are those that Python has found among
// other keywords, which the same error names.
std::pair<EngineOptions, std::pair<std::string, std::string>> read_keywords(const std::string& keywords,
                                                                            const std::vector<std::string>& mistakes) {
  Refusals refusals;
  for (const std::string& mistake : mistakes) refusals.add(mistake);
  const Configuration config = parse_keywords(parse_json(keywords, "the keywords"), refusals);
  check_engine_options(config.engine, refusals);
  const std::string& calls = config.server.tool_call_parser;
  const std::string& reasoning = config.server.reasoning_parser;
  if (names_parser(calls)) refusals.attempt([&] { reply::find_call_format(calls); });
  if (names_parser(reasoning)) refusals.attempt([&] { reply::find_reasoning_format(reasoning); });
  refusals.fail_if_any();
  start_log(config);
  return {config.engine, {calls, reasoning}};
}

}  // namespace

void bind_options(nb::module_& module) {
  const nb::class_<EngineOptions> opaque(module, "Options");
  module.def("describe_options", describe_options).def("read_keywords", read_keywords);
}

}  // namespace outrider::python
