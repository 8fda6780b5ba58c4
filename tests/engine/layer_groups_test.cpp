#include "models/layer_groups.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <tuple>

namespace outrider {
namespace {

// Every `period`th layer is full.
std::vector<CachedLayer> sliding_layers(int count, int period, int sliding_size = 1, int full_size = 1) {
  std::vector<CachedLayer> layers(count, {1024, sliding_size});
  for (int layer = period - 1; layer < count; layer += period) layers[layer] = {0, full_size};
  return layers;
}

int largest_group(const std::vector<CachedLayer>& layers, const LayerGroups& groups) {
  int largest = 0;
  for (const std::vector<int>& members : groups.members) {
    int size = 0;
    for (const int layer : members) size += layers[layer].size;
    largest = std::max(largest, size);
  }
  return largest;
}

TEST(LayerGroups, PublishedModelsHaveOneGroupOfFullLayers) {
  EXPECT_EQ(group_layers(sliding_layers(32, 1)).windows, std::vector{0});
  EXPECT_EQ(group_layers(sliding_layers(32, 33)).windows, std::vector{1024});
  EXPECT_EQ(group_layers(sliding_layers(42, 2)).windows, (std::vector{0, 1024}));
  EXPECT_EQ(group_layers(sliding_layers(62, 6)).windows, (std::vector{0, 1024, 1024, 1024, 1024, 1024, 1024}));
}

// E2B, E4B, 26B-A4B and 31B, in heads of 256 features.
TEST(LayerGroups, Gemma4WastesLittleThoughItsLayersDiffer) {
  for (const auto& [layers, size, count] :
       {std::tuple(sliding_layers(15, 5, 1, 2), 6, 3), std::tuple(sliding_layers(24, 6, 2, 4), 16, 4),
        std::tuple(sliding_layers(30, 6, 8, 4), 24, 10), std::tuple(sliding_layers(60, 6, 16, 8), 80, 11)}) {
    const LayerGroups groups = group_layers(layers);
    EXPECT_EQ(largest_group(layers, groups), size);
    EXPECT_EQ(std::ssize(groups.windows), count);
    EXPECT_EQ(std::ranges::count(groups.windows, 0), 1);
  }
}

TEST(LayerGroups, LayersOfOneWindowAreOneGroupWhateverTheirSizes) {
  EXPECT_EQ(group_layers(std::vector<CachedLayer>{{0, 8}, {0, 3}, {0, 8}}).members,
            (std::vector<std::vector<int>>{{0, 1, 2}}));
}

TEST(LayerGroups, EachLayerIsInOneGroupAndLittleRoomIsUnused) {
  for (int count = 1; count < 70; ++count) {
    for (int period = 1; period <= count; ++period) {
      const std::vector<CachedLayer> layers = sliding_layers(count, period);
      const LayerGroups groups = group_layers(layers);
      std::set<int> placed;
      for (std::size_t group = 0; group < groups.members.size(); ++group) {
        for (const int layer : groups.members[group])
          ASSERT_TRUE(groups.windows[group] == layers[layer].window && placed.insert(layer).second);
      }
      ASSERT_EQ(std::ssize(placed), count);
      ASSERT_LE(largest_group(layers, groups) * std::ssize(groups.windows) * 100, count * 115);
    }
  }
}

}  // namespace
}  // namespace outrider
