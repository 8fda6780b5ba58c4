#pragma once

#include <cstddef>
#include <map>
#include <optional>

namespace emulator {

// Memory that was never written holds this byte, which makes a NaN in every floating-point type.
inline constexpr std::byte kPoison{0xff};

bool is_poison(const std::byte* first, const std::byte* end);

// A range of addresses for allocations, each of them poisoned and followed by an unmapped page.
// Addresses are used again as late as possible, so that a stale pointer faults.
class Arena {
 public:
  // A GPU's arena can be touched only between `open` and `close`. Without a GPU it is pinned host memory.
  explicit Arena(std::optional<int> gpu);
  Arena(const Arena&) = delete;
  ~Arena();

  std::byte* allocate(std::size_t bytes);
  // Returns the size that it had.
  std::size_t free(const void* allocation);

  bool covers(const void* address) const;
  // Whether the bytes lie within one allocation.
  bool holds(const void* first, std::size_t bytes) const;
  // The size of an allocation that was overrun by too little to reach the unmapped page. The arena must be open.
  std::optional<std::size_t> find_overrun() const;

  void open() const { set_access(true); }
  void close() const { set_access(false); }

 private:
  std::byte* find_room(std::size_t bytes);
  void set_access(bool is_open) const;

  bool is_private_;
  mutable bool is_open_ = false;  // These two are for want of a key.
  mutable std::size_t closings_ = 0;
  int key_;  // A memory protection key, which opens pages to one thread alone, or -1 if the CPU has none.
  std::byte* base_;
  std::byte* cursor_;
  std::map<std::byte*, std::size_t, std::less<>> allocations_;
};

}  // namespace emulator
