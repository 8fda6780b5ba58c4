#include "models/layer_groups.h"

#include <gtest/gtest.h>

#include <set>

namespace outrider {
namespace {

// Every `period`th layer is full.
std::vector<int> sliding_layers(int layers, int period) {
  std::vector<int> windows(layers, 1024);
  for (int layer = period - 1; layer < layers; layer += period) windows[layer] = 0;
  return windows;
}

TEST(LayerGroups, PublishedModelsHaveOneGroupOfFullLayers) {
  EXPECT_EQ(group_layers(sliding_layers(32, 1)).windows, std::vector{0});
  EXPECT_EQ(group_layers(sliding_layers(32, 33)).windows, std::vector{1024});
  EXPECT_EQ(group_layers(sliding_layers(42, 2)).windows, (std::vector{0, 1024}));
  EXPECT_EQ(group_layers(sliding_layers(62, 6)).windows, (std::vector{0, 1024, 1024, 1024, 1024, 1024, 1024}));
}

TEST(LayerGroups, EachLayerHasAPlaceOfItsOwnAndLittleRoomIsUnused) {
  for (int layers = 1; layers < 70; ++layers) {
    for (int period = 1; period <= layers; ++period) {
      const std::vector<int> windows = sliding_layers(layers, period);
      const LayerGroups groups = group_layers(windows);
      std::set<int> taken;
      for (int layer = 0; layer < layers; ++layer) {
        const auto [group, place] = groups.places[layer];
        ASSERT_EQ(groups.windows[group], windows[layer]);
        ASSERT_TRUE(place < groups.size && taken.insert(group * groups.size + place).second);
      }
      ASSERT_LE(groups.size * std::ssize(groups.windows) * 100, layers * 115);
    }
  }
}

}  // namespace
}  // namespace outrider
