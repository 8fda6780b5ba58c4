#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace outrider::cuda {

// The ranks that a queue exchanges with. All of them make the same calls, which throw DeviceLost once any has given up.
class Peers {
 public:
  virtual ~Peers() = default;

  // These two use the host's link, and so belong to a step. The first gives every rank's value.
  virtual std::vector<std::uint64_t> gather(std::uint64_t own) = 0;
  // `start` gives the driver this rank's half of an exchange.
  virtual void start_exchange(const std::function<void()>& start) = 0;

  // These three are for recorded passes with exchanges, and for any thread. Ranks that share a process must start those
  // together, so the first returns how many all of them have ready. Processes start theirs when they like.
  virtual std::size_t agree_on_passes(std::size_t ready) = 0;
  virtual void start_passes(const std::function<void()>& start) = 0;
  // Whether another rank is waiting for this one to agree.
  virtual bool is_awaited() const = 0;

  // For a rank that cannot start what the others will wait for.
  [[noreturn]] virtual void give_up(const std::string& cause) = 0;
};

}  // namespace outrider::cuda
