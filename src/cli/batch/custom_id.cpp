#include "cli/batch/custom_id.h"

#include <nlohmann/json.hpp>

#include "base/parse_json.h"

namespace outrider::cli::batch {

// Parsing rounds an integer of more than 64 bits, and turns 1.10 into 1.1.
std::string read_custom_id(const Json& line, std::string_view text) {
  const Json id = line.value("custom_id", Json());
  return id.is_number() ? spelling_of_number(text, "custom_id") : id.dump();
}

}  // namespace outrider::cli::batch
