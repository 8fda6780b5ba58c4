#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "device/device.h"
#include "parallel/shards.h"

// What the first rank tells all ranks to do: the calls of Device, as values. `Rows` and norms hold the first rank's
// addresses, which the others use as names for buffers of their own. An operation's other pointers and its spans mean
// nothing here, and the members after it take their place.
namespace outrider::parallel {

// Of a weight, an update or a cache.
using ObjectId = std::uint64_t;

namespace command {

struct Allocate {
  const float* address = nullptr;
  std::size_t floats = 0;
};

struct Free {
  const float* address = nullptr;
};

// What is loaded from now on shares no memory with what was loaded before, and so is freed on its own.
struct BeginLoading {};

struct LoadWeight {
  ObjectId id = 0;
  Split::Kind kind = Split::Kind::kAssembled;
  std::vector<Shard> shards;
  WeightSpec own;  // The receiving rank's shard.
};

struct LoadUpdate {
  ObjectId id = 0;
  ObjectId weight = 0;
  UpdateSpec spec;
};

struct MakeCache {
  ObjectId id = 0;
  CacheShape shape;
  int slots = 0;
};

struct Release {
  ObjectId id = 0;
};

struct Upload {
  std::vector<float> values;
  Rows target;
};

// For the operations that follow.
struct UsePlan {
  int index = 0;  // Among the recent plans.
  bool is_new = false;
  StepPlan plan;  // Empty unless it is new.
};

struct Embed {
  EmbedOp op;
  ObjectId table = 0;
  std::vector<TokenId> tokens;
};

struct Normalize {
  Rows input;
  NormOp norm;
  Activation activation = Activation::kNone;
  Rows output;
};

struct Linear {
  struct Updated {
    Range rows;
    ObjectId update = 0;
  };

  LinearOp op;
  ObjectId weight = 0;
  std::vector<Updated> updates;
};

struct MixExperts {
  struct Expert {
    ObjectId up = 0;
    ObjectId down = 0;
  };

  struct Updated {
    Range rows;
    std::vector<Expert> updates;  // Zero is none.
  };

  ExpertsOp op;
  std::vector<Expert> experts;
  std::vector<Updated> runs;
};

struct WriteCache {
  CacheWriteOp op;
  ObjectId cache = 0;
};

struct Attend {
  AttentionOp op;
  ObjectId cache = 0;
};

struct GatherRows {
  Rows source;
  std::vector<int> rows;
  Rows target;
};

struct CopyRows {
  Rows source;
  Rows target;
  bool accumulate = false;
};

struct CopySlots {
  ObjectId cache = 0;
  std::vector<SlotCopy> copies;
};

struct ReportMemory {};

struct MeasureBandwidth {};

struct Stop {};

}  // namespace command

using Command = std::variant<command::Allocate, command::Free, command::BeginLoading, command::LoadWeight,
                             command::LoadUpdate, command::MakeCache, command::Release, command::Upload,
                             command::UsePlan, command::Embed, command::Normalize, command::Linear, command::MixExperts,
                             command::WriteCache, command::Attend, command::GatherRows, command::CopyRows,
                             command::CopySlots, command::ReportMemory, command::MeasureBandwidth, command::Stop>;

using Batch = std::vector<Command>;

// A rank's answer to a batch.
struct Report {
  std::string error;  // The first, if any command failed.
  std::int64_t loaded_bytes = 0;
  // If they were asked for.
  DeviceMemory memory;
  double bandwidth = 0;
};

}  // namespace outrider::parallel
