#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/conformance/trial.h"

namespace outrider::conformance {

struct AttentionCase {
  DType dtype = DType::kFloat32;
  HeadShape shape;
  int window = 0;
  float cap = 0;
  bool has_sinks = false;
  int latent_dim = 0;
  int stored_dim = 0;  // If not zero, the layer is in a view of a cache whose heads have this size.
  Sight sight;

  std::string name() const;
  // Of a row of queries, keys and any values.
  int width() const { return shape.query_width() + (latent_dim > 0 ? 1 : 2) * shape.key_width(); }
  int value_dim() const { return latent_dim > 0 ? latent_dim : shape.head_dim; }
  int output_width() const { return shape.heads * value_dim(); }
  float scale() const;
  static float sink(int head) { return static_cast<float>(2 * head - 1); }
  // The reference, for the last row of `projections` after the others.
  Matrix attend(const Matrix& projections) const;
};

// The second layer of the second group of a cache. A token is the number of the row of `projections` that has its
// query, key and value.
class AttentionLayer {
 public:
  AttentionLayer(Trial& trial, Device& device, const AttentionCase& shape, int block_size, Matrix projections);

  KvCache& cache() { return *cache_; }
  // Leaves in every slot of the whole cache what the most harmful rows would: keys that are not finite, and huge
  // values.
  void spoil();
  // Gives a sequence another's blocks for the whole ones before `end`.
  void share_prefix(int sequence, int source, int end);
  // Each sequence, numbered from 0 to 3, has room for all tokens.
  void add_chain(ForwardBatch& batch, int sequence, int first, int count, int first_position = 0) const;
  // Of the first sequence, with each token at the position of its number.
  ForwardBatch chain(int first, int count) const;

  BlockTableView table(int sequence) const;
  // The futures that batches may name.
  void set_futures(std::span<const int> values) { futures_ = upload_ints(device_, values); }
  int* futures() const { return futures_.get(); }

  // Writes the batch's rows to the cache, in two parts, and returns their queries. `op` gives the norms and rotation.
  Placed write(const ForwardBatch& batch, const CacheWriteOp& op = {}, bool stores = true);
  Matrix attend(const ForwardBatch& batch, const Placed& projections);
  Matrix run(const ForwardBatch& batch) { return attend(batch, write(batch)); }

 private:
  PagedBatch paged(const ForwardBatch& batch) const;

  Trial& trial_;
  Device& device_;
  AttentionCase case_;
  int block_size_;
  Layout layout_;
  Matrix projections_;
  int blocks_each_;
  CacheShape stored_;
  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<KvCache> view_;
  std::vector<int> blocks_;
  IntBuffer tables_;
  IntBuffer futures_;
};

}  // namespace outrider::conformance
