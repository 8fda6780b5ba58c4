#include "device/per_head.h"

#include <algorithm>
#include <vector>

#include "device/cpu/operations.h"

namespace outrider::cpu {

void multiply_heads(Context& context, const LinearOp& op) {
  const auto& weight = static_cast<const PerHeadWeight&>(*op.weight);
  const HeadBlock& block = weight.block;
  std::vector<LinearOp> products;
  products.reserve(weight.heads.size());
  for (int head = 0; head < std::ssize(weight.heads); ++head) {
    products.push_back({.input = op.input.columns(head * block.input_stride(), block.inputs),
                        .weight = weight.heads[head].get(),
                        .output = op.output.columns(head * block.output_stride(), block.outputs)});
  }
  linear_group(context, products);
  if (block.carried == 0) return;
  context.for_each_row(op.input.count, op.input.width, [&](int row, int /*thread*/) {
    for (const LinearOp& product : products)
      std::copy_n(product.input.row(row) + block.inputs, block.carried, product.output.row(row) + block.outputs);
  });
}

}  // namespace outrider::cpu
