#include "checkpoint/gguf/header.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/input_file.h"

namespace outrider::gguf {
namespace {

// The largest vocabularies take 16 MB, in a million values.
constexpr std::uint64_t kMostBytes = 256 << 20;
constexpr std::uint64_t kMostValues = 1 << 23;
constexpr std::uint64_t kMostKeys = 1 << 13;
constexpr std::uint64_t kMostTensors = 1 << 18;
constexpr std::uint64_t kLongestName = 1024;
constexpr std::uint64_t kLongestSide = 1 << 26;
constexpr std::uint64_t kMostNgramRows = 1 << 30;  // Qwen3.8-Flash-Next has 320 million.
constexpr std::uint64_t kLargestTensor = std::uint64_t{1} << 40;
constexpr std::uint64_t kLargestOffset = std::uint64_t{1} << 60;
constexpr std::uint32_t kMostDimensions = 4;
constexpr int kDeepestArray = 4;
constexpr int kDefaultAlignment = 32;

enum class ValueType : std::uint32_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kText, kArray, kU64, kI64, kF64 };

class Parser {
 public:
  Parser(const std::string& name, const MoreBytes& more) : name_(name), more_(more) {}

  Header parse() {
    check_kind();
    const std::uint64_t tensors = count(kMostTensors, "tensors");
    Header header{parse_metadata(count(kMostKeys, "keys"))};
    for (std::uint64_t i = 0; i < tensors; ++i) header.tensors.push_back(parse_tensor());
    header.bytes = position_;
    const auto alignment = static_cast<unsigned>(header.metadata.size("general.alignment", kDefaultAlignment));
    if (!std::has_single_bit(alignment)) damaged("its alignment is not a power of two");
    std::ranges::sort(header.tensors, {}, &TensorEntry::offset);
    std::uint64_t end = 0;
    for (TensorEntry& tensor : header.tensors) {
      if (tensor.offset < end || tensor.offset % alignment != 0 || tensor.offset > kLargestOffset)
        damaged(fmt::format("tensor {} overlaps another or is out of place", tensor.name));
      end = tensor.offset + tensor.bytes;
      tensor.offset += (position_ + alignment - 1) / alignment * alignment;
    }
    return header;
  }

 private:
  [[noreturn]] void damaged(std::string_view cause) const {
    fail("{} is damaged: {}; delete it and download or copy it again", name_, cause);
  }

  std::string_view take(std::uint64_t length) {
    if (length > kMostBytes - position_) damaged(fmt::format("its header is longer than {} bytes", kMostBytes));
    while (bytes_.size() < position_ + length) {
      const std::size_t before = bytes_.size();
      more_(bytes_);
      if (bytes_.size() == before) damaged("it is cut off inside its header");
    }
    position_ += length;
    return std::string_view(bytes_).substr(position_ - length, length);
  }

  template <typename Number>
  Number next() {
    Number number;
    std::memcpy(&number, take(sizeof number).data(), sizeof number);
    return number;
  }

  std::uint64_t count(std::uint64_t most, std::string_view what) {
    const auto number = next<std::uint64_t>();
    if (number > most) damaged(fmt::format("it claims {} {}", number, what));
    return number;
  }

  std::string parse_name() {
    std::string name(take(count(kLongestName, "bytes in a name")));
    if (!std::ranges::all_of(name, [](char letter) { return letter >= ' ' && letter <= '~'; }))
      damaged("a name in it is not printable");
    return name;
  }

  void check_kind() {
    const std::string_view magic = take(4);
    if (magic == "vers") fail("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", name_);
    if (magic != "GGUF") damaged("it does not begin as a GGUF file does");
    const auto version = next<std::uint32_t>();
    if (version != 2 && version != 3)
      fail("{} is of GGUF version {}; use a little-endian file of version 2 or 3", name_, version);
  }

  Settings parse_metadata(std::uint64_t keys) {
    Json object = Json::object();
    for (std::uint64_t i = 0; i < keys; ++i) {
      const std::string key = parse_name();
      if (object.contains(key)) damaged(fmt::format("it has {} twice", key));
      object[key] = parse_value(next<ValueType>(), 0);
    }
    try {
      object.dump();
    } catch (const Json::exception&) {
      damaged("a text in it is not UTF-8");
    }
    return {std::move(object), name_};
  }

  Json parse_value(ValueType type, int depth) {
    switch (type) {
      case ValueType::kU8:
        return next<std::uint8_t>();
      case ValueType::kI8:
        return next<std::int8_t>();
      case ValueType::kU16:
        return next<std::uint16_t>();
      case ValueType::kI16:
        return next<std::int16_t>();
      case ValueType::kU32:
        return next<std::uint32_t>();
      case ValueType::kI32:
        return next<std::int32_t>();
      case ValueType::kU64:
        return next<std::uint64_t>();
      case ValueType::kI64:
        return next<std::int64_t>();
      case ValueType::kF32:
        return next<float>();
      case ValueType::kF64:
        return next<double>();
      case ValueType::kBool:
        return next<std::uint8_t>() != 0;
      case ValueType::kText:
        return std::string(take(next<std::uint64_t>()));
      case ValueType::kArray:
        return parse_array(depth);
    }
    damaged("a value in it has an unknown type");
  }

  Json parse_array(int depth) {
    if (depth == kDeepestArray) damaged("its arrays are nested too deeply");
    const auto type = next<ValueType>();
    const std::uint64_t length = count(kMostValues - values_, "values in an array");
    values_ += length;
    Json array = Json::array();
    for (std::uint64_t i = 0; i < length; ++i) array.push_back(parse_value(type, depth + 1));
    return array;
  }

  TensorEntry parse_tensor() {
    TensorEntry tensor{parse_name()};
    const auto dimensions = next<std::uint32_t>();
    const auto refuse_shape = [&] { damaged(fmt::format("tensor {} has an impossible shape", tensor.name)); };
    if (dimensions == 0 || dimensions > kMostDimensions) refuse_shape();
    std::uint64_t elements = 1;
    for (std::uint32_t axis = 0; axis < dimensions; ++axis) {
      const auto size = next<std::uint64_t>();
      const bool is_ngrams = axis == 1 && tensor.name == "per_layer_token_embd.weight";
      if (size == 0 || size > (is_ngrams ? kMostNgramRows : kLongestSide) || size > kLargestTensor / elements)
        refuse_shape();
      elements *= size;
      tensor.shape.insert(tensor.shape.begin(), static_cast<std::int64_t>(size));
    }
    tensor.type = &find_type(next<std::uint32_t>(), tensor.name, name_);
    if (tensor.shape.back() % tensor.type->block_depth != 0) refuse_shape();
    tensor.bytes = elements / tensor.type->block_depth * tensor.type->block_bytes;
    tensor.offset = next<std::uint64_t>();
    return tensor;
  }

  const std::string& name_;
  const MoreBytes& more_;
  std::string bytes_;
  std::uint64_t position_ = 0;
  std::uint64_t values_ = 0;
};

}  // namespace

Header parse_header(const std::string& name, const MoreBytes& more) { return Parser(name, more).parse(); }

Header read_header(const std::filesystem::path& path) {
  constexpr std::uint64_t kChunk = 1 << 20;
  const InputFile file(path);
  return parse_header(file.name(), [&](std::string& bytes) {
    bytes += file.read_text(bytes.size(), std::min(kChunk, file.size() - bytes.size()));
  });
}

}  // namespace outrider::gguf
