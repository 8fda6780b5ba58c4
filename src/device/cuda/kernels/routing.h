#pragma once

#include "device/buffer.h"
#include "device/cuda/kernels/low_rank.h"

// The routing of a mixture of experts. It stays on the GPU, so the launches do not depend on it, and can be replayed.
namespace outrider::cuda {

// One of a row's experts. A row's choices are in order of id.
struct Choice {
  int expert;
  float share;
  int place;  // Among all rows' choices, sorted by expert.
};

// As ExpertsOp and its Gating say.
struct ChoosingArgs {
  Rows scores;
  Rows listed;
  Rows routed;
  const float* bias;           // Or null.
  const float* expert_scales;  // Or null.
  Choice* choices;
  int chosen;
  int renormalize;
  int function;
  int groups;
  int chosen_groups;
  int groups_by_best_two;
  float scale;
  int unused;
};

struct RoutingArgs {
  Rows results;  // By place.
  Rows output;
  Choice* choices;
  int* place_rows;
  int* place_experts;
  int* first_places;  // Of each expert.
  RowTile* tiles;     // Those that are not needed get no rows.
  int tile_count;
  int tile_rows;
  int chosen;
  int experts;
  int accumulate;
  std::int16_t first_held;  // The other experts add nothing.
  std::int16_t end_held;
};

// An adapter's changes to one expert. Either may be null.
struct ExpertUpdate {
  const UpdateView* up;
  const UpdateView* down;
};

struct ExpertRun {
  const ExpertUpdate* updates;  // For each expert, or null for the model's own rows.
  int first_row;
  int rows;
};

struct GroupingArgs {
  RoutingArgs routing;
  const ExpertRun* runs;  // They cover all rows.
  LowRankTask* up_tasks;  // Those that are not needed get no rows.
  LowRankTask* down_tasks;
  int run_count;
  int task_count;
};

struct FilterArgs {
  const ExpertView* experts;  // Those without weights are left out.
  const int* place_experts;
  const RowTile* tiles;
  const LowRankTask* tasks;
  RowTile* kept_tiles;
  LowRankTask* kept_tasks;
  int tile_count;
  int task_count;
};

Launch choose_experts(const ChoosingArgs& args);
Launch sort_by_expert(const RoutingArgs& args);
// Sorts each expert's rows by run, and makes the tasks of their low-rank terms.
Launch group_by_run(const GroupingArgs& args);
// Copies tiles and tasks, and gives those of some experts no rows.
Launch filter_experts(const FilterArgs& args);
Launch combine_experts(const RoutingArgs& args);

}  // namespace outrider::cuda
