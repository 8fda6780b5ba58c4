#include "checkpoint/stored_tensor.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/error.h"

namespace outrider {
namespace {

constexpr std::size_t kMaxDimensions = 32;
// A stride of zero repeats elements, so a small file could otherwise describe a tensor larger than memory.
constexpr std::int64_t kMaxBytesBeyondFile = 1 << 20;

// Arithmetic on numbers from the file.
class SizeChecker {
 public:
  SizeChecker(const InputFile& file, const StoredTensor& stored) : file_(file), stored_(stored) {}

  [[noreturn]] void refuse(std::string_view cause) const {
    file_.damaged(fmt::format("tensor {} of shape {} {}", stored_.name, describe_shape(stored_.shape), cause));
  }

  std::int64_t multiply_add(std::int64_t left, std::int64_t right, std::int64_t addend = 0) const {
    std::int64_t result = 0;
    if (left < 0 || right < 0 || addend < 0) refuse("has a negative size, stride or offset");
    if (__builtin_mul_overflow(left, right, &result) || __builtin_add_overflow(result, addend, &result)) {
      refuse("is too large to exist");
    }
    return result;
  }

 private:
  const InputFile& file_;
  const StoredTensor& stored_;
};

bool is_row_major(const StoredTensor& stored) {
  std::int64_t expected = 1;
  for (std::size_t axis = stored.strides.size(); axis-- > 0;) {
    if (stored.shape[axis] != 1 && stored.strides[axis] != expected) return false;
    expected *= stored.shape[axis];
  }
  return true;
}

// Any part of a transposed view draws on all of its storage. So the whole view is put in order at the first read, and
// dropped once as many bytes as it holds have been handed out.
class StridedReader {
 public:
  StridedReader(std::shared_ptr<const InputFile> file, StoredTensor stored, std::size_t extent, std::size_t bytes)
      : file_(std::move(file)), stored_(std::move(stored)), extent_(extent), bytes_(bytes) {}

  void read(std::size_t offset, std::span<std::byte> target) {
    const std::lock_guard lock(mutex_);
    if (ordered_.empty()) {
      ordered_ = gather();
      handed_out_ = 0;
    }
    std::copy_n(ordered_.data() + offset, target.size(), target.data());
    handed_out_ += target.size();
    if (handed_out_ >= bytes_) ordered_ = std::vector<std::byte>();
  }

 private:
  std::vector<std::byte> gather() const {
    const std::size_t width = size_of(stored_.dtype);
    std::vector<std::byte> source(extent_);
    file_->read(stored_.storage_offset + stored_.first_element * width, source);

    std::vector<std::byte> ordered(bytes_);
    std::vector<std::int64_t> index(stored_.shape.size());
    std::int64_t element = 0;
    for (std::size_t done = 0; done < bytes_; done += width) {
      std::memcpy(&ordered[done], &source[element * width], width);
      for (std::size_t axis = index.size(); axis-- > 0;) {
        if (++index[axis] < stored_.shape[axis]) {
          element += stored_.strides[axis];
          break;
        }
        element -= (stored_.shape[axis] - 1) * stored_.strides[axis];
        index[axis] = 0;
      }
    }
    return ordered;
  }

  const std::shared_ptr<const InputFile> file_;
  const StoredTensor stored_;
  const std::size_t extent_;  // Bytes of storage from the first element through the last.
  const std::size_t bytes_;
  std::mutex mutex_;
  std::vector<std::byte> ordered_;
  std::size_t handed_out_ = 0;
};

}  // namespace

HostTensor open_tensor(const std::shared_ptr<const InputFile>& file, StoredTensor stored) {
  if (stored.shape.size() > kMaxDimensions) {
    file->damaged(fmt::format("tensor {} has {} dimensions", stored.name, stored.shape.size()));
  }
  const SizeChecker checker(*file, stored);
  if (!stored.strides.empty() && stored.strides.size() != stored.shape.size()) {
    checker.refuse(fmt::format("has {} strides", stored.strides.size()));
  }
  file->require(stored.storage_offset, stored.storage_bytes);

  const auto width = static_cast<std::int64_t>(size_of(stored.dtype));
  std::int64_t bytes = width;
  for (const std::int64_t size : stored.shape) bytes = checker.multiply_add(bytes, size);
  const bool contiguous = bytes == 0 || is_row_major(stored);
  std::int64_t extent = contiguous ? bytes : width;
  for (std::size_t axis = 0; !contiguous && axis < stored.shape.size(); ++axis) {
    extent = checker.multiply_add(stored.shape[axis] - 1, checker.multiply_add(stored.strides[axis], width), extent);
  }
  const auto end = static_cast<std::uint64_t>(checker.multiply_add(stored.first_element, width, extent));
  if (bytes > 0 && end > stored.storage_bytes) {
    checker.refuse(fmt::format("needs {} bytes but is given {}", end, stored.storage_bytes));
  }
  if (bytes - kMaxBytesBeyondFile > static_cast<std::int64_t>(file->size())) checker.refuse("is larger than its file");

  HostTensor tensor{stored.name, stored.dtype, stored.shape};
  if (contiguous) {
    const std::uint64_t start = stored.storage_offset + (bytes == 0 ? 0 : stored.first_element * width);
    tensor.is_stored = true;
    tensor.read = [file, start](std::size_t offset, std::span<std::byte> target) {
      file->read(start + offset, target);
    };
  } else {
    tensor.read = [reader = std::make_shared<StridedReader>(file, std::move(stored), extent, bytes)](
                      std::size_t offset, std::span<std::byte> target) { reader->read(offset, target); };
  }
  return tensor;
}

}  // namespace outrider
