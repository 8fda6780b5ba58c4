#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <vector>

namespace outrider::grammar {

// Numbers lists from 0, giving equal lists the same number. A list stays where it is.
template <typename T>
class Interner {
  static_assert(std::has_unique_object_representations_v<T>);

 public:
  Interner() = default;
  Interner(const Interner&) = delete;
  Interner& operator=(const Interner&) = delete;

  int number_of(const std::vector<T>& list) {
    const auto [entry, is_new] = numbers_.try_emplace(list, size());
    if (is_new) {
      lists_.push_back(&entry->first);
      bytes_ += kBytesPerList + list.size() * sizeof(T);
    }
    return entry->second;
  }

  const std::vector<T>& operator[](int number) const { return *lists_[number]; }
  int size() const { return static_cast<int>(lists_.size()); }
  std::size_t bytes() const { return bytes_; }

 private:
  static constexpr std::size_t kBytesPerList = 96;

  struct Hash {
    std::size_t operator()(const std::vector<T>& list) const {
      return std::hash<std::string_view>()({reinterpret_cast<const char*>(list.data()), list.size() * sizeof(T)});
    }
  };

  std::unordered_map<std::vector<T>, int, Hash> numbers_;
  std::vector<const std::vector<T>*> lists_;
  std::size_t bytes_ = 0;
};

}  // namespace outrider::grammar
