#include "models/blocks/mlp_beside_experts.h"

namespace outrider {

void MlpBesideExperts::shard() const {
  mlp.shard();
  experts.shard();
}

std::vector<Linear> MlpBesideExperts::matrices() const {
  std::vector all = experts.matrices();
  all.insert(all.end(), {mlp.mlp.up, mlp.mlp.down});
  return all;
}

void MlpBesideExperts::add_to(PassSize& size) const {
  mlp.add_to(size);
  experts.add_to(size);
}

// The two use only `projected` themselves.
void MlpBesideExperts::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  mlp.plan_buffers(plan, workspace, rows);
  experts.plan_buffers(plan, workspace, rows);
  for (Scratch* branch : {&workspace.attended, &workspace.latent})
    plan.add_activations(*branch, rows, mlp.mlp.down.outputs());
}

Rows MlpBesideExperts::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const auto branch_of = [&](const Block& block, Scratch& memory) {
    const Rows branch = memory.rows(input.count, input.width);
    block.project(context, block.forward(context, input, workspace), false, branch);
    block.output_norm.value().apply(context.rank, branch, branch, context.adapted);
    return branch;
  };
  const Rows sum = branch_of(mlp, workspace.attended);
  context.rank.run(CopyOp{branch_of(experts, workspace.latent), sum, true});
  return sum;
}

void MlpBesideExperts::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  context.rank.run(CopyOp{inner, output, accumulate});
}

}  // namespace outrider
