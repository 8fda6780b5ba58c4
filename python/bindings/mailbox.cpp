#include "bindings/mailbox.h"

#include <sys/eventfd.h>

#include <cerrno>
#include <system_error>

namespace outrider::python {

Mailbox::Mailbox() : ready_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (ready_.get() < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
}

void Mailbox::put(std::uint64_t key, OutputDelta delta, bool whole) {
  const std::scoped_lock lock(mutex_);
  const Sample sample{key, delta.index};
  const bool is_due = !whole || delta.finish;
  Slot& slot = slots_[sample];
  Letter& letter = slot.letter;
  letter.key = key;
  if (!delta.tokens.empty()) letter.last_token = Clock::now();
  if (!letter.first_token) letter.first_token = letter.last_token;
  letter.output.append(std::move(delta));
  if (!is_due || std::exchange(slot.is_due, true)) return;
  if (due_.empty()) eventfd_write(ready_.get(), 1);
  due_.push_back(sample);
}

std::vector<Letter> Mailbox::take() {
  const std::scoped_lock lock(mutex_);
  eventfd_t ignored = 0;
  eventfd_read(ready_.get(), &ignored);
  std::vector<Letter> letters;
  for (const Sample& sample : std::exchange(due_, {}))
    letters.push_back(std::move(slots_.extract(sample).mapped().letter));
  return letters;
}

}  // namespace outrider::python
