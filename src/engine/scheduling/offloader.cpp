#include "engine/scheduling/offloader.h"

#include <openssl/sha.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <ranges>

#include "base/log.h"
#include "base/start_thread.h"
#include "base/stopwatch.h"

namespace outrider {
namespace {

using Tier = OffloadStore::Tier;

constexpr int kStatePart = -1;
// A snapshot is as large as thousands of tokens' blocks, so of those at whole intervals only one in so many is saved.
constexpr int kIntervalsPerSave = 8;
// Hopeful, so that restoring is tried, and so measured.
constexpr std::array kFirstSecondsPerByte{1e-10, 3e-10};
constexpr double kRateMemory = 0.7;
// Restoring takes no time from other requests, so up to this long it is worth it anyway.
constexpr double kNegligibleSeconds = 0.25;
// Adapters load over the same link, between two copies of this size.
constexpr std::size_t kMostCopiedBytes = std::size_t{32} << 20;
// A disk is fast only with several reads under way.
constexpr std::size_t kReaders = 8;

CacheKey sha256_of(std::string_view bytes) {
  CacheKey key{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), key.data());
  return key;
}

}  // namespace

Offloader::Offloader(OffloadStore& store, Executor& executor, BlockPool& pool, const CostModel& cost,
                     std::string identity, std::function<void()> on_done)
    : store_(store),
      executor_(executor),
      pool_(pool),
      cost_(cost),
      identity_(std::move(identity)),
      on_done_(std::move(on_done)),
      seconds_per_byte_(kFirstSecondsPerByte) {
  try {
    for (std::deque<Job*>* to_do : {&to_save_, &to_restore_})
      threads_.push_back(start_thread([this, to_do] { serve(*to_do); }));
  } catch (const Error&) {
    stop();
    throw;
  }
}

void Offloader::stop() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

// A block's key follows from the one before it, and so from every earlier token.
CacheKey Offloader::key_of(Sequence& sequence, int block, int part) const {
  const Submission& request = *sequence.request;
  std::vector<CacheKey>& keys = sequence.offloading.keys;
  while (std::ssize(keys) <= block) {
    std::string bytes;
    const auto append = [&](const auto& value) { bytes.append(reinterpret_cast<const char*>(&value), sizeof value); };
    append(!keys.empty()
               ? keys.back()
               : sha256_of(fmt::format("{}\n{}\n{}", identity_, sequence.weights ? sequence.weights->contents_hash : 0,
                                       request.lasting_scope)));
    const int begin = static_cast<int>(keys.size()) * pool_.block_size();
    std::ranges::for_each(std::span(sequence.tokens).subspan(begin, pool_.block_size()), append);
    for (const PlacedTile& placed : tiles_beginning(request.images, begin, begin + pool_.block_size())) {
      append(placed.position);
      append(placed.tile->digest);
    }
    keys.push_back(sha256_of(bytes));
  }
  CacheKey key = keys[block];
  for (std::size_t i = 0; i < sizeof part; ++i) key[i] ^= static_cast<unsigned>(part) >> (8 * i) & 0xFFU;
  return key;
}

void Offloader::add(std::unique_ptr<Job> job) {
  job->launched = launched_;
  queued_.push_back(std::move(job));
}

void Offloader::save(Sequence& sequence, std::span<const BlockTable::Snapshot> snapshots) {
  std::vector<Entry> entries;
  const auto offer = [&](int block, int part, CacheItem item) {
    const CacheKey key = key_of(sequence, block, part);
    if (store_.find(key) != Tier::kNone || !saving_.insert(key).second) return;
    item.is_state ? pool_.states().pin(item.index) : pool_.hold(item.index);
    entries.push_back({key, item, block});
  };
  const BlockTable& table = sequence.table;
  for (int& block = sequence.offloading.offered; block < sequence.computed / pool_.block_size(); ++block) {
    for (int group = 0; group < pool_.paging().groups(); ++group) {
      if (block >= table.first_block(group)) offer(block, group, {table.blocks(group)[block]});
    }
  }
  const int interval = pool_.paging().snapshot_interval();
  const int prompt = sequence.request->prompt_size;
  for (const auto [end, state, worth] : snapshots) {
    if (end % interval != 0 || end / interval % kIntervalsPerSave == 0 || (end <= prompt && end + interval > prompt))
      offer(end / pool_.block_size() - 1, kStatePart, {state, true});
  }
  if (!entries.empty()) add(std::make_unique<Job>(std::move(entries)));
}

bool Offloader::drop_saves() {
  {
    const std::scoped_lock lock(mutex_);
    for (Job* job : std::exchange(to_save_, {})) job->is_done = true;
  }
  const std::size_t before = saving_.size();
  finish_jobs();
  std::erase_if(queued_, [&](const std::unique_ptr<Job>& job) {
    if (!job->prefix) finish_saving(*job);
    return !job->prefix;
  });
  return saving_.size() < before;
}

