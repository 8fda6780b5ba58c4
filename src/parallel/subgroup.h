#pragma once

#include <algorithm>
#include <vector>

#include "device/link.h"

namespace outrider::parallel {

// Some consecutive ranks of another link, numbered from zero.
class Subgroup final : public Link {
 public:
  // This rank's, of those that have `size` each.
  Subgroup(Link& whole, int size) : whole_(whole), size_(size), all_(whole.ranks()) {}

  int rank() const override { return whole_.rank() % size_; }
  int ranks() const override { return size_; }

  void exchange(std::span<const Transfer> transfers) override {
    std::ranges::copy(transfers, all_.begin() + (whole_.rank() - rank()));
    whole_.exchange(all_);
  }

 private:
  Link& whole_;
  int size_;
  std::vector<Transfer> all_;
};

}  // namespace outrider::parallel
