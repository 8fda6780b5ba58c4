#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/json.h"

// The table of vLLM's environment variables.
namespace outrider {

struct HonouredVariable {
  const char* name;
  // Gives the value as vLLM reads it. Throws Error for one that cannot be used.
  Json (*read)(const char* name, const std::string& text);
  std::string_view help;
};

struct RefusedVariable {
  // The values that ask for nothing that is lacking.
  struct Neutral {
    std::string description;  // Empty if there are none.
    std::function<bool(const char* name, const std::string& text)> holds;
  };

  const char* name;
  Neutral neutral;
  std::string_view lacking;
};

const std::vector<HonouredVariable>& honoured_variables();
const std::vector<RefusedVariable>& refused_variables();
// Those that cannot change what is served, without their VLLM_. A * stands for any text.
std::vector<std::string_view> ignored_variables();

// The value of an honoured variable, or the text of any other. Nothing if it is unset or empty.
std::optional<Json> read_variable(const char* name);

}  // namespace outrider