// In blocks. As in the first tier, each group needs only those that its window reaches.
int Offloader::longest_stored(Sequence& sequence, int reusable) {
  const Paging& paging = pool_.paging();
  int longest = sequence.computed / paging.block_size;
  std::vector<int> present_since(paging.groups());
  for (int end = longest + 1; end <= reusable / paging.block_size; ++end) {
    bool is_usable = true;
    for (int group = 0; group < paging.groups(); ++group) {
      if (store_.find(key_of(sequence, end - 1, group)) == Tier::kNone) present_since[group] = end;
      if (present_since[group] > 0 && paging.windows[group] == 0) return longest;
      is_usable &= present_since[group] <= paging.first_block(group, end * paging.block_size);
    }
    if (is_usable && (!pool_.is_recurrent() || store_.find(key_of(sequence, end - 1, kStatePart)) != Tier::kNone))
      longest = end;
  }
  return longest;
}

// In order of position. Their items name a group, until blocks have been taken.
std::vector<Offloader::Entry> Offloader::entries_to_restore(Sequence& sequence, int end) const {
  const Paging& paging = pool_.paging();
  std::vector<Entry> entries;
  for (int block = sequence.computed / paging.block_size; block < end; ++block) {
    for (int group = 0; group < paging.groups(); ++group) {
      if (block >= paging.first_block(group, end * paging.block_size))
        entries.push_back({key_of(sequence, block, group), {group}, block});
    }
  }
  if (pool_.is_recurrent()) entries.push_back({key_of(sequence, end - 1, kStatePart), {.is_state = true}, end - 1});
  return entries;
}

std::size_t Offloader::bytes_of(std::span<const Entry> entries) const {
  std::size_t bytes = 0;
  for (const Entry& entry : entries) bytes += executor_.bytes_of(entry.item);
  return bytes;
}

// A rate that rules restoring out is slowly forgotten, or it would never be measured again.
bool Offloader::pays(std::span<const Entry> entries, bool reads_disk, int first, int end) {
  constexpr double kForgetting = 0.1;
  Work work;
  work.add_sequence(end - first, end, 0);
  double& rate = seconds_per_byte_[reads_disk ? 1 : 0];
  std::size_t bytes = bytes_of(entries);
  for (const auto* jobs : {&queued_, &started_}) {
    for (const std::unique_ptr<Job>& earlier : *jobs) bytes += earlier->prefix ? bytes_of(earlier->entries) : 0;
  }
  if (rate * static_cast<double>(bytes) <= std::max(cost_.seconds(work), kNegligibleSeconds)) return true;
  rate = std::lerp(rate, kFirstSecondsPerByte[reads_disk ? 1 : 0], kForgetting);
  return false;
}

// A short prompt does not wait for a long one that only begins like it.
bool Offloader::brings(Sequence& sequence, int reusable) const {
  const int size = pool_.block_size();
  const auto brings_it = [&](const std::unique_ptr<Job>& job) {
    const std::optional<Prefix>& prefix = job->prefix;
    return prefix && prefix->first_block >= sequence.computed / size && prefix->first_block < reusable / size &&
           std::ssize(prefix->tokens) / 2 <= reusable && prefix->first_key == key_of(sequence, prefix->first_block, 0);
  };
  return sequence.offloading.is_waiting =
             std::ranges::any_of(queued_, brings_it) || std::ranges::any_of(started_, brings_it);
}

bool Offloader::restore(Sequence& sequence, int reusable) {
  const int size = pool_.block_size();
  Sequence::Offloading& own = sequence.offloading;
  if (own.has_sought) return false;
  const int end = longest_stored(sequence, reusable) * size;
  own.sought_from = sequence.computed;
  if (end == sequence.computed) return false;
  std::vector<Entry> entries = entries_to_restore(sequence, end / size);
  own.reads_disk =
      std::ranges::any_of(entries, [&](const Entry& entry) { return store_.find(entry.key) == Tier::kDisk; });
  own.has_sought = true;
  if (!pays(entries, own.reads_disk, sequence.computed, end)) return false;

  const int first = sequence.computed / size;
  Prefix prefix{
      sequence.request, {sequence.tokens.begin(), sequence.tokens.begin() + end}, {}, first, key_of(sequence, first, 0),
      own.reads_disk};
  pool_.reuse_prefix(prefix.table, sequence.request->scope, std::span(sequence.tokens).first(sequence.computed),
                     sequence.request->images);
  pool_.shrink(sequence.table, 0);
  own.is_waiting = true;
  if (!pool_.grow_to_restore(prefix.table, end)) {
    pool_.shrink(prefix.table, 0);
    if (on_done_) on_done_();
    return true;
  }
  for (auto& [key, item, block] : entries)
    item.index = item.is_state ? prefix.table.snapshots().front().state : prefix.table.blocks(item.index)[block];
  own.restored = end - sequence.computed;
  add(std::make_unique<Job>(std::move(entries), std::move(prefix)));
  return true;
}

