#include "models/blocks/experts.h"

#include "models/layers/adaptation.h"

namespace outrider {
namespace {

int listed_width(const Router& router) { return router.listed ? router.chosen : 0; }

// Tokens are known for all of a batch's rows, even after the pass has been narrowed.
void list_experts(const ForwardContext& context, const Linear& table, Rows listed, Scratch& scratch) {
  const Rows all = context.is_narrowed ? scratch.rows(context.batch.size(), listed.width) : listed;
  table.look_up({.tokens = context.batch.tokens(), .output = all});
  if (context.is_narrowed) context.rank.run(GatherOp{all, context.batch.output_rows(), listed});
}

}  // namespace

// Each rank has a part of every expert, so the load is even whatever the routing.
void Experts::shard() const {
  for (const Mlp& mlp : mlps) mlp.shard();
}

void Experts::add_to(PassSize& size) const {
  size.body.add(router.scores);
  if (latent) {
    size.body.add(latent->in);
    size.body.add(latent->out);
  }
  for (const Mlp& mlp : std::span(mlps).first(router.chosen)) mlp.add_to(size.body);
  const auto experts = static_cast<double>(mlps.size());
  const Mlp& any = mlps.front();
  size.other_expert_bytes += (experts - router.chosen) * static_cast<double>(any.up.bytes() + any.down.bytes());
  size.chosen_share = router.chosen / experts;
}

void Experts::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  plan.add_activations(workspace.projected, rows,
                       router.scores.inputs() + router.scores.outputs() + listed_width(router) + 2 * latent_width());
  if (router.listed) plan.add_storage(workspace.latent, rows, router.chosen);
  plan.add_experts(rows * router.chosen, router.scores.inputs() + mlps.front().up.local_outputs());
}

// The normalized input, and beside it the router's scores, any list, and room for any latent input and output.
Rows Experts::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const Rows both = workspace.projected.rows(
      input.count, input.width + router.scores.outputs() + listed_width(router) + 2 * latent_width());
  const Rows normalized = both.columns(0, input.width);
  if (input_norm) {
    input_norm->apply(context.rank, input, normalized, context.adapted);
  } else {
    context.rank.run(CopyOp{input, normalized});
  }
  router.scores.apply({.input = router.norm ? input : normalized,
                       .norm = address_of(router.norm),
                       .output = both.columns(input.width, router.scores.outputs()),
                       .adapted = context.adapted});
  const Rows listed = both.columns(input.width + router.scores.outputs(), listed_width(router));
  if (router.listed) list_experts(context, *router.listed, listed, workspace.latent);
  return both;
}

void Experts::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  const Rows input = inner.columns(0, output.width);
  const Rows scores = inner.columns(output.width, router.scores.outputs() + listed_width(router));
  if (!latent) return mix(context, input, scores, accumulate, output);
  const Rows narrowed = inner.columns(input.width + scores.width, latent_width());
  const Rows mixed = inner.columns(inner.width - latent_width(), latent_width());
  latent->in.apply({.input = input, .output = narrowed, .adapted = context.adapted});
  mix(context, narrowed, scores, false, mixed);
  latent->out.apply({.input = mixed, .accumulate = accumulate, .output = output, .adapted = context.adapted});
}

void Experts::mix(const ForwardContext& context, Rows input, Rows scores, bool accumulate, Rows output) const {
  mlps.front().up.report(input, nullptr);
  std::vector<ExpertsOp::Expert> experts;
  experts.reserve(mlps.size());
  for (const Mlp& mlp : mlps) experts.push_back({mlp.up.weight().local(), mlp.down.weight().local()});
  all_reduce(context.rank, output, accumulate, experts.front().up != nullptr, [&](Rows term, bool adds) {
    context.rank.run(ExpertsOp{.input = input,
                               .scores = scores.columns(0, router.scores.outputs()),
                               .experts = experts,
                               .chosen = router.chosen,
                               .renormalize = router.renormalize,
                               .activation = activation,
                               .accumulate = adds,
                               .output = term,
                               .gating = router.gating,
                               .updates = expert_updates(context.adapted, mlps.front().up),
                               .listed = scores.columns(router.scores.outputs(), listed_width(router))});
  });
}

}  // namespace outrider
