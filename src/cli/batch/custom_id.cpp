#include "cli/batch/custom_id.h"

#include <nlohmann/json.hpp>

#include "base/parse_json.h"
#include "prompts/json_pieces.h"

namespace outrider::cli::batch {

// Parsing rounds an integer of more than 64 bits, and turns 1.10 into 1.1.
std::string read_custom_id(const Json& line, std::string_view text) {
  const Json id = line.value("custom_id", Json());
  std::string spelling = id.dump();
  if (!id.is_number()) return spelling;
  const std::vector<std::string_view> members = prompts::split_values(prompts::inside(text.substr(text.find('{'))));
  for (std::size_t i = 1; i < members.size(); i += 2) {
    if (try_parse_json(members[i - 1]) == "custom_id")
      spelling = members[i].substr(0, members[i].find_first_of(" \t\r"));
  }
  return spelling;
}

}  // namespace outrider::cli::batch
