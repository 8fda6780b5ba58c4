#pragma once

#include <functional>
#include <map>
#include <string>

#include "text/reply/parameter_types.h"

namespace outrider::reply {

// What a request says about the calls in its reply.
struct CallRules {
  std::map<std::string, ParameterTypes, std::less<>> tools;
  bool only_these_tools = false;  // A call of another one is content.
  bool parallel = true;           // Otherwise calls after the first are dropped.
  // Arguments are passed on as they arrive. Otherwise a call is held until it is whole, and a broken one is content.
  bool incremental = true;
};

}  // namespace outrider::reply
