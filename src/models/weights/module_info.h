#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "models/layers/linear.h"

namespace outrider {

// Makes a matrix from a module's.
using Derivation = std::function<WeightSpec(const WeightSpec::Part& module)>;

// Where one of the checkpoint's modules ended up, so that an adapter can find it by name.
struct ModuleInfo {
  enum class Role : std::uint8_t { kProduct, kHead, kEmbedding, kOtherTable, kNorm, kExpert };

  bool is_table() const { return role == Role::kEmbedding || role == Role::kOtherTable; }
  bool has_tokens() const { return role == Role::kEmbedding || role == Role::kHead; }

  std::string name;
  Role role = Role::kProduct;
  int outputs = 0;
  Linear linear;
  int part = 0;
  Norm norm;
  // If the module was rearranged, its outputs that make up each part of `linear` from that one on.
  std::vector<std::vector<int>> part_rows;
  // If there are any, only these are loaded, and `linear` merely describes the module.
  std::vector<std::pair<Linear, Derivation>> derived;
};

// What a family calls the modules of a gated MLP.
struct MlpNames {
  const char* gate = "gate_proj";  // Null if there is none.
  const char* up = "up_proj";
  const char* down = "down_proj";
  bool interleaved = false;  // Whether gates alternate with their values where the two are one matrix.
};

// A layer's experts, which an adapter may change all at once.
struct MixtureInfo {
  struct Expert {
    const ModuleInfo* gate = nullptr;  // If it has one.
    const ModuleInfo* up = nullptr;
    const ModuleInfo* down = nullptr;
  };

  bool is_gated() const { return experts.front().gate != nullptr; }

  std::vector<Expert> experts;
  bool interleaved = false;
};

}  // namespace outrider
