#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/partial_file.h"
#include "checkpoint/hub/session.h"
#include "checkpoint/hub/settings.h"

namespace outrider {

// The Hub's protocol for one repository. It retries what may pass, and throws Error with the cause and the remedy for
// the rest. For one thread at a time.
class HubClient {
 public:
  // Told of each change in a file's size. It may throw to stop the download.
  using Observer = std::function<void(std::int64_t bytes)>;

  HubClient(HubSettings settings, std::string repository);

  HubListing list(const std::string& revision);
  // For a file that the listing only names.
  HubFile describe(const std::string& commit, const std::string& name);
  // `count` bytes from `first`, which the file must have.
  std::string read_range(const std::string& commit, const std::string& name, std::int64_t first, std::int64_t count);
  // Brings `target` to the file's size and checksum.
  void download(const std::string& commit, const std::string& name, const HubFile& file, PartialFile& target,
                const Observer& observe);

 private:
  struct Transfer;

  HubResponse send(const HubRequest& request);
  std::string file_url(const std::string& commit, const std::string& name) const;
  HubResponse get_text(const std::string& url, std::string& text);
  void add_tree(HubListing& listing);
  void receive_rest(const Transfer& transfer);
  bool should_retry(const HubResponse& response, int& failures) const;
  // `name` is the file that was asked for, if any.
  [[noreturn]] void explain(const HubResponse& response, const std::string& revision, const std::string& name) const;

  HubSettings settings_;
  std::string repository_;
  HubSession session_;
};

}  // namespace outrider
