#include "runner/channel.h"

#include <exception>

#include "base/error.h"
#include "base/log.h"
#include "parallel/messages.h"

namespace outrider {
namespace {

// Returns what `work` threw, unless the ranks are out of step for it.
template <typename Work>
std::exception_ptr failure_of(const Work& work, message::Report& report) {
  try {
    work();
    return nullptr;
  } catch (const DeviceLost&) {
    throw;
  } catch (const std::exception& error) {
    report.error = error.what();
    return std::current_exception();
  }
}

}  // namespace

std::vector<message::Report> Channel::call(const message::Command& command,
                                           const std::function<void(message::Report&)>& own) {
  const std::string bytes = link_->ranks() > 1 ? message::encode(command) : "";
  const std::scoped_lock lock(mutex_);
  if (!loss_.empty()) throw DeviceLost(loss_);
  std::vector<message::Report> reports(link_->ranks());
  std::exception_ptr own_failure;
  try {
    for (int rank = 1; rank < link_->ranks(); ++rank) parallel::send_text(*link_, rank, bytes);
    own_failure = failure_of([&] { own(reports.front()); }, reports.front());
    for (int rank = 1; rank < link_->ranks(); ++rank)
      reports[rank] = message::decode_report(parallel::receive_text(*link_, rank));
  } catch (const std::exception& error) {
    loss_ = error.what();
    throw DeviceLost(loss_);
  }
  if (own_failure) std::rethrow_exception(own_failure);
  for (std::size_t rank = 1; rank < reports.size(); ++rank) {
    if (!reports[rank].error.empty()) fail("on rank {}: {}", rank, reports[rank].error);
  }
  return reports;
}

void Channel::check() {
  const std::scoped_lock lock(mutex_);
  if (!loss_.empty()) throw DeviceLost(loss_);
  link_->exchange(std::vector<Link::Transfer>(link_->ranks()));
}

void Channel::stop(const std::function<void()>& own) {
  try {
    call(message::Stop{}, [&](message::Report& /*report*/) { own(); });
  } catch (const std::exception& error) {
    log::debug("the ranks could not be told to stop: {}", error.what());
  }
}

void serve_commands(Link& link, const std::function<void(message::Command&, message::Report&)>& carry_out) {
  for (bool stops = false; !stops;) {
    message::Command command = message::decode_command(parallel::receive_text(link, 0));
    stops = std::holds_alternative<message::Stop>(command);
    message::Report report;
    failure_of([&] { carry_out(command, report); }, report);
    parallel::send_text(link, 0, message::encode(report));
  }
}

}  // namespace outrider
