#include "server/http/capacity.h"

#include <sys/resource.h>

#include <algorithm>

#include "server/http/settings.h"

namespace outrider::http {
namespace {

constexpr std::size_t kOwnFiles = 64;  // For adapters, downloads and the like.
constexpr std::size_t kFewestConnections = 8;
constexpr std::size_t kSpareConnections = 64;

std::size_t connection_limit() {
  rlimit files{.rlim_cur = RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::clamp<rlim_t>(files.rlim_cur, kOwnFiles + kFewestConnections, kOwnFiles + kMaxConnections) - kOwnFiles;
}

}  // namespace

Capacity::Capacity()
    : most_connections_(connection_limit()),
      most_served_(most_connections_ - std::min(kSpareConnections, most_connections_ / 4)) {}

void Capacity::wait_for(Client& client) {
  if (!places_.contains(&client)) {
    if (places_.size() >= most_connections_) awaited_.front()->close();
    places_.emplace(&client, Place{&awaited_, awaited_.insert(awaited_.end(), &client)});
  }
  move(client, awaited_);
}

bool Capacity::serve(Client& client) {
  if (served_.size() >= most_served_) return false;
  move(client, served_);
  return true;
}

void Capacity::forget(Client& client) {
  if (const auto place = places_.extract(&client)) place.mapped().list->erase(place.mapped().position);
}

bool Capacity::make_room_for(const Client& asking) {
  for (auto next = awaited_.begin(); next != awaited_.end() && *held_ > kMaxHeldBytes;) {
    Client* client = *next++;  // It may leave the list.
    if (client != &asking && client->holds_memory()) client->give_up_memory();
  }
  return *held_ <= kMaxHeldBytes;
}

void Capacity::move(Client& client, Clients& list) {
  Place& place = places_.at(&client);
  list.splice(list.end(), *std::exchange(place.list, &list), place.position);
}

}  // namespace outrider::http
