#include "device/cuda/product_kernels.h"

#include "base/error.h"
#include "base/host.h"
#include "device/cuda/kernels/library_steps.h"

namespace outrider::cuda {
namespace {

// The library's kernels for narrow matrices sum in other orders, and could not fill a GPU anyway.
constexpr int kFewestLibraryPanels = 16;
// Each is a call that reads and writes all the sums.
constexpr int kMostLibrarySegments = 4;
constexpr int kFewestLibraryRows = 33;
// Writing and reading a weight in float16 takes as long as multiplying it by about so many rows.
constexpr int kFewestExpandedRows = 385;

// They include the runner's buckets, so a decoding step is padded no further.
int padded_rows(int rows) { return round_up(rows, rows <= 64 ? 16 : rows <= 128 ? 32 : rows <= 256 ? 64 : 128); }

int read_tile_choice() {
  const std::string given = environment("OUTRIDER_CUDA_TILES").value_or("0");
  for (int choice = 0; choice < kTileChoices; ++choice) {
    if (given == std::to_string(choice)) return choice;
  }
  fail("OUTRIDER_CUDA_TILES is '{}'; set it to a number from 0 to {}, or unset it", given, kTileChoices - 1);
}

}  // namespace

ProductKernels::ProductKernels(const GpuTraits& gpu, Workspace& partials)
    : gpu_(gpu), uses_mma_(gpu.uses_mma), tile_choice_(read_tile_choice()), partials_(partials) {}

MatmulPlan ProductKernels::plan(const WeightLayout& layout, int rows, int matrices) const {
  MatmulPlan portable = plan_matmul(layout, rows, gpu_);
  const bool are_few = portable.blocking != Blocking::kManyRows && rows <= 4 * kMostMmaRows;
  if (uses_mma(layout) && (are_few || matrices > 0 || uses_float8(layout)))
    return plan_mma_matmul(layout, rows, matrices, gpu_, tile_choice_);
  if (matrices > 0) portable.splits = 1;
  return portable;
}

std::optional<LibraryPlan> ProductKernels::outline(const WeightLayout& layout, int rows, const Room& room) const {
  if (!gpu_.uses_mma || layout.operand == Element::kFloat32 || uses_float8(layout) ||
      layout.segments() > kMostLibrarySegments ||
      rows < (layout.is_quantized() ? kFewestExpandedRows : kFewestLibraryRows)) {
    return {};
  }
  rows = padded_rows(rows);
  if (std::int64_t{rows} * layout.lanes() > room.sums) return {};
  for (int bands = 1; layout.panels / bands >= kFewestLibraryPanels; ++bands) {
    const bool fits = !layout.is_quantized() || std::int64_t{layout.lanes() / bands} * layout.depth() <= room.expanded;
    if (fits && layout.panels % bands == 0) return LibraryPlan{rows, layout.panels / bands};
  }
  return {};
}

const CublasLt& ProductKernels::library() {
  if (!library_) library_ = std::make_unique<CublasLt>();
  return *library_;
}

CublasLt::Shape ProductKernels::shape_of(const WeightLayout& layout, const LibraryPlan& plan) {
  return {layout.operand, plan.rows, plan.panels * kPanelLanes,
          std::min(layout.segment_units, layout.units) * kUnitDepth, layout.depth()};
}

const LibraryPlan* ProductKernels::library_plan(const WeightLayout& layout, int rows) const {
  const auto found = pinned_.find({layout, padded_rows(rows)});
  return found != pinned_.end() ? &found->second : nullptr;
}

void ProductKernels::multiply(Queue& queue, MatmulArgs args) {
  if (args.plan.splits > 1) {
    if (!arrivals_) arrivals_ = queue.allocate_zeros(kMostSplitTiles * sizeof(unsigned));
    args.partials = partials_.reserve<float>(queue, args.plan.partial_floats);
    args.arrivals = pointer_to<unsigned>(arrivals_);
  }
  queue.push(args.plan.blocking == Blocking::kMma ? mma_matmul(args) : matmul(args));
}

void ProductKernels::reserve(Queue& queue, const WeightLayout& layout, const LibraryPlan& plan) {
  const std::size_t lanes = std::size_t{kPanelLanes} * plan.panels;
  sums_.reserve<float>(queue, lanes * plan.rows);
  if (layout.is_quantized()) expanded_.reserve<std::uint16_t>(queue, lanes * layout.depth());
}

// A call for each segment adds its sums to those before, as our kernels do.
void ProductKernels::multiply(Queue& queue, const MatmulArgs& args, const LibraryPlan& plan) {
  const WeightLayout& layout = args.layout;
  reserve(queue, layout, plan);
  auto* sums = sums_.reserve<float>(queue, 0);
  for (int panel = 0; panel < layout.panels; panel += plan.panels) {
    const std::byte* weights = args.weights + panel * layout.panel_bytes();
    if (layout.is_quantized()) {
      std::byte* expanded = expanded_.reserve(queue, 0);
      queue.push(expand_codes({std::exchange(weights, expanded), expanded, layout, plan.panels}));
    }
    CublasLt::Shape shape = shape_of(layout, plan);
    for (int first = 0; first < layout.depth(); first += shape.depth) {
      shape.depth = std::min(shape.depth, layout.depth() - first);
      const int offset = first * size_of(layout.operand);
      queue.push(library_->multiply({plan.algorithm, shape, weights + offset, args.inputs + offset, sums, first}));
    }
    queue.push(finish_sums({args, sums, panel, plan.panels}));
  }
}

}  // namespace outrider::cuda
