#include "device/cuda/product.h"

namespace outrider::cuda {

PrepareArgs place_operands(Context& context, MatmulArgs& product, PrepareArgs args, int padded_rows) {
  const WeightLayout& layout = product.layout;
  const bool is_float8 = product.plan.is_float8 != 0;
  const std::size_t rows = std::max(args.input.count + kTile, padded_rows);
  args.operands =
      context.operands.reserve(context.queue, rows * (layout.row_bytes() + (is_float8 ? layout.depth() : 0)));
  args.float8_operands = is_float8 ? args.operands + rows * layout.row_bytes() : nullptr;
  args.finishes = context.finishes.reserve<RowFinish>(context.queue, args.input.count);
  args.operand = layout.operand;
  args.depth = layout.depth();
  product.inputs = is_float8 ? args.float8_operands : args.operands;
  product.input_stride = is_float8 ? layout.depth() : layout.row_bytes();
  product.finishes = args.finishes;
  return args;
}

void add_low_rank_terms(Context& context, const LowRankTasks& tasks, const PrepareArgs& prepared,
                        const WeightLayout& layout) {
  if (tasks.count == 0) return;
  Queue& queue = context.queue;
  const std::size_t rows = prepared.input.count;
  const int ranks = tasks.most_ranks;
  const LowRankArgs args{.tasks = tasks.tasks,
                         .inputs = prepared.operands,
                         .shrunk = context.shrunk.reserve(queue, (rows + kTile) * ranks * size_of(layout.operand)),
                         .expanded = context.floats.reserve<float>(queue, rows * layout.lanes()),
                         .finishes = prepared.finishes,
                         .layout = layout,
                         .task_count = tasks.count,
                         .most_ranks = ranks};
  if (ranks > 0) queue.push(shrink(args));
  queue.push(expand(args));
}

void multiply_grouped(Context& context, const GroupedProduct& product, Rows input, Activation activation, Rows output) {
  MatmulArgs args{.layout = product.layout,
                  .plan = product.plan,
                  .output = output,
                  .activation = static_cast<int>(activation),
                  .experts = product.matrices,
                  .tiles = product.tiles,
                  .tile_count = product.tile_count};
  const PrepareArgs prepared =
      place_operands(context, args, {.input = input, .experts = product.matrices, .row_experts = product.row_matrices});
  context.queue.push(prepare_inputs(prepared));
  add_low_rank_terms(context, product.terms, prepared, product.layout);
  context.products.multiply(context.queue, args);
}

}  // namespace outrider::cuda
