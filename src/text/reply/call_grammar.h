#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/reply/formats.h"

// The parts of XGrammar's structural tags, from which each format builds its grammar.
namespace outrider::reply::tag {

Json text(std::string_view value);
Json regex(std::string_view pattern);
Json sequence(std::vector<Json> elements);
Json one_of(std::vector<Json> elements);
Json optional(Json content);
Json any_number_of(Json content);
// Without `most`, there is no limit.
Json repeated(Json content, int least, std::optional<int> most = {});
Json json_fitting(Json schema);
Json text_without(const std::vector<std::string_view>& excluded);

// These go by tokens where the tokenizer has the marks as such.
Json mark(std::string_view mark, const Tokenizer& tokenizer);
Json text_without_marks(const std::vector<std::string_view>& marks, const Tokenizer& tokenizer);
// Free text, in which each trigger must be followed by its own format.
Json triggered(std::vector<std::pair<std::string, Json>> triggers, const Tokenizer& tokenizer);

Json one_of_tools(const CallDemand& demand, const std::function<Json(const DemandedTool&)>& format_of);
Json json_arguments(const DemandedTool& tool);
// {"name": "f", "`key`": {"a": 1}, without the brace that closes it.
Json open_json_call(const DemandedTool& tool, std::string_view key);
Json open_json_call(const CallDemand& demand, std::string_view key);
// Whether the formats that write a name without quotes can read each of them back.
bool has_bare_names(const CallDemand& demand);

// The structural tag that has this format.
Json whole(Json format);

}  // namespace outrider::reply::tag
