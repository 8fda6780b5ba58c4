#include "parallel/rank.h"

#include <pthread.h>

#include <cstdlib>
#include <thread>
#include <utility>

#include "base/log.h"

namespace outrider::parallel {
namespace {

void serve_or_leave(Channel& channel, std::unique_ptr<Link>& link, bool in_process) {
  try {
    channel.serve();
  } catch (const std::exception& error) {
    log::error("rank {} cannot go on: {}", link->rank(), error.what());
    // The ranks that wait for this one must learn that it has gone.
    if (!in_process) std::_Exit(EXIT_FAILURE);
    link.reset();
  }
}

}  // namespace

Rank::Rank(std::unique_ptr<Device> own_device, Links own_links)
    : links(std::move(own_links)),
      device(std::move(own_device)),
      loader(device->make_loader()),
      locals(*device, links.steps->rank() == 0),
      steps(*device, locals, *links.steps, device->connect(*links.steps), links.in_process),
      loads(*loader, locals, *links.loads, nullptr, links.in_process) {}

void Rank::serve() {
  const std::jthread loading([this] {
    pthread_setname_np(pthread_self(), "outrider-loader");
    serve_or_leave(loads, links.loads, links.in_process);
  });
  serve_or_leave(steps, links.steps, links.in_process);
}

}  // namespace outrider::parallel
