#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "cli/batch/file.h"
#include "cli/batch/input.h"
#include "cli/batch/model_identity.h"

namespace outrider::cli::batch {

// How a request ended. The texts are JSON.
struct Outcome {
  int status = 0;
  std::string_view body = "null";
  std::string_view error = "null";
  bool fills_context = false;  // Another --max-model-len would change it.
};

// The file of results. Each is appended as it ends, with an id that says which model and request it came from, so the
// file alone tells a later run what is left to do.
class Journal {
 public:
  // Locks the file, which is created with `mode` if it is missing, and changes nothing in it yet.
  Journal(const std::filesystem::path& path, mode_t mode, const Input& input, ModelIdentity& model);
  ~Journal();

  // Takes over the answers in the file, but not its errors. Anything else is stale, and throws Error unless it may go.
  void resume(bool discard_stale);
  // Throws Error if the folder is full or cannot be written.
  void check_room() const;

  bool has(std::size_t index) const { return records_[index].size > 0; }
  std::size_t resumed() const { return resumed_; }
  void add(std::size_t index, const Request& request, const Outcome& outcome);

  // Once every request has a record: leaves just those in the file, in the order of the input.
  void finish();

 private:
  struct Findings;

  // Returns why the line is stale, if it is.
  std::string resume_line(const Line& line, Findings& findings);
  void keep(std::size_t index, Extent record);
  int max_model_len() const { return model_.config().engine.max_model_len.value_or(0); }
  bool is_in_order() const;
  std::filesystem::path scratch_path() const;

  const Input& input_;
  ModelIdentity& model_;
  const bool existed_;
  const std::filesystem::path path_;
  const File file_;
  std::vector<Extent> records_;  // For each request, without the line's ending.
  std::size_t resumed_ = 0;
  std::uint64_t end_ = 0;  // Of the last whole line.
  bool appending_ = false;
  bool finished_ = false;
};

}  // namespace outrider::cli::batch
