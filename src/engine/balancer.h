#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "cache/lru_map.h"
#include "outrider/request.h"

namespace outrider {

// Sends a request to the replica that has the most of its prompt, unless that one's load outweighs this. It asks no
// replica, and only remembers what it has sent where. Safe to use from any thread.
class Balancer {
 public:
  struct Choice {
    int replica = 0;
    std::shared_ptr<void> claim;  // The request counts as load for as long as this lives, which the balancer must too.
  };

  Balancer(int replicas, std::int64_t cached_tokens);

  Choice choose(const Request& request);

 private:
  struct Replica {
    int load = 0;  // In samples.
    // By the hash of a prefix. Open requests share its pointer, and so are counted.
    LruMap<std::size_t, std::shared_ptr<void>> prefixes;
  };

  const std::int64_t cached_tokens_;
  std::mutex mutex_;
  std::vector<Replica> replicas_;
  std::size_t next_ = 0;  // Wins a tie.
};

}  // namespace outrider
