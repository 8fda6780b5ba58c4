#include "checkpoint/hub/listing.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"

namespace outrider {
namespace {

constexpr int kCachedListingVersion = 1;

// Malformed text and missing or mistyped members all read as null, so that callers check only what they need.
Json parse_or_null(std::string_view text) {
  try {
    return parse_json(text, "the listing");
  } catch (const Error&) {
    return nullptr;
  }
}

const Json& member(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found != object.end() ? *found : null;
}

std::string text_of(const Json& object, const char* key) {
  const Json& value = member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

std::int64_t number_of(const Json& object, const char* key) {
  const Json& value = member(object, key);
  return value.is_number_integer() ? value.get<std::int64_t>() : -1;
}

void add(HubListing& listing, const std::string& name, HubFile file) {
  if (is_contained_path(name)) listing.files[name] = std::move(file);
}

}  // namespace

bool HubFile::is_described() const {
  constexpr std::size_t kMaxNameLength = 128;
  const std::string& name = blob_name();
  return size >= 0 && !name.empty() && name.size() <= kMaxNameLength &&
         std::all_of(name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; });
}

FileNames HubListing::names() const {
  FileNames all;
  for (const auto& [name, file] : files) all.insert(name);
  return all;
}

bool HubListing::is_described() const {
  return std::all_of(files.begin(), files.end(), [](const auto& entry) { return entry.second.is_described(); });
}

bool is_hash(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::optional<HubListing> parse_revision(std::string_view text) {
  const Json reply = parse_or_null(text);
  HubListing listing{text_of(reply, "sha")};
  if (!is_hash(listing.commit, kCommitDigits)) return std::nullopt;
  for (const Json& sibling : member(reply, "siblings")) add(listing, text_of(sibling, "rfilename"), {});
  return listing;
}

bool parse_tree_page(std::string_view text, HubListing& listing) {
  const Json page = parse_or_null(text);
  if (!page.is_array()) return false;
  for (const Json& entry : page) {
    if (text_of(entry, "type") != "file") continue;
    add(listing, text_of(entry, "path"),
        {number_of(entry, "size"), text_of(entry, "oid"), text_of(member(entry, "lfs"), "oid"),
         text_of(entry, "xetHash")});
  }
  return true;
}

std::optional<HubListing> parse_cached_listing(std::string_view text, const std::string& commit) {
  const Json cached = parse_or_null(text);
  const Json& files = member(cached, "files");
  if (number_of(cached, "format_version") != kCachedListingVersion || !files.is_object()) return std::nullopt;
  HubListing listing{commit};
  for (const auto& [name, entry] : files.get_ref<const Json::object_t&>()) {
    add(listing, name,
        {number_of(entry, "size"), text_of(entry, "blob_id"), text_of(entry, "lfs_sha256"),
         text_of(entry, "xet_hash")});
  }
  return listing;
}

std::string format_cached_listing(const HubListing& listing) {
  Json::object_t files;
  files.reserve(listing.files.size());
  for (const auto& [name, file] : listing.files) {
    Json entry{{"size", file.size}, {"blob_id", file.git_id}};
    if (!file.sha256.empty()) {
      entry["lfs_sha256"] = file.sha256;
      entry["lfs_size"] = file.size;
    }
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
    files.emplace_back(name, std::move(entry));
  }
  return Json{{"format_version", kCachedListingVersion}, {"files", std::move(files)}}.dump(1);
}

}  // namespace outrider
