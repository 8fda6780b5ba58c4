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

// With a part of every expert on each rank, the load is even whatever the routing. Whole ones make larger products.
void Experts::shard() const {
  Split whole{.kind = Split::Kind::kExpert, .bands = static_cast<int>(mlps.size())};
  for (const Mlp& mlp : mlps) {
    if (mlp.up.rank().divides_experts()) {
      mlp.up.split(whole);
      mlp.down.split(whole);
    } else {
      mlp.shard();
    }
    ++whole.band;
  }
}

std::vector<Linear> Experts::matrices() const {
  std::vector all{router.scores};
  if (router.listed) all.push_back(*router.listed);
  if (latent) all.insert(all.end(), {latent->in, latent->out});
  return all;
}

std::vector<Linear> Experts::expert_matrices() const {
  std::vector<Linear> all;
  for (const Mlp& mlp : mlps) all.insert(all.end(), {mlp.up, mlp.down});
  return all;
}

void Experts::add_to(PassSize& size) const {
  size.body.add(router.scores);
  if (latent) {
    size.body.add(latent->in);
    size.body.add(latent->out);
  }
  for (const Mlp& mlp : std::span(mlps).first(router.chosen)) size.body.add({mlp.up, mlp.down});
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
  const bool has_term =
      std::ranges::any_of(experts, [](const ExpertsOp::Expert& expert) { return expert.up != nullptr; });
  all_reduce(context.rank, output, accumulate, has_term, [&](Rows term, bool adds) {
    const std::vector<ExpertsOp::UpdatedRun> updates = expert_updates(context.adapted, mlps.front().up);
    const ExpertsOp op{.input = input,
                       .scores = scores.columns(0, router.scores.outputs()),
                       .experts = experts,
                       .chosen = router.chosen,
                       .renormalize = router.renormalize,
                       .activation = activation,
                       .accumulate = adds,
                       .output = term,
                       .gating = router.gating,
                       .updates = updates,
                       .listed = scores.columns(router.scores.outputs(), listed_width(router)),
                       .routed = context.routed.columns(0, std::min(router.chosen, context.routed.width))};
    if (mlps.front().up.weight().place() == ShardedWeight::Place::kDevice) return context.rank.run(op);
    context.rank.attempt([&] { on_host_.run(context.rank, op, context.real_rows()); });
  });
}

}  // namespace outrider
