#include "client/client.h"

#include <nlohmann/json.hpp>

#include "base/parse_json.h"

namespace outrider::client {

std::string describe_failure(std::string_view body) {
  constexpr std::size_t kMostShown = 400;
  const Json parsed = try_parse_json(body);
  for (const char* pointer : {"/error/message", "/error", "/message", "/detail"}) {
    if (const Json::json_pointer place(pointer); parsed.contains(place) && parsed[place].is_string())
      return parsed[place].get<std::string>();
  }
  return body.empty() ? "no reason was given" : std::string(body.substr(0, kMostShown));
}

}  // namespace outrider::client
