#pragma once

#include "models/layers/image_rows.h"
#include "models/vision/connector.h"
#include "models/vision/patch_embedding.h"
#include "models/vision/tower_layer.h"

namespace outrider {

struct TowerParts {
  PatchEmbedding embedding;
  std::vector<TowerLayer> layers;
  Connector connector;
  std::vector<std::pair<int, Connector>> deepstack;  // Each reads a layer's output, for a further vector of features.
  // Of RoPE in two dimensions: the first half of a head's pairs turn by a patch's row, and the rest by its column.
  std::vector<float> frequencies;
  bool turns_by_column_first = false;
};

// One stage of a tower, for some of a tile's tokens.
struct TowerSlice {
  int lane = 0;
  int rows = 0;  // Of the tile's tokens.
  int columns = 0;
  int stage = 0;
  int first = 0;
  int count = 0;
  std::vector<std::uint8_t> patches;  // In the first stage.
  std::vector<ImageRun> outputs;      // Where the features of its tokens go, counted from `first`.
};

// A vision tower, with the cache of its outputs. It works in stages: the embedding, each half of each layer, and the
// connector. A tile's tokens must all have had one stage before any has the next, but how they are sliced changes no
// bit. So an image of any size can be encoded a little at a time, between the steps of running streams.
class Tower {
 public:
  Tower(TowerSpec spec, TowerParts parts, DType cache_dtype);

  const TowerSpec& spec() const { return spec_; }
  int stages() const { return 2 * static_cast<int>(parts_.layers.size()) + 2; }
  // How many of the text model's first layers are given its features.
  int fed_layers() const { return 1 + static_cast<int>(parts_.deepstack.size()); }
  // For each token of a tile that has so many.
  double operations(int stage, int tile_tokens) const;
  // The cache of outputs has a whole number of blocks of so many rows.
  int cached_tokens(int block_rows) const;

  void plan_buffers(BufferPlan& plan);
  // Of the lanes and the cache, on this rank.
  std::int64_t state_bytes(int block_rows) const;
  void allocate(int block_rows);

  // `adaptation` may be null.
  void run(const TowerSlice& slice, const Adaptation* adaptation);
  Rows features() const { return features_; }

 private:
  // The patches of the lanes before this one.
  int first_patch(int lane) const;
  int hidden_size() const { return parts_.embedding.projection.outputs(); }
  int feature_width() const { return parts_.connector.outputs() * fed_layers(); }
  int query_width() const;
  CacheShape cache_shape() const;
  PatchPlaces places_of(const TowerSlice& slice) const;
  PagedBatch batch_of(const TowerSlice& slice) const;
  Rows rotate(const PatchPlaces& places);
  void connect(const Connector& connector, int level, const TowerSlice& slice, Rows patches,
               const Adaptation* adaptation);

  Rank& rank_;
  TowerSpec spec_;
  TowerParts parts_;
  DType cache_dtype_;
  PassSize halves_[2];  // Of one layer.
  Buffer frequencies_;
  IntBuffer axes_;
  Workspace workspace_;
  Scratch rotation_;

  // What the lanes keep, one after another, and the cache.
  Scratch memory_[3];
  Rows residual_;
  Rows queries_;
  Rows features_;
  std::unique_ptr<KvCache> keys_;
  IntBuffer blocks_;
};

}  // namespace outrider
