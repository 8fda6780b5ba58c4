#include "device/cuda/product_probe.h"

#include "device/cuda/kernels/probes.h"
#include "device/cuda/kernels/rows.h"

namespace outrider::cuda {
namespace {

// FP8 has no portable kernel. There the plans must agree with one that splits no sum, and the conformance suite has
// compared that kernel with the reference.
MatmulPlan reference_plan(const ProductKernels& kernels, const WeightLayout& layout, int rows, const GpuTraits& gpu) {
  return kernels.uses_float8(layout) ? kernels.plan(layout, kTile, kManyMatrices) : plan_matmul(layout, rows, gpu);
}

}  // namespace

ProductProbe::ProductProbe(Queue& queue, ProductKernels& kernels, WeightLayout layout, int rows)
    : queue_(queue), kernels_(kernels) {
  const bool is_float8 = kernels.uses_float8(layout);
  const int depth = layout.depth();
  const std::size_t row_bytes = static_cast<std::size_t>(rows) * layout.row_bytes();
  weights_ = noise(layout.panel_bytes() * layout.panels, is_float8 ? Element::kFloat8E4M3 : layout.operand, 1);
  values_ = noise(row_bytes, Element::kBFloat16, 2);
  rows_ = {values_.get(), rows, depth, depth, DType::kBFloat16};
  operands_ = queue.allocate(row_bytes + (is_float8 ? row_bytes / 2 : 0));
  finishes_ = queue.allocate(sizeof(RowFinish) * rows);
  expected_ = queue.allocate(sizeof(float) * rows * layout.lanes());
  sums_ = queue.allocate(sizeof(float) * rows * layout.lanes());

  const PrepareArgs prepared{.input = rows_,
                             .operands = operands_.get(),
                             .float8_operands = is_float8 ? operands_.get() + row_bytes : nullptr,
                             .finishes = pointer_to<RowFinish>(finishes_),
                             .operand = layout.operand,
                             .depth = depth};
  queue.push(prepare_inputs(prepared));
  layout.gated = 0;
  layout.outputs = layout.lanes();
  args_ = {.weights = weights_.get(),
           .layout = layout,
           .plan = reference_plan(kernels, layout, rows, queue.traits()),
           .inputs = is_float8 ? prepared.float8_operands : prepared.operands,
           .input_stride = is_float8 ? depth : layout.row_bytes(),
           .finishes = prepared.finishes,
           .output = {expected_.get(), rows, layout.lanes(), layout.lanes()}};
  kernels.multiply(queue, args_);
  args_.output.data = sums_.get();
}

Memory ProductProbe::noise(std::size_t bytes, Element type, int seed) {
  Memory memory = queue_.allocate(bytes);
  queue_.push(fill_with_noise({memory.get(), static_cast<std::int64_t>(bytes / 4), type, seed}));
  return memory;
}

MatmulArgs ProductProbe::with(const MatmulPlan& plan, int rows) const {
  MatmulArgs args = args_;
  args.plan = plan;
  args.output.count = rows;
  return args;
}

template <typename... Library>
bool ProductProbe::gives_expected(const MatmulArgs& args, const Library&... library) {
  const std::int64_t words = std::int64_t{args.output.count} * args.output.width;
  const Memory flag = queue_.allocate_zeros(sizeof(int));
  queue_.push(fill_with_noise({sums_.get(), words, Element::kFloat16, 3}));
  kernels_.multiply(queue_, args, library...);
  queue_.push(compare_words({expected_.get(), sums_.get(), words, pointer_to<int>(flag)}));
  int differs = 0;
  queue_.read({flag.get(), sizeof differs}, &differs);
  return differs == 0;
}

bool ProductProbe::agrees(const MatmulPlan& plan, int rows) { return gives_expected(with(plan, rows)); }

// A block that does not wait for its operands finds zeros.
bool ProductProbe::agrees_for_raw_inputs(const MatmulPlan& plan, int rows) {
  const Memory operands = queue_.allocate_zeros(rows * args_.input_stride);
  const Memory finishes = queue_.allocate_zeros(sizeof(RowFinish) * rows);
  const RawInputs raw{rows_.slice(0, rows), operands.get(), pointer_to<RowFinish>(finishes)};
  MatmulArgs args = with(plan, rows);
  args.inputs = raw.operands;
  args.finishes = raw.finishes;
  args.raw_inputs = const_cast<RawInputs*>(queue_.stage(std::array{raw}));
  return gives_expected(args);
}

// The tiles are as routing leaves them: not full, not aligned, and some unused. Expert 0 has no rows.
bool ProductProbe::agrees_for_experts(const MatmulPlan& plan, int rows) {
  const ExpertView own{weights_.get()};
  const std::array<RowTile, 3> tiles{{{0, 1, 1}, {1, rows - 1, 2}, {}}};
  MatmulArgs args = with(plan, rows);
  args.weights = nullptr;
  args.experts = queue_.stage(std::array{ExpertView{}, own, own});
  args.tiles = queue_.stage(tiles);
  args.tile_count = tiles.size();
  return gives_expected(args);
}

bool ProductProbe::agrees_by_library(const LibraryPlan& plan) { return gives_expected(with({}, plan.rows), plan); }

}  // namespace outrider::cuda
