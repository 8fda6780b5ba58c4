#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <variant>
#include <vector>

#include "parallel/commands.h"

namespace outrider::parallel {

// One rank's shards of the objects, and its own buffers. The thread that loads and the one that runs steps both use it.
class LocalShards {
 public:
  // In each, `own` is null if the rank's shard is empty.
  struct LocalWeight {
    Split::Kind kind;
    std::vector<Shard> shards;
    std::unique_ptr<Weight> own;
  };

  struct LocalUpdate {
    std::unique_ptr<WeightUpdate> own;
  };

  struct LocalCache {
    HeadShard heads;
    std::unique_ptr<KvCache> own;
    int head_dim = 0;
  };

  using Object = std::variant<LocalWeight, LocalUpdate, LocalCache>;

  LocalShards(Device& device, bool is_first) : device_(device), is_first_(is_first) {}

  void add(ObjectId id, Object object);
  void release(ObjectId id);

  template <typename Local>
  Local& get(ObjectId id) {
    return std::get<Local>(find(id));
  }

  // A buffer is allocated when it is first used, so that a failure costs only the step that met it.
  void add_buffer(const float* address, std::size_t floats);
  void free_buffer(const float* address);

  // These turn the first rank's addresses into this rank's.
  float* own(const float* address);
  Rows own(Rows rows);
  NormOp own(NormOp norm);
  std::optional<NormOp> own(const std::optional<NormOp>& norm);

 private:
  struct Replica {
    std::size_t floats;
    Buffer buffer;
  };

  Object& find(ObjectId id);

  Device& device_;
  bool is_first_;
  std::mutex mutex_;
  std::unordered_map<ObjectId, Object> objects_;
  std::map<const float*, Replica> buffers_;
};

}  // namespace outrider::parallel
