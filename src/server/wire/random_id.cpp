#include "server/wire/random_id.h"

#include <fmt/format.h>

#include <random>

namespace outrider::server {

std::string random_id(int digits) {
  thread_local std::random_device random;
  std::string id;
  while (std::ssize(id) < digits) id += fmt::format("{:08x}", random());
  return id;
}

}  // namespace outrider::server
