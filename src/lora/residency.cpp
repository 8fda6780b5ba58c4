#include "lora/residency.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "base/start_thread.h"

namespace outrider {

Residency::Residency(const Limits& limits) : limits_(limits), thread_(start_thread([this] { serve(); })) {}

Residency::~Residency() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

Residency::Lease Residency::acquire(const std::shared_ptr<Entry>& entry) {
  const std::scoped_lock lock(mutex_);
  if (entry->users_ == 0 && in_use_ == limits_.in_use) return nullptr;
  if (entry->users_++ == 0) ++in_use_;
  if (!entry->contents_ && entry->error_.empty() && !std::exchange(entry->queued_, true)) {
    queue_.push_back(entry);
    wake_.notify_one();
  }
  return {entry.get(), [this, entry](Entry* /*same*/) { release(*entry); }};
}

void Residency::release(Entry& entry) {
  const std::scoped_lock lock(mutex_);
  entry.last_use_ = ++clock_;
  if (--entry.users_ > 0) return;
  --in_use_;
  entry.error_.clear();
}

Residency::Status Residency::status(const Lease& lease) const {
  const std::scoped_lock lock(mutex_);
  return {lease->contents_, lease->error_};
}

void Residency::preload(const std::shared_ptr<Entry>& entry) {
  const auto lock = keep_model();
  install(entry, entry->load_());
}

std::unique_lock<std::shared_mutex> Residency::clear() {
  std::unique_lock lock(model_mutex_);
  evict(limits_.resident);
  return lock;
}

void Residency::on_loaded(std::function<void()> observer) {
  const std::scoped_lock lock(observer_mutex_);
  observer_ = std::move(observer);
}

void Residency::install(const std::shared_ptr<Entry>& entry, std::shared_ptr<const Contents> contents) {
  {
    const std::scoped_lock lock(mutex_);
    entry->contents_ = std::move(contents);
    entry->queued_ = false;
    entry->last_use_ = ++clock_;
    resident_.push_back(entry);
  }
  evict(0);
}

// Until the limits hold with `room` more adapters, or only those in use are left.
void Residency::evict(int room) {
  // Both are declared before the lock, so that memory is freed after it is released.
  std::vector<std::shared_ptr<Entry>> entries;
  std::vector<std::shared_ptr<const Contents>> evicted;
  const std::scoped_lock lock(mutex_);
  std::int64_t bytes = 0;
  for (const std::weak_ptr<Entry>& resident : std::exchange(resident_, {})) {
    if (auto entry = resident.lock()) bytes += entries.emplace_back(std::move(entry))->contents_->bytes;
  }
  std::ranges::sort(entries, {}, &Entry::last_use_);
  for (const std::shared_ptr<Entry>& entry : entries) {
    const bool crowded = std::ssize(entries) - std::ssize(evicted) + room > limits_.resident || bytes > limits_.bytes;
    if (crowded && entry->users_ == 0) {
      bytes -= entry->contents_->bytes;
      evicted.push_back(std::move(entry->contents_));
    } else {
      resident_.push_back(entry);
    }
  }
}

void Residency::serve() {
  pthread_setname_np(pthread_self(), "outrider-lora");
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const std::shared_ptr<Entry> entry = std::move(queue_.front());
    queue_.pop_front();
    entry->queued_ = entry->users_ > 0;
    if (!entry->queued_) continue;
    lock.unlock();
    try {
      evict(1);
      preload(entry);
    } catch (const std::exception& error) {
      const std::scoped_lock relock(mutex_);
      entry->queued_ = false;
      if (entry->users_ > 0) entry->error_ = error.what();
    }
    const std::scoped_lock observing(observer_mutex_);
    if (observer_) observer_();
  }
}

}  // namespace outrider
