#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/quantized/column_reader.h"
#include "checkpoint/quantized/scheme.h"

// What the readers of the quantized formats share.
namespace outrider::quantized {

inline constexpr std::int64_t kLongestSide = 1 << 24;

// One module's tensors, which it takes out of a checkpoint's. Its methods throw Error naming what does not fit.
class Module {
 public:
  Module(std::string name, std::string_view origin, TensorMap& tensors)
      : name_(std::move(name)), origin_(origin), tensors_(tensors) {}

  std::optional<DType> type_of(std::string_view suffix) const;
  std::optional<HostTensor> take_if_present(std::string_view suffix);
  HostTensor take(std::string_view suffix);
  HostTensor take_matrix(std::string_view suffix);
  // Of int32 words.
  HostTensor take_words(std::string_view suffix);
  // Of int8 or E4M3.
  HostTensor take_bytes(std::string_view suffix);
  // As a matrix, whatever its dimensions.
  HostTensor take_scales(std::string_view suffix);
  // Signed bytes, one for each scale.
  std::optional<HostTensor> like_scales(std::optional<HostTensor> zeros, const HostTensor& scales) const;
  void require_shape(const HostTensor& tensor, const std::vector<std::int64_t>& shape) const;
  [[noreturn]] void refuse(const HostTensor& tensor, std::string_view cause) const;

  // How many of `size` values each of `count` scales covers. The one of `stated` that fits is used.
  int span_of(const HostTensor& scales, std::int64_t size, std::int64_t count, std::span<const int> stated) const;
  // Each input's group: as `index` lists them, or else in runs.
  std::vector<int> groups_of_inputs(const std::optional<HostTensor>& index, const HostTensor& scales,
                                    std::int64_t inputs, std::int64_t groups, std::span<const int> stated) const;

 private:
  std::string name_;
  std::string_view origin_;
  TensorMap& tensors_;
};

// The smallest format that holds such codes and scales exactly.
BlockFormat integer_format(int bits, DType scale_type, bool has_zero_points);

using Columns = std::shared_ptr<ColumnReader>;
CodedMatrix read_gptq(Module& module, const QuantizationScheme& scheme, const Columns& columns);
CodedMatrix read_awq(Module& module, const QuantizationScheme& scheme, const Columns& columns);
// compressed-tensors' packed integers.
CodedMatrix read_packed(Module& module, const QuantizationScheme& scheme);
// A byte for each weight, int8 or E4M3, with scales for the tensor, for channels, groups or blocks.
CodedMatrix read_bytes(Module& module, const QuantizationScheme& scheme, std::string_view scale_suffix);
// MXFP4 or NVFP4, as the scales' type says.
CodedMatrix read_float4(Module& module, std::string_view pairs_suffix, std::string_view scale_suffix);
CodedMatrix read_bitsandbytes(Module& module, std::string_view state_suffix);

}  // namespace outrider::quantized
