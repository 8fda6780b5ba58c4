#pragma once

#include <memory>

#include "parallel/channel.h"

namespace outrider::parallel {

// A device and its two channels, so that an adapter can load while steps run.
struct Rank {
  struct Links {
    std::unique_ptr<Link> steps;
    std::unique_ptr<Link> loads;
    bool in_process = false;
  };

  // All ranks are made at once.
  Rank(std::unique_ptr<Device> own_device, Links own_links);

  // On any rank but the first: works until the first is destroyed. A process that cannot go on exits.
  void serve();

  Links links;
  std::unique_ptr<Device> device;
  std::unique_ptr<Device> loader;
  LocalShards locals;
  Channel steps;
  Channel loads;
};

}  // namespace outrider::parallel
