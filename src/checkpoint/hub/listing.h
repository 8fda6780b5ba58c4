#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/file_names.h"

namespace outrider {

struct HubFile {
  std::int64_t size = -1;
  std::string git_id;
  std::string sha256;    // Only for large files.
  std::string xet_hash;  // Only passed on to the Python client.

  const std::string& blob_name() const { return sha256.empty() ? git_id : sha256; }
  // Whether the size and a name that is safe in the cache are known. A gated repository masks its hashes.
  bool is_described() const;
};

// The files of one commit. No name leads out of the folder that it is joined to.
struct HubListing {
  std::string commit;
  std::map<std::string, HubFile, std::less<>> files;

  FileNames names() const;
  bool is_described() const;
};

inline constexpr std::size_t kCommitDigits = 40;
inline constexpr std::size_t kSha256Digits = 64;
bool is_hash(std::string_view text, std::size_t digits);

// From the Hub's API. Empty or false if the text is not what the route returns.
std::optional<HubListing> parse_revision(std::string_view text);  // It has the names alone.
bool parse_tree_page(std::string_view text, HubListing& listing);

// The format of the Python client's trees/COMMIT.json.
std::optional<HubListing> parse_cached_listing(std::string_view text, const std::string& commit);
std::string format_cached_listing(const HubListing& listing);

}  // namespace outrider
