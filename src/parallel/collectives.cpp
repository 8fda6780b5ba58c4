#include "parallel/collectives.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "parallel/rank.h"
#include "parallel/shards.h"

namespace outrider::parallel {
namespace {

// Through the host, sending less is worth a second exchange from here on.
constexpr int kFewestRowsForBands = 16;

std::span<float> values_of(Rows rows) { return {rows.row(0), static_cast<std::size_t>(rows.count) * rows.width}; }

// The memory is used as one run, whatever its rows.
constexpr int kMemoryWidth = 1024;
int memory_rows(std::int64_t floats) { return static_cast<int>(floats / kMemoryWidth + 1); }

// Adds to a part of the first block the same part of each other, in order. The blocks are equal and follow one another,
// so as single rows they take one operation.
CopyOp sum_into(Rows part, std::span<const Rows> blocks) {
  const int count = static_cast<int>(blocks.size());
  const Rows all{part.data, count, part.count * part.width, blocks.front().count * blocks.front().width};
  return {all.slice(1, count - 1), all.slice(0, 1), true};
}

}  // namespace

Collectives::Collectives(Rank& rank, Link& host)
    : rank_(rank),
      host_(host),
      direct_(rank.device().connect(host)),
      is_staged_(!direct_ && !rank.device().memory().is_host),
      memory_(rank.device()) {}

void Collectives::plan_buffers(BufferPlan& plan, std::int64_t floats) {
  plan.add_storage(memory_, memory_rows(floats), kMemoryWidth);
}

Rows Collectives::begin(std::span<const Block> blocks) {
  std::int64_t floats = 0;
  for (const auto [count, width] : blocks) floats += std::int64_t{count} * width;
  blocks_.clear();
  float* next = memory_.rows(memory_rows(floats), kMemoryWidth).row(0);
  for (const auto [count, width] : blocks) next = blocks_.emplace_back(Rows{next, count, width, width}).row(count);
  return blocks_[host_.rank()];
}

std::span<const Rows> Collectives::gather_on_all() {
  exchange([&](int other) { return Passage{blocks_[host_.rank()], blocks_[other]}; });
  return blocks_;
}

std::span<const Rows> Collectives::gather_on_first() {
  exchange([&](int other) {
    return Passage{other == 0 ? blocks_[host_.rank()] : Rows{}, host_.rank() == 0 ? blocks_[other] : Rows{}};
  });
  return host_.rank() == 0 ? blocks_ : std::span<const Rows>();
}

Rows Collectives::sum() {
  const Rows total = blocks_.front();
  if (host_.ranks() > 2 && (direct_ || total.count >= kFewestRowsForBands)) return sum_by_bands();
  rank_.run(sum_into(total, gather_on_all()));
  return total;
}

// A reduce-scatter and an all-gather, which send as much as a ring all-reduce does: each rank sums one band, and then
// passes it round. Rows are cut into pieces, so that the bands of even a single row are equal.
Rows Collectives::sum_by_bands() {
  const int own = host_.rank();
  const int pieces = std::gcd(blocks_.front().width, host_.ranks());
  const int count = blocks_.front().count * pieces;
  const int width = blocks_.front().width / pieces;
  const auto band = [&](int block, int rank) {
    const Range range = shard_of(count, rank, host_.ranks());
    return Rows{blocks_[block].data, count, width, width}.slice(range.first, range.count);
  };
  exchange([&](int other) { return Passage{band(own, other), band(other, own)}; });
  rank_.run(sum_into(band(0, own), blocks_));
  exchange([&](int other) { return Passage{band(0, own), band(0, other)}; });
  return blocks_.front();
}

void Collectives::broadcast(Rows rows) {
  exchange([&](int other) { return Passage{host_.rank() == 0 ? rows : Rows{}, other == 0 ? rows : Rows{}}; });
}

bool Collectives::broadcast(bool flag) {
  const std::span bytes = std::as_writable_bytes(std::span(&flag, 1));
  std::vector<Link::Transfer> transfers(host_.ranks());
  if (host_.rank() == 0) std::ranges::fill(transfers, Link::Transfer{.outgoing = bytes});
  transfers.front() = {.incoming = bytes};
  host_.exchange(transfers);
  return flag;
}

template <typename Plan>
void Collectives::exchange(const Plan& passage_with) {
  std::vector<Passage> passages(host_.ranks());
  for (int other = 0; other < host_.ranks(); ++other) {
    if (other != host_.rank()) passages[other] = passage_with(other);
  }
  if (is_staged_) return exchange_through_host(passages);
  std::vector<Link::Transfer> transfers;
  transfers.reserve(passages.size());
  for (const auto& [outgoing, incoming] : passages)
    transfers.push_back({std::as_bytes(values_of(outgoing)), std::as_writable_bytes(values_of(incoming))});
  (direct_ ? *direct_ : host_).exchange(transfers);
}

void Collectives::exchange_through_host(std::span<const Passage> passages) {
  std::vector<std::vector<float>> sent;
  std::vector<std::vector<float>> received;
  std::vector<Link::Transfer> transfers(passages.size());
  const void* downloaded = nullptr;  // Mostly, all ranks get the same block.
  for (std::size_t other = 0; other < passages.size(); ++other) {
    const auto& [outgoing, incoming] = passages[other];
    if (!outgoing.is_empty()) {
      if (std::exchange(downloaded, outgoing.data) != outgoing.data) sent.push_back(rank_.device().download(outgoing));
      transfers[other].outgoing = std::as_bytes(std::span(sent.back()));
    }
    transfers[other].incoming = std::as_writable_bytes(std::span(received.emplace_back(values_of(incoming).size())));
  }
  host_.exchange(transfers);
  for (std::size_t other = 0; other < passages.size(); ++other) {
    if (!received[other].empty()) rank_.device().upload(received[other], passages[other].incoming);
  }
}

}  // namespace outrider::parallel
