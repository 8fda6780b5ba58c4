#pragma once

#include <cstddef>
#include <span>

namespace outrider {

// One rank's end of a connection among ranks: threads, MPI processes or GPUs. One thread at a time may use it.
class Link {
 public:
  // What passes between this rank and one other. Both know the sizes, and either may be empty.
  struct Transfer {
    std::span<const std::byte> outgoing;
    std::span<std::byte> incoming;
  };

  virtual ~Link() = default;

  virtual int rank() const = 0;
  virtual int ranks() const = 0;
  // Takes a transfer for each rank, and ignores this rank's own. Throws DeviceLost if a rank has gone.
  virtual void exchange(std::span<const Transfer> transfers) = 0;
};

}  // namespace outrider
