#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/batch/file.h"
#include "cli/batch/input.h"
#include "cli/batch/model_identity.h"

namespace outrider::cli::batch {

// Where the results go. A file is its own journal; a URL, a pipe or a device gets a finished one that waited elsewhere.
class Destination {
 public:
  // A later run finds a journal in `staging_folder` by the fingerprints of the model and the input.
  Destination(const std::string& target, const std::filesystem::path& staging_folder, const Input& input,
              ModelIdentity& model);

  // Without secrets.
  const std::string& name() const { return name_; }
  const std::filesystem::path& journal_path() const { return journal_path_; }
  mode_t journal_mode() const { return is_staged() ? 0600 : 0666; }

  // Once the journal is finished.
  void deliver() const;

 private:
  bool is_staged() const { return !url_.empty() || stream_; }

  std::string name_;
  std::string url_;
  std::optional<File> stream_;
  std::filesystem::path journal_path_;
};

}  // namespace outrider::cli::batch
