#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace outrider::prompts {

// An even sample of any number of texts, without repeats. It keeps those whose hashes are lowest, so the same texts
// always give the same sample.
class Sample {
 public:
  Sample(std::size_t most_texts, std::size_t most_bytes) : most_texts_(most_texts), most_bytes_(most_bytes) {}

  void add(std::string_view text);
  bool has_all() const { return !lowest_dropped_; }
  // In the order in which they first came.
  std::vector<std::string> take() &&;

 private:
  struct Kept {
    std::int64_t place;
    std::string text;
  };

  std::size_t most_texts_;
  std::size_t most_bytes_;
  std::map<std::uint64_t, Kept> by_hash_;
  std::optional<std::uint64_t> lowest_dropped_;
  std::size_t bytes_ = 0;
  std::int64_t added_ = 0;
};

}  // namespace outrider::prompts
