#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "cli/batch/file.h"

namespace outrider::cli::batch {

struct Request {
  std::string custom_id = "null";  // As JSON.
  std::uint64_t fingerprint = 0;   // Of the whole line, however it is spaced.
  std::string route;               // Below /v1.
  std::string body;
  std::string model;  // The name in the body, if it has one.
  bool truncates_to_context = false;
  std::string fault;  // Why it cannot be sent, if it cannot.
};

// A file of requests, one a line. Only an index of it is kept in memory.
class Input {
 public:
  // `source` is a file, a pipe or a URL. With a seed, requests that have none get one that follows from their id.
  Input(const std::string& source, std::optional<std::int64_t> seed);

  std::size_t size() const { return entries_.size(); }
  std::int64_t line_number(std::size_t index) const { return entries_[index].number; }
  const std::string& model(std::size_t index) const { return *entries_[index].model; }
  const std::set<std::string>& models() const { return models_; }
  std::uint64_t fingerprint() const;
  // The place of the request with this id, given as JSON, if that request has this fingerprint.
  std::optional<std::size_t> find(std::string_view custom_id, std::uint64_t fingerprint) const;

  // Throws Error if the file has changed.
  Request read(std::size_t index) const;

 private:
  struct Entry {
    Extent extent;
    std::int64_t number;
    std::uint64_t fingerprint;
    const std::string* model;
  };

  File file_;
  std::optional<std::int64_t> seed_;
  std::set<std::string> models_;
  std::vector<Entry> entries_;
  std::unordered_map<std::uint64_t, std::size_t> first_with_id_;  // By the id's fingerprint.
};

}  // namespace outrider::cli::batch
