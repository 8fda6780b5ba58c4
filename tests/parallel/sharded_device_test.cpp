#include <gmock/gmock.h>

#include "base/error.h"
#include "device/scratch.h"
#include "parallel/ranks.h"

namespace outrider::parallel {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kSize = 12;

WeightSpec ones(Split::Kind kind) {
  return {.parts = {{HostTensor::from_floats("ones", {kSize, kSize}, std::vector(std::size_t{kSize} * kSize, 1.0F))}},
          .split = {kind}};
}

class ShardedDeviceTest : public testing::Test {
 protected:
  // Multiplies a row of ones by `weight` twice, so that the second time needs the first one's result on every rank.
  std::vector<float> apply_twice(const Weight& weight) {
    const Rows row = scratch_.rows(1, kSize);
    device_->upload(std::vector(kSize, 1.0F), row);
    for (int time = 0; time < 2; ++time) device_->linear({.input = row, .weight = &weight, .output = row});
    return device_->download(row);
  }

  std::unique_ptr<Device> device_ = open_ranks({}, 3);
  Scratch scratch_{*device_};
};

TEST_F(ShardedDeviceTest, AWeightThatOneRankCannotReadHarmsNothing) {
  WeightSpec damaged = ones(Split::Kind::kAssembled);
  HostTensor& matrix = damaged.parts.front().matrix;
  matrix.read = [read = matrix.read, end = matrix.bytes()](std::size_t offset, std::span<std::byte> target) {
    if (offset + target.size() == end) fail("cut short");
    read(offset, target);
  };
  EXPECT_THAT([&] { device_->load_weight(damaged); }, ThrowsMessage<Error>(HasSubstr("on rank 2: cut short")));
  EXPECT_THAT(apply_twice(*device_->load_weight(ones(Split::Kind::kAssembled))), Each(kSize * kSize));
}

TEST_F(ShardedDeviceTest, RanksStayInStepWhenAnOperationFailsOnSome) {
  const std::unique_ptr<Weight> weight = device_->make_loader()->load_weight(ones(Split::Kind::kInputs));
  Scratch only_on_first(first_rank_of(*device_));
  const Rows row = only_on_first.rows(1, kSize);
  device_->linear({.input = row, .weight = weight.get(), .output = row});
  EXPECT_THAT([&] { device_->synchronize(); }, ThrowsMessage<Error>(HasSubstr("on rank 1")));
  EXPECT_THAT(apply_twice(*weight), Each(kSize * kSize));
}

TEST_F(ShardedDeviceTest, WhatAQueuedOperationUsesMayBeDestroyed) {
  const Rows output = scratch_.rows(1, kSize);
  {
    const std::unique_ptr<Weight> weight = device_->load_weight(ones(Split::Kind::kInputs));
    const Buffer input = upload_vector(*device_, std::vector(kSize, 2.0F));
    device_->linear({.input = {input.get(), 1, kSize, kSize}, .weight = weight.get(), .output = output});
  }
  const Buffer successor = upload_vector(*device_->make_loader(), std::vector(kSize, 5.0F));
  EXPECT_THAT(device_->download(output), Each(2 * kSize));
}

}  // namespace
}  // namespace outrider::parallel
