#pragma once

#include <memory>
#include <span>
#include <vector>

#include "device/device.h"

namespace outrider::parallel {

// Combines the ranks' results on their devices. Every rank makes the same calls: `begin`, and then one of the others.
class Collectives {
 public:
  // `direct` joins the devices' own memories. Without it, a GPU's values go through the host.
  Collectives(Device& device, Link& host, std::unique_ptr<Link> direct);

  // The number of rows and columns that a rank contributes. Either may be zero.
  struct Block {
    int count = 0;
    int width = 0;
  };

  // Takes a block for each rank, and returns where this rank is to write its own.
  Rows begin(std::span<const Block> blocks);
  // Each returns every rank's block. They lie one after another, and last until the next `begin`.
  std::span<const Rows> gather_on_all();
  std::span<const Rows> gather_on_first();
  // Of blocks of one shape. They are added in order of rank, however they travel, so that a row's bits do not depend on
  // how many rows there are.
  Rows sum();

 private:
  struct Passage {
    Rows outgoing;
    Rows incoming;
  };

  template <typename Plan>
  void exchange(const Plan& passage_with);
  void exchange_through_host(std::span<const Passage> passages);
  Rows sum_by_bands();

  Device& device_;
  Link& host_;
  std::unique_ptr<Link> direct_;
  bool is_staged_;
  Buffer memory_;
  std::size_t capacity_ = 0;
  std::vector<Rows> blocks_;
};

}  // namespace outrider::parallel
