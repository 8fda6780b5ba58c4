#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/settings.h"

namespace outrider {

// One commit of a Hub repository in the cache. It decides what is missing, and asks the Hub only for that. A cached
// revision stays at its commit, so that a restart never changes the model.
class HubSnapshot {
 public:
  // Fetches the configuration, tokenizer and template files.
  HubSnapshot(std::string repository, const SourceOptions& options);

  std::filesystem::path folder() const { return cache_.snapshot(commit_); }
  // Makes the model the GGUF file that `wanted` picks, or if that is empty, the one that is the repository's only
  // model. Fetches its header, so that it can be checked before the rest is downloaded.
  void choose_gguf(const std::string& wanted, bool is_for_description);
  // The folder, or the GGUF file, or else its header.
  std::filesystem::path model_path() const;
  void fetch_weights(WeightFormat format, WeightRole role);
  std::filesystem::path fetch_projector();
  bool must_download(WeightFormat format, WeightRole role);

 private:
  bool has_descriptive_files() const;
  bool may_serve_as_it_is() const;
  bool has_weights(WeightFormat format, WeightRole role) const;
  FileNames missing_among(const FileNames& names) const;

  std::string choose_listed_weights(WeightFormat format, WeightRole role);
  void fetch_gguf_header(const std::string& name);
  void try_to_complete();
  void fetch_descriptive_files(const HubSettings& settings);
  void fetch_listing(const HubSettings& settings);
  void fetch_files(const HubSettings& settings, const FileNames& names);
  void require_network(const std::string& what) const;

  const std::string repository_;
  const std::string revision_;
  const HubSettings settings_;
  const HubCache cache_;
  std::string commit_;  // Empty until it is known.
  std::optional<HubListing> listing_;
  FileNames gguf_parts_;  // Empty for other formats.
};

}  // namespace outrider
