#include "parallel/channel.h"

#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "parallel/encoding.h"
#include "parallel/messages.h"

namespace outrider::parallel {
namespace {

// What a rank of this process gets in place of a copy. The receiver deletes it.
struct Loan {
  Channel::SharedBatch* batch = nullptr;
};

bool is_stop(const Batch& batch) { return !batch.empty() && std::holds_alternative<command::Stop>(batch.back()); }

}  // namespace

Channel::Channel(Device& device, LocalShards& locals, Link& link, std::unique_ptr<Link> direct, bool in_process)
    : link_(link),
      is_first_(link.rank() == 0),
      in_process_(in_process),
      executor_(device, locals, link, std::move(direct)) {}

Channel::~Channel() {
  try {
    if (is_first_) run({command::Stop{}});
  } catch (const std::exception& error) {
    log::debug("the ranks could not be told to stop: {}", error.what());
  }
}

std::vector<Report> Channel::run(Batch batch) {
  return run_each(std::vector(link_.ranks(), std::make_shared<const Batch>(std::move(batch))));
}

std::vector<Report> Channel::run_each(std::span<const SharedBatch> batches) {
  const std::scoped_lock lock(mutex_);
  std::vector<Report> reports;
  try {
    if (loss_.empty()) reports = exchange(batches);
  } catch (const std::exception& error) {
    loss_ = error.what();  // The ranks are out of step now.
  }
  if (!loss_.empty()) throw DeviceLost(loss_);
  for (std::size_t rank = 0; rank < reports.size(); ++rank) {
    if (!reports[rank].error.empty()) fail("on rank {}: {}", rank, reports[rank].error);
  }
  return reports;
}

void Channel::check() {
  const std::scoped_lock lock(mutex_);
  if (!loss_.empty()) throw DeviceLost(loss_);
  link_.exchange(std::vector<Link::Transfer>(link_.ranks()));
}

std::vector<Report> Channel::exchange(std::span<const SharedBatch> batches) {
  std::string error;
  for (int rank = 1; rank < link_.ranks(); ++rank) hand_over(batches[rank], rank, error);
  std::vector<Report> reports{executor_.run(*batches.front())};
  for (int rank = 1; rank < link_.ranks(); ++rank) reports.push_back(decode_report(receive(link_, rank)));
  if (!error.empty()) reports.front().error = error;
  return reports;
}

void Channel::hand_over(const SharedBatch& batch, int rank, std::string& error) {
  if (in_process_) {
    const Loan loan{new SharedBatch(batch)};
    return send(link_, rank, std::as_bytes(std::span(&loan, 1)));
  }
  Bytes message;
  try {
    message = encode(*batch);
  } catch (const Error& unreadable) {
    // Only a weight can be, and no rank waits for another to load one.
    error = unreadable.what();
    message = encode(Batch());
  }
  send(link_, rank, message);
}

Channel::SharedBatch Channel::take_over() {
  const Bytes message = receive(link_, 0);
  if (!in_process_) return std::make_shared<const Batch>(decode_batch(message));
  Loan loan;
  std::memcpy(&loan, message.data(), sizeof loan);
  return *std::unique_ptr<SharedBatch>(loan.batch);
}

void Channel::serve() {
  for (bool stops = false; !stops;) {
    const SharedBatch batch = take_over();
    stops = is_stop(*batch);
    send(link_, 0, encode(executor_.run(*batch)));
  }
}

}  // namespace outrider::parallel
