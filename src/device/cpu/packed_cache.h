#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "device/cpu/packed_weight.h"

namespace outrider::cpu {

// Keeps quantized weights on disk, a file for each, so that a later start only reads them.
//
// A file's name is a hash of its source tensors' contents, the format and the layout, so a stale one is never found.
// It ends with a hash of its contents, so a damaged or half-written one is never used. No failure here is an error.
class PackedCache {
 public:
  // A `most_bytes` of zero turns it off.
  PackedCache(std::filesystem::path folder, std::int64_t most_bytes);

  // Fills `weight.data`.
  void load_or_pack(Context& context, const WeightSpec& spec, PackedWeight& weight);

 private:
  // Empty for a weight that is not kept.
  std::filesystem::path path_of(Context& context, const WeightSpec& spec, const PackedWeight& weight) const;
  void store(const std::filesystem::path& path, const PackedWeight& weight);
  bool make_room(std::int64_t bytes);
  void stop_storing(std::string_view cause);

  std::filesystem::path folder_;
  std::int64_t most_bytes_;
  std::filesystem::file_time_type opened_;
  bool writable_ = true;
};

}  // namespace outrider::cpu
