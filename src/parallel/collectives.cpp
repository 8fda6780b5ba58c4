#include "parallel/collectives.h"

#include <algorithm>
#include <utility>

#include "parallel/shards.h"

namespace outrider::parallel {
namespace {

// From here on, sending less is worth a second exchange.
constexpr int kFewestRowsForBands = 16;

std::span<float> values_of(Rows rows) { return {rows.data, static_cast<std::size_t>(rows.count) * rows.width}; }

bool is_empty(Rows rows) { return rows.count == 0 || rows.width == 0; }

}  // namespace

Collectives::Collectives(Device& device, Link& host, std::unique_ptr<Link> direct)
    : device_(device), host_(host), direct_(std::move(direct)), is_staged_(!direct_ && !device.memory().is_host) {}

Rows Collectives::begin(std::span<const Block> blocks) {
  std::size_t floats = 0;
  for (const auto [count, width] : blocks) floats += static_cast<std::size_t>(count) * width;
  if (floats > capacity_) {
    capacity_ = 0;
    memory_.reset();
    memory_ = device_.allocate(floats);
    capacity_ = floats;
  }
  blocks_.clear();
  float* next = memory_.get();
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
  if (host_.ranks() > 2 && total.count >= kFewestRowsForBands) return sum_by_bands();
  for (const Rows term : gather_on_all().subspan(1)) {
    if (!is_empty(term)) device_.add_rows(term, total);
  }
  return total;
}

// Each rank sums one band of the rows, and then passes it round.
Rows Collectives::sum_by_bands() {
  const int own = host_.rank();
  const auto band = [&](int block, int rank) {
    const Range rows = shard_of(blocks_.front().count, rank, host_.ranks());
    return blocks_[block].slice(rows.first, rows.count);
  };
  exchange([&](int other) { return Passage{band(own, other), band(other, own)}; });
  for (int block = 1; block < host_.ranks(); ++block) {
    if (!is_empty(band(block, own))) device_.add_rows(band(block, own), band(0, own));
  }
  exchange([&](int other) { return Passage{band(0, own), band(0, other)}; });
  return blocks_.front();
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
  const float* downloaded = nullptr;  // Mostly, all ranks get the same block.
  for (std::size_t other = 0; other < passages.size(); ++other) {
    const auto& [outgoing, incoming] = passages[other];
    if (!is_empty(outgoing)) {
      if (std::exchange(downloaded, outgoing.data) != outgoing.data) sent.push_back(device_.download(outgoing));
      transfers[other].outgoing = std::as_bytes(std::span(sent.back()));
    }
    transfers[other].incoming = std::as_writable_bytes(std::span(received.emplace_back(values_of(incoming).size())));
  }
  host_.exchange(transfers);
  for (std::size_t other = 0; other < passages.size(); ++other) {
    if (!received[other].empty()) device_.upload(received[other], passages[other].incoming);
  }
}

}  // namespace outrider::parallel
