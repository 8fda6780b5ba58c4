#include "device/conformance/paged_layer.h"

#include <algorithm>

namespace outrider::conformance {
namespace {

// A case's tensors, in the second group of a cache with room for two sequences.
class PagedLayer {
 public:
  PagedLayer(Trial& trial, Device& device, const PagedCase& paged, int block_size)
      : trial_(trial),
        device_(device),
        case_(paged),
        tensors_(paged.tensors),
        block_size_(block_size),
        blocks_each_(paged.inputs.count / block_size + 1) {
    int slot_bytes = 0;
    for (PagedTensor& tensor : tensors_)
      tensor.offset = std::exchange(slot_bytes, slot_bytes + tensor.bytes_per_slot());
    memory_ = device.allocate(std::size_t{2} * blocks_each_ * block_size * slot_bytes / sizeof(float));
    for (PagedTensor& tensor : tensors_) {
      tensor.memory = reinterpret_cast<std::byte*>(memory_.get());
      tensor.slot_bytes = slot_bytes;
      tensor.group = 1;
    }
    // The sequences' blocks alternate, and descend.
    std::vector<int> tables;
    for (int sequence = 0; sequence < 2; ++sequence) {
      for (int block = blocks_each_ - 1; block >= 0; --block) tables.insert(tables.end(), {0, 2 * block + sequence});
    }
    tables_ = upload_ints(device, tables);
  }

  void set_futures(std::span<const int> values) { futures_ = upload_ints(device_, values); }

  Matrix run(const ForwardBatch& batch) {
    std::vector<int> tokens;
    for (const ForwardBatch::Row& row : batch.rows) tokens.push_back(std::max(row.token, 0));
    std::vector<BlockTableView> tables;
    for (const ForwardBatch::Sequence& sequence : batch.sequences) tables.push_back(table(sequence.slot));
    const Placed inputs = trial_.place(case_.inputs.gathered(tokens), Layout::kSkewed);
    return case_.run({device_, PagedBatch(batch, tables, futures_.get()), tensors_, inputs.rows});
  }

  Matrix run_chain(int first, int count) {
    ForwardBatch batch;
    batch.add_sequence({});
    batch.add_chain(counting(first, count), first);
    return run(batch);
  }

  void keep(const DraftTree& tree, int position) {
    const KeepPathsOp::Path paths[] = {{}, {tree, table(0), position}};
    device_.run(KeepPathsOp{nullptr, paths, futures_.get(), 2, tensors_});
  }

 private:
  BlockTableView table(int sequence) const {
    return {tables_.get() + std::ptrdiff_t{2} * sequence * blocks_each_, block_size_, 2};
  }

  Trial& trial_;
  Device& device_;
  const PagedCase& case_;
  std::vector<PagedTensor> tensors_;
  int block_size_;
  int blocks_each_;
  Buffer memory_;
  IntBuffer tables_;
  IntBuffer futures_;
};

void expect_reference(Trial& trial, const PagedCase& paged, int first_position, const Matrix& actual) {
  Matrix expected(0, actual.width);
  for (int row = 1; row <= actual.count; ++row) expected.append(paged.reference(first_position, first_position + row));
  trial.expect_close(fmt::format("the result from position {}", first_position), actual, expected, paged.tolerance);
}

// The sequence's true tokens from `fork` on are a branch, beside a chain of others.
void check_branch(Trial& trial, const PagedCase& paged, PagedLayer& layer, const Matrix& expected, int fork) {
  constexpr int kShift = 2;
  constexpr int kDepth = 5;
  ForwardBatch batch;
  batch.add_sequence({.shift = 0, .most_shift = kShift});
  batch.add_chain(std::vector{fork - 1, 0, 1}, fork - 1 - kShift);
  std::vector<int> path{batch.add_branch(fork, 0)};
  batch.add_branch(2, path.back());
  for (int step = 1; step < kDepth; ++step) path.push_back(batch.add_branch(fork + step, path.back()));
  const DraftTree tree{.nodes = batch.size(), .depth = kDepth, .results = 1};
  std::vector<int> futures(1 + DraftTree::futures_for(kDepth), kShift);
  futures[tree.accepted()] = kDepth;
  for (int step = 1; step <= kDepth; ++step) futures[tree.node(step)] = path[step - 1];
  layer.set_futures(futures);
  batch.pad(batch.size() + 2, 0);
  trial.expect_same("a branch", layer.run(batch).gathered(path), expected.slice(fork, kDepth));
  layer.keep(tree, fork - 1);
  const int rest = paged.inputs.count - fork - kDepth;
  trial.expect_same("the rows after a kept branch", layer.run_chain(fork + kDepth, rest),
                    expected.slice(fork + kDepth, rest));
}

}  // namespace

void check_paged_case(Trial& trial, const PagedCase& paged) {
  constexpr int kLateStart = 3;
  const int length = paged.inputs.count;
  ForwardBatch both;
  both.add_sequence({.slot = 1, .first_position = kLateStart});
  const int late_rows = both.add_chain(counting(kLateStart, std::min(length - kLateStart, 20)), kLateStart) + 1;
  both.add_sequence({});
  both.add_chain(counting(0, length), 0);
  const Matrix results = PagedLayer(trial, trial.device(), paged, 16).run(both);
  const Matrix together = results.slice(late_rows, length);
  expect_reference(trial, paged, 0, together);
  expect_reference(trial, paged, kLateStart, results.slice(0, late_rows));

  PagedLayer in_parts(trial, trial.peer(), paged, 5);
  const int fork = length - 11;
  Matrix joined(0, together.width);
  for (const int count : {1, 2, fork - 5, 1, 1}) joined.append(in_parts.run_chain(joined.count, count));
  trial.expect_same("the chain in parts, in blocks of 5", joined, together.slice(0, fork));
  check_branch(trial, paged, in_parts, together, fork);
}

}  // namespace outrider::conformance
