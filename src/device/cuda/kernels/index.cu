#include "device/cuda/kernels/pieces.h"

// Scores are never stored: a block keeps the best entries so far in shared memory, so the work needs no memory that
// grows with the context. The choice is exact, and so cannot show how blocks have shared it.
namespace outrider::cuda {
namespace {

constexpr int kMostIndexThreads = 8 * kWarp;
constexpr int kIndexHeadsAtOnce = 16;

constexpr int index_threads(int most) { return most < kMostIndexThreads ? round_up(most, kWarp) : kMostIndexThreads; }
// Beyond the best, room for several offers, so that it is seldom cut down.
constexpr int shortlist_room(int most) { return most + 4 * index_threads(most); }

__device__ __forceinline__ unsigned rank_of(float score) {
  const unsigned bits = __float_as_uint(fmaxf(score, -kInfinity) + 0.0F);  // Neither NaN nor a negative zero.
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

// The best of the candidates that a block offers, in their order. All threads make all calls.
class Shortlist {
 public:
  __device__ __forceinline__ explicit Shortlist(int most) : list_(shared_at<Candidate>(kReductionBytes)), most_(most) {}

  __device__ __forceinline__ void offer(Candidate candidate) {
    if (count_ + block_threads() > shortlist_room(most_)) cut_down();
    count_ = append(candidate, candidate.rank > lowest_, count_);
  }

  // Calls visit(place, candidate) for this thread's share of the best.
  template <typename Visit>
  __device__ __forceinline__ void finish(const Visit& visit) {
    if (count_ > most_) cut_down();
    for (int i = thread_index(); i < most_; i += block_threads()) visit(i, i < count_ ? list_[i] : Candidate{});
  }

 private:
  struct Tally {
    int before = 0;  // Among the threads before this one.
    int all = 0;
  };

  __device__ __forceinline__ static Tally tally(bool holds) {
    const unsigned lanes = __ballot_sync(kAllLanes, holds ? 1 : 0);
    int* counts = shared_at<int>(0);
    if (lane_index() == 0) counts[warp_index()] = __popc(lanes);
    __syncthreads();
    Tally result{__popc(lanes & ((1U << lane_index()) - 1))};
    for (int warp = 0; warp < block_threads() / kWarp; ++warp) {
      result.before += warp < warp_index() ? counts[warp] : 0;
      result.all += counts[warp];
    }
    __syncthreads();
    return result;
  }

  // Returns the new end.
  __device__ __forceinline__ int append(Candidate candidate, bool is_kept, int end) {
    const Tally kept = tally(is_kept);
    if (is_kept) list_[end + kept.before] = candidate;
    __syncthreads();
    return end + kept.all;
  }

  __device__ __forceinline__ int count_from(unsigned rank) const {
    int count = 0;
    for (int i = thread_index(); i < count_; i += block_threads()) count += list_[i].rank >= rank ? 1 : 0;
    return reduce_block(count, Add{});
  }

  __device__ __forceinline__ void cut_down() {
    lowest_ = 0;
    for (unsigned bit = 0x80000000; bit != 0; bit >>= 1) lowest_ |= count_from(lowest_ | bit) >= most_ ? bit : 0;
    int ties = most_ - count_from(lowest_ + 1);
    int end = 0;
    for (int first = 0; first < count_; first += block_threads()) {
      const Candidate candidate = first + thread_index() < count_ ? list_[first + thread_index()] : Candidate{};
      const Tally tied = tally(candidate.rank == lowest_);
      end = append(candidate, candidate.rank > lowest_ || (candidate.rank == lowest_ && tied.before < ties), end);
      ties -= tied.all;
    }
    count_ = end;
  }

  Candidate* list_;
  int most_;
  int count_ = 0;
  unsigned lowest_ = 0;  // A later candidate must beat it.
};

__device__ __forceinline__ float score_of(const IndexArgs& args, const History& history, int entry) {
  const int dim = args.keys.tensor.dim;
  const int heads = args.queries.width / dim;
  float score = 0;
  for (int first = 0; first < heads; first += kIndexHeadsAtOnce) {
    const float* queries = args.queries.row(block_index()) + first * dim;
    float products[kIndexHeadsAtOnce] = {};
    for_each_feature(history, args.keys, entry, 0, 0, 1, [&](int feature, float key) {
#pragma unroll
      for (int head = 0; head < kIndexHeadsAtOnce; ++head) {
        if (first + head < heads) products[head] = fmaf(queries[head * dim + feature], key, products[head]);
      }
    });
#pragma unroll
    for (int head = 0; head < kIndexHeadsAtOnce; ++head) {
      if (first + head >= heads) continue;
      const float weight = args.weights.width > 0 ? args.weights.row(block_index())[first + head] : 1;
      score = fmaf(activated(products[head], Activation::kRelu), weight, score);
    }
  }
  return score;
}

__device__ __forceinline__ void write_choice(const IndexArgs& args, int place, Candidate candidate) {
  args.chosen.row<int>(block_index())[1 + place] = candidate.entry;
}

// The grid is [row][share], and a thread scores an entry.
__global__ void __launch_bounds__(kMostIndexThreads, 2) score_entries_kernel(const IndexArgs args) {
  if (is_padding(args.batch)) return;
  const History history = own_history(args.batch);
  const int most = args.chosen.width - 1;
  const int first = history.first_run(args.keys.tensor.ratio);
  const int count = history.runs(args.keys.tensor.ratio);
  const auto shares = static_cast<int>(args.shares);
  const auto share = static_cast<int>(blockIdx.y);
  if (share == 0 && thread_index() == 0) *args.chosen.row<int>(block_index()) = min(count, most);
  if (count <= most) {
    for (int i = thread_index(); share == 0 && i < count; i += block_threads()) write_choice(args, i, {0, first + i});
    return;
  }
  const int length = round_up(divide_up(count, shares), block_threads());
  const int end = min((share + 1) * length, count);
  Shortlist best(most);
  for (int done = share * length; done < end; done += block_threads()) {
    const int entry = first + done + thread_index();
    best.offer({entry < first + end ? rank_of(score_of(args, history, entry)) : 0, entry});
  }
  best.finish([&](int place, Candidate candidate) {
    if (shares == 1) return write_choice(args, place, candidate);
    args.candidates[(block_index() * shares + share) * most + place] = candidate;
  });
}

__global__ void __launch_bounds__(kMostIndexThreads, 2) choose_candidates_kernel(const IndexArgs args) {
  const int most = args.chosen.width - 1;
  if (is_padding(args.batch) || own_history(args.batch).runs(args.keys.tensor.ratio) <= most) return;
  const int count = static_cast<int>(args.shares) * most;
  const Candidate* candidates = args.candidates + block_index() * count;
  Shortlist best(most);
  for (int done = 0; done < count; done += block_threads())
    best.offer(done + thread_index() < count ? candidates[done + thread_index()] : Candidate{});
  best.finish([&](int place, Candidate candidate) { write_choice(args, place, candidate); });
}

Launch launch_shortlists(void (*kernel)(IndexArgs), const IndexArgs& args, int shares) {
  const int most = args.chosen.width - 1;
  return {kernel, dim3(args.chosen.count, shares), index_threads(most),
          kReductionBytes + shortlist_room(most) * static_cast<int>(sizeof(Candidate)), args};
}

}  // namespace

Launch score_entries(const IndexArgs& args) {
  return launch_shortlists(&score_entries_kernel, args, static_cast<int>(args.shares));
}

Launch choose_among_candidates(const IndexArgs& args) { return launch_shortlists(&choose_candidates_kernel, args, 1); }

}  // namespace outrider::cuda
