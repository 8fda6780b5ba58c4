#include "parallel/rank.h"

#include <pthread.h>

#include <future>
#include <utility>

#include "base/log.h"

namespace outrider::parallel {
namespace {

// Closing the link tells the ranks that wait on it that this one has gone.
bool serve_or_close(Channel& channel, std::unique_ptr<Link>& link) {
  try {
    channel.serve();
    return true;
  } catch (const std::exception& error) {
    log::error("rank {} cannot go on: {}", link->rank(), error.what());
    link.reset();
    return false;
  }
}

}  // namespace

Rank::Rank(std::unique_ptr<Device> own_device, Links own_links)
    : links(std::move(own_links)),
      device(std::move(own_device)),
      loader(device->make_loader()),
      holdings(*device, links.steps->rank() == 0),
      steps(*device, holdings, *links.steps, device->connect(*links.steps), links.in_process),
      loads(*loader, holdings, *links.loads, nullptr, links.in_process) {}

bool Rank::serve() {
  std::future<bool> loading = std::async(std::launch::async, [this] {
    pthread_setname_np(pthread_self(), "outrider-loader");
    return serve_or_close(loads, links.loads);
  });
  const bool stepped = serve_or_close(steps, links.steps);
  return loading.get() && stepped;
}

}  // namespace outrider::parallel
