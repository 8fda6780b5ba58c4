#pragma once

#include "device/cuda/kernels/launch.h"
#include "device/recurrence.h"

namespace outrider::cuda {

// A RecurrentBatch, staged.
struct RecurrentView {
  const RecurrentBatch::Run* runs;
  const RecurrentBatch::Row* rows;
  const RecurrentBatch::Visit* visits;
  const StateSave* saves;
  const int* futures;
  int run_count;
};

struct ConvolutionArgs {
  const RecurrentView* batch;
  RecurrentLayer layer;
  Rows input;
  Rows output;
  const float* weights;
  const float* bias;
  std::int64_t activation;
};

struct ScanArgs {
  const RecurrentView* batch;
  RecurrentLayer layer;
  Rows input;
  Rows steps;
  Rows strengths;
  Rows output;
  const float* parameters;
  float least_step;
  float most_step;
};

struct KeepDraftsArgs {
  const RecurrentLayer* layers;
  const DeviceSpan<KeepDraftsOp::Path>* paths;
  const DeviceSpan<StateSave>* saves;
  const int* futures;
};

struct GatedNormArgs {
  Rows input;
  Rows gates;
  Rows output;
  const float* weight;
  int group;
  int weight_stride;  // From one group to the next.
  float epsilon;
  std::int16_t activation;
  std::int16_t gates_first;
};

Launch convolve_rows(const ConvolutionArgs& args);
// For up to so many sequences.
Launch scan_runs(const ScanArgs& args, int runs);
Launch keep_drafts(const KeepDraftsArgs& args, std::span<const RecurrentLayer> layers);
Launch normalize_gated(const GatedNormArgs& args);

}  // namespace outrider::cuda
