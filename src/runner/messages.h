#pragma once

#include <string>
#include <variant>
#include <vector>

#include "runner/shared_files.h"
#include "runner/worker.h"

// What the first rank asks of the others, and what they answer. All run one build, so these have no version.
namespace outrider::message {

struct LoadModel {
  std::vector<SharedCheckpoint> checkpoints;
  ModelSpec model;
  std::optional<DraftSpec> draft;
  RunnerLimits limits;
  int blocks = 0;
};

// Of what is declared after a Restore.
struct Reload {
  RunnerLimits limits;
  int blocks = 0;
};

struct LoadAdapter {
  std::vector<SharedCheckpoint> checkpoints;
  AdapterId id = 0;
  AdapterSpec adapter;
};

struct RemoveAdapters {
  std::vector<AdapterId> ids;
};

struct ReadMatrix {
  bool is_head = false;
  int tokens = 0;
  AdapterId adapter = 0;
};

struct ReadCache {
  std::vector<CacheItem> items;
};

// Each rank is then sent its own part of their contents.
struct WriteCache {
  std::vector<CacheItem> items;
};

struct Unload {};
struct Restore {};
struct Collect {};
struct ReportMemory {};
struct MeasureBandwidth {};
struct Synchronize {};
struct Stop {};

using Command =
    std::variant<Stop, StepPlan, SamplingPlan, Collect, LoadModel, Unload, Restore, Reload, LoadAdapter, RemoveAdapters,
                 ReadMatrix, ReadCache, WriteCache, ReportMemory, MeasureBandwidth, Synchronize>;

struct Report {
  std::string error;  // Empty if the command succeeded.
  std::int64_t loaded_bytes = 0;
  DeviceMemory memory;
  double bandwidth = 0;
  CacheFormat cache_format;  // Once it has loaded.
  std::string cache_contents;
};

std::string encode(const Command& command);
std::string encode(const Report& report);
std::string encode(const Handover& handover);
Handover decode_handover(std::string bytes);
Command decode_command(std::string bytes);
Report decode_report(std::string bytes);

}  // namespace outrider::message
