#include "runner/pipeline.h"

#include <utility>

#include "parallel/messages.h"
#include "runner/messages.h"

namespace outrider {

void Pipeline::pass_on(const Handover& handover) {
  parallel::send_text(link_, (link_.rank() + layout_.tensor) % link_.ranks(), message::encode(handover));
}

Handover Pipeline::take() {
  const int previous = (link_.rank() + link_.ranks() - layout_.tensor) % link_.ranks();
  return message::decode_handover(parallel::receive_text(link_, previous));
}

void Pipeline::await_oldest() {
  Handover handover = take();
  --away_;
  if (handover.forward) returned_.push_back(std::move(handover));
}

// A stage takes a handover only once it has passed on the last, so a full ring must first be relieved of one.
void Pipeline::send(Handover handover) {
  if (away_ == layout_.stages - 1) await_oldest();
  handover.changes = std::exchange(changes_, {});
  pass_on(handover);
  ++away_;
}

Handover Pipeline::receive(std::uint64_t serial) {
  while (true) {
    while (returned_.empty()) await_oldest();
    Handover handover = std::move(returned_.front());
    returned_.pop_front();
    if (handover.forward->serial == serial) return handover;
  }
}

void Pipeline::flush() {
  send({});
  while (away_ > 0) await_oldest();
}

void Pipeline::stop() {
  changes_.clear();
  send({.stops = true});
  while (away_ > 0) await_oldest();
}

void Pipeline::relay(const std::function<void(Handover&)>& work) {
  for (bool stops = false; !stops;) {
    Handover handover = take();
    stops = handover.stops;
    if (!stops) work(handover);
    if (stage() + 1 == layout_.stages) handover.changes.clear();
    pass_on(handover);
  }
}

}  // namespace outrider
