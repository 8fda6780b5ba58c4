#include "parallel/encoding.h"

#include <boost/pfr/core.hpp>
#include <cstring>
#include <type_traits>
#include <utility>

namespace outrider::parallel {
namespace {

template <typename Value>
concept Plain = std::is_trivially_copyable_v<Value>;

template <typename Value>
concept List = requires(Value list) { list.resize(0); };

class Writer {
 public:
  Bytes take() { return std::move(bytes_); }

  template <typename Value>
  void put(const Value& value) {
    if constexpr (Plain<Value>) {
      append(std::as_bytes(std::span(&value, 1)));
    } else if constexpr (List<Value>) {
      put(value.size());
      if constexpr (Plain<typename Value::value_type>) return append(std::as_bytes(std::span(value)));
      for (const auto& element : value) put(element);
    } else {
      boost::pfr::for_each_field(value, [this](const auto& field) { put(field); });
    }
  }

  void put(const Command& command) {
    put(command.index());
    std::visit([this](const auto& held) { put(held); }, command);
  }

  void put(const std::optional<HostTensor>& tensor) {
    put(tensor.has_value());
    if (tensor) put(*tensor);
  }

  void put(const HostTensor& tensor) {
    put(tensor.name);
    put(tensor.is_stored);
    put(tensor.dtype);
    put(tensor.shape);
    put(tensor.bytes());
    bytes_.resize(bytes_.size() + tensor.bytes());
    tensor.read(0, std::span(bytes_).last(tensor.bytes()));
  }

  // The codes travel in place of their values.
  void put(const WeightSpec::Part& part) {
    put(part.bias);
    put(part.codes.has_value());
    if (!part.codes) return put(part.matrix);
    const CodedMatrix& codes = *part.codes;
    put(part.matrix.name);
    put(codes.format);
    for (const int size : {codes.outputs, codes.inputs, codes.depth}) put(size);
    put(codes.input_order);
    put(codes.band(0, codes.outputs));
  }

 private:
  void append(std::span<const std::byte> bytes) { bytes_.insert(bytes_.end(), bytes.begin(), bytes.end()); }

  Bytes bytes_;
};

class Reader {
 public:
  explicit Reader(std::span<const std::byte> message) : rest_(message) {}

  template <typename Value>
  Value next() {
    Value value{};
    get(value);
    return value;
  }

 private:
  template <typename Value>
  void get(Value& value) {
    if constexpr (Plain<Value>) {
      copy_to(std::as_writable_bytes(std::span(&value, 1)));
    } else if constexpr (List<Value>) {
      value.resize(next<std::size_t>());
      if constexpr (Plain<typename Value::value_type>) return copy_to(std::as_writable_bytes(std::span(value)));
      for (auto& element : value) get(element);
    } else {
      boost::pfr::for_each_field(value, [this](auto& field) { get(field); });
    }
  }

  void get(Command& command) {
    const auto index = next<std::size_t>();
    [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      ((index == Index ? get(command.emplace<Index>()) : void()), ...);
    }(std::make_index_sequence<std::variant_size_v<Command>>());
  }

  void get(std::optional<HostTensor>& tensor) {
    if (next<bool>()) get(tensor.emplace());
  }

  void get(HostTensor& tensor) {
    auto name = next<std::string>();
    const auto is_stored = next<bool>();
    const auto dtype = next<DType>();
    auto shape = next<std::vector<std::int64_t>>();
    tensor = HostTensor::from_bytes(std::move(name), dtype, std::move(shape), next<Bytes>());
    tensor.is_stored = is_stored;
  }

  void get(WeightSpec::Part& part) {
    get(part.bias);
    if (!next<bool>()) return get(part.matrix);
    auto name = next<std::string>();
    CodedMatrix& codes = part.codes.emplace();
    get(codes.format);
    for (int* size : {&codes.outputs, &codes.inputs, &codes.depth}) get(*size);
    get(codes.input_order);
    codes.hold(next<CodedMatrix::Band>());
    part.matrix = codes.dequantized(std::move(name));
  }

  void copy_to(std::span<std::byte> target) {
    if (target.size() > rest_.size()) throw DeviceLost("a message between ranks is cut short; run one build on all");
    if (!target.empty()) std::memcpy(target.data(), rest_.data(), target.size());
    rest_ = rest_.subspan(target.size());
  }

  std::span<const std::byte> rest_;
};

template <typename Value>
Bytes encode_value(const Value& value) {
  Writer writer;
  writer.put(value);
  return writer.take();
}

}  // namespace

Bytes encode(const Batch& batch) { return encode_value(batch); }
Bytes encode(const Report& report) { return encode_value(report); }

Batch decode_batch(std::span<const std::byte> message) { return Reader(message).next<Batch>(); }
Report decode_report(std::span<const std::byte> message) { return Reader(message).next<Report>(); }

}  // namespace outrider::parallel
