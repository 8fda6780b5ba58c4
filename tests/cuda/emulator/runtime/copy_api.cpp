// Copies and fills, with the timing that the runtime's "API synchronization behavior" allows them.
#include <cstring>

#include "runtime/driver.h"

using namespace emulator;

namespace {

enum class Place { kDevice, kPinned, kPageable };

struct Copy {
  std::size_t span(std::size_t pitch) const { return pitch * (height - 1) + width; }

  void* to;
  std::size_t to_pitch;
  const void* from;
  std::size_t from_pitch;
  std::size_t width;
  std::size_t height;
};

// Fails with `error` unless the bytes are all within one allocation, or are the host's own.
Place locate(Driver& driver, const void* first, std::size_t bytes, cudaError_t error) {
  const Gpu* owner = driver.owner_of(first);
  if (first && !owner && !driver.pinned.covers(first)) return Place::kPageable;
  if (!(owner ? owner->memory : driver.pinned).holds(first, bytes))
    fail(error, "the {} bytes at {} are not within one allocation", bytes, first);
  return owner ? Place::kDevice : Place::kPinned;
}

// `staged` keeps alive a copy of the source.
Work copying(Driver& driver, Copy copy, std::shared_ptr<std::vector<char>> staged) {
  if (staged) copy.from = staged->data();
  return {Work::Kind::kCopy, [&driver, copy, staged = std::move(staged)] {
            // A graph can outlive its memory.
            locate(driver, copy.to, copy.span(copy.to_pitch), cudaErrorIllegalAddress);
            locate(driver, copy.from, copy.span(copy.from_pitch), cudaErrorIllegalAddress);
            const Access access({driver.owner_of(copy.to), driver.owner_of(copy.from)});
            for (std::size_t row = 0; row < copy.height; ++row) {
              std::memcpy(static_cast<char*>(copy.to) + row * copy.to_pitch,
                          static_cast<const char*>(copy.from) + row * copy.from_pitch, copy.width);
            }
            return true;
          }};
}

void check_shape(const Copy& copy, Place from, Place to, cudaMemcpyKind kind) {
  const auto actual = static_cast<cudaMemcpyKind>(2 * (from == Place::kDevice) + (to == Place::kDevice));
  if (kind != cudaMemcpyDefault && kind != actual)
    fail(cudaErrorInvalidValue, "a copy's direction does not match its pointers");
  if (copy.width > copy.to_pitch || copy.width > copy.from_pitch)
    fail(cudaErrorInvalidPitchValue, "a copy is wider than its pitch");
  const auto distance = std::abs(static_cast<const char*>(copy.to) - static_cast<const char*>(copy.from));
  if (static_cast<std::size_t>(distance) < copy.width) fail(cudaErrorInvalidValue, "a copy overlaps its source");
}

cudaError_t submit(const Copy& copy, cudaMemcpyKind kind, cudaStream_t handle, bool is_async) {
  return api_call([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    if (!is_async) driver.forbid_during_capture("cudaMemcpy");
    if (copy.width == 0 || copy.height == 0) return;
    const Place from = locate(driver, copy.from, copy.span(copy.from_pitch), cudaErrorInvalidValue);
    const Place to = locate(driver, copy.to, copy.span(copy.to_pitch), cudaErrorInvalidValue);
    check_shape(copy, from, to, kind);
    // A graph keeps the pointer, even to pageable memory.
    if (stream.capture) return driver.enqueue(stream, copying(driver, copy, nullptr));

    std::shared_ptr<std::vector<char>> staged;
    if (from == Place::kPageable && to == Place::kDevice) {
      const auto* first = static_cast<const char*>(copy.from);
      staged = std::make_shared<std::vector<char>>(first, first + copy.span(copy.from_pitch));
    }
    driver.enqueue(stream, copying(driver, copy, staged));
    // Even cudaMemcpy may return before staged bytes have reached the GPU.
    const bool stays_on_host = from != Place::kDevice && to != Place::kDevice;
    const bool stays_on_gpu = from == Place::kDevice && to == Place::kDevice;
    if (to == Place::kPageable || stays_on_host || (!is_async && !stays_on_gpu)) {
      driver.finish(stream, stream.end() - (staged ? 1 : 0));
      driver.count_synchronization();
    }
  });
}

}  // namespace

Work Driver::copy_node(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  if (bytes == 0) fail(cudaErrorInvalidValue, "a graph's copy is empty");
  const Copy copy{to, bytes, from, bytes, bytes, 1};
  check_shape(copy, locate(*this, from, bytes, cudaErrorInvalidValue), locate(*this, to, bytes, cudaErrorInvalidValue),
              kind);
  return copying(*this, copy, nullptr);
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return submit({to, bytes, from, bytes, bytes, 1}, kind, nullptr, false);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return submit({to, bytes, from, bytes, bytes, 1}, kind, stream, true);
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                              std::size_t width, std::size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  return submit({to, to_pitch, from, from_pitch, width, height}, kind, stream, true);
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t handle) {
  return api_call([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    if (bytes == 0) return;
    if (locate(driver, to, bytes, cudaErrorInvalidValue) == Place::kPageable)
      fail(cudaErrorInvalidValue, "cudaMemset is given pageable host memory");
    driver.enqueue(stream, {Work::Kind::kFill, [&driver, to, value, bytes] {
                              locate(driver, to, bytes, cudaErrorIllegalAddress);
                              const Access access({driver.owner_of(to)});
                              std::memset(to, value, bytes);
                              return true;
                            }});
  });
}

cudaError_t cudaMemset(void* to, int value, std::size_t bytes) { return cudaMemsetAsync(to, value, bytes, nullptr); }