// Last position first, so that the end of a prefix is evicted before its start.
void Offloader::forget(Sequence& sequence) {
  for (int block = static_cast<int>(sequence.offloading.keys.size()) - 1; block >= 0; --block) {
    for (int part = kStatePart; part < pool_.paging().groups(); ++part) store_.touch(key_of(sequence, block, part));
  }
  sequence.offloading = {};
}

void Offloader::start_jobs(std::uint64_t done) {
  for (; !queued_.empty() && queued_.front()->launched < done; queued_.pop_front()) {
    const std::scoped_lock lock(mutex_);
    Job& job = *started_.emplace_back(std::move(queued_.front()));
    (job.prefix ? to_restore_ : to_save_).push_back(&job);
    wake_.notify_all();
  }
}

void Offloader::finish_jobs() {
  std::erase_if(started_, [&](const std::unique_ptr<Job>& job) {
    if (!job->is_done) return false;
    job->prefix ? finish_restoring(*job) : finish_saving(*job);
    return true;
  });
}

void Offloader::finish_saving(const Job& job) {
  for (const Entry& entry : job.entries | std::views::reverse) {
    saving_.erase(entry.key);
    entry.item.is_state ? pool_.states().unpin(entry.item.index) : pool_.release(entry.item.index);
  }
}

// What came before a damaged entry is still good.
void Offloader::finish_restoring(Job& job) {
  Prefix& prefix = job.prefix.value();
  if (job.copied < job.entries.size()) {
    prefix.tokens.resize(std::size_t{1} * job.entries[job.copied].block * pool_.block_size());
  } else if (job.seconds > kNegligibleSeconds / 8) {
    double& rate = seconds_per_byte_[prefix.reads_disk ? 1 : 0];
    rate = std::lerp(job.seconds / static_cast<double>(bytes_of(job.entries)), rate, kRateMemory);
  }
  pool_.publish(prefix.table, prefix.request->scope, prefix.tokens, prefix.request->images);
  pool_.shrink(prefix.table, 0);
}

void Offloader::serve(std::deque<Job*>& to_do) {
  pthread_setname_np(pthread_self(), "outrider-copy");
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [&] { return is_stopping_ || !to_do.empty(); });
    if (is_stopping_) return;
    Job& job = *to_do.front();
    to_do.pop_front();
    lock.unlock();
    const Stopwatch stopwatch;
    const std::size_t at_once = std::max<std::size_t>(kMostCopiedBytes / executor_.bytes_of({}), 1);
    try {
      for (std::span<const Entry> rest = job.entries; !rest.empty();
           rest = rest.subspan(std::min(at_once, rest.size()))) {
        if (!copy(rest.first(std::min(at_once, rest.size())), job)) break;
      }
    } catch (const std::exception& error) {
      log::warning("some of the KV cache could not be {}: {}", job.prefix ? "restored" : "saved", error.what());
    }
    job.seconds = stopwatch.seconds();
    job.is_done = true;
    if (on_done_) on_done_();
    lock.lock();
  }
}

// Returns false if one of them is missing.
bool Offloader::copy(std::span<const Entry> entries, Job& job) {
  std::vector<CacheItem> items;
  std::ranges::transform(entries, std::back_inserter(items), &Entry::item);
  if (!job.prefix) {
    const std::scoped_lock lock(copying_);
    for (std::size_t i = 0; std::string & contents : executor_.read_cache(std::move(items)))
      store_.put(entries[i++].key, std::move(contents));
    return true;
  }
  std::vector<OffloadStore::Contents> found(entries.size());
  std::atomic<std::size_t> next = 0;
  const auto read = [&] {
    for (std::size_t i = next++; i < entries.size(); i = next++)
      found[i] = store_.get(entries[i].key, executor_.bytes_of(entries[i].item));
  };
  std::vector<std::future<void>> readers(job.prefix->reads_disk ? kReaders - 1 : 0);
  for (std::future<void>& reader : readers) reader = std::async(std::launch::async | std::launch::deferred, read);
  read();
  for (std::future<void>& reader : readers) reader.get();
  std::vector<std::string_view> contents;
  for (std::size_t i = 0; i < found.size() && found[i]; ++i) contents.emplace_back(*found[i]);
  items.resize(contents.size());
  const std::scoped_lock lock(copying_);
  executor_.write_cache(std::move(items), contents);
  job.copied += contents.size();
  return contents.size() == entries.size();
}

}  // namespace outrider
