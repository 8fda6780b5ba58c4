#include "parallel/thread_link.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

#include "base/spin.h"
#include "device/device.h"

namespace outrider::parallel {
namespace {

// Lends one rank's bytes to another, which copies them.
class alignas(128) Mailbox {
 public:
  // These return false if the other rank has gone.
  bool post(std::span<const std::byte> bytes) {
    bytes_ = bytes;
    return change(kEmpty, kPosted);
  }

  bool take(std::span<std::byte> target) {
    wait_while(kEmpty);
    if (!change(kPosted, kCopying)) return false;
    std::ranges::copy(bytes_, target.begin());
    return change(kCopying, kEmpty);
  }

  bool await_taking() {
    wait_while(kPosted);
    wait_while(kCopying);
    return !is_unread_;
  }

  // Waits for a copy in progress, since its source may be freed next.
  void close() {
    while (state_ != kClosed) {
      wait_while(kCopying);
      if (change(kEmpty, kClosed)) return;
      is_unread_ = true;
      change(kPosted, kClosed);
    }
  }

 private:
  enum State : std::uint32_t { kEmpty, kPosted, kCopying, kClosed };  // NOLINT(performance-enum-size): a futex

  bool change(State from, State to) {
    if (!state_.compare_exchange_strong(from, to)) return false;
    state_.notify_all();
    return true;
  }

  void wait_while(State state) {
    if (!spin_until([&] { return state_ != state; })) state_.wait(state);
  }

  std::atomic<State> state_ = kEmpty;
  std::atomic<bool> is_unread_ = false;
  std::span<const std::byte> bytes_;
};

class ThreadLink final : public Link {
 public:
  ThreadLink(std::shared_ptr<std::vector<Mailbox>> boxes, int rank, int ranks)
      : boxes_(std::move(boxes)), rank_(rank), ranks_(ranks) {}
  ~ThreadLink() override { close(); }

  int rank() const override { return rank_; }
  int ranks() const override { return ranks_; }

  void exchange(std::span<const Transfer> transfers) override {
    const auto with_each = [&](const auto& step) {
      for (int other = 0; other < ranks_; ++other) {
        if (other == rank_ || step(transfers[other], other)) continue;
        close();
        throw DeviceLost(fmt::format("rank {} has stopped", other));
      }
    };
    with_each(
        [&](const Transfer& with, int to) { return with.outgoing.empty() || box(rank_, to).post(with.outgoing); });
    with_each(
        [&](const Transfer& with, int from) { return with.incoming.empty() || box(from, rank_).take(with.incoming); });
    with_each([&](const Transfer& with, int to) { return with.outgoing.empty() || box(rank_, to).await_taking(); });
  }

 private:
  Mailbox& box(int from, int to) { return (*boxes_)[from * ranks_ + to]; }

  void close() {
    for (int other = 0; other < ranks_; ++other) {
      box(rank_, other).close();
      box(other, rank_).close();
    }
  }

  std::shared_ptr<std::vector<Mailbox>> boxes_;
  int rank_;
  int ranks_;
};

}  // namespace

std::vector<std::unique_ptr<Link>> link_threads(int ranks) {
  const auto boxes = std::make_shared<std::vector<Mailbox>>(ranks * ranks);
  std::vector<std::unique_ptr<Link>> ends;
  ends.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) ends.push_back(std::make_unique<ThreadLink>(boxes, rank, ranks));
  return ends;
}

}  // namespace outrider::parallel
