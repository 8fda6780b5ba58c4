#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

namespace outrider::media {

inline constexpr std::size_t kMostFileBytes = std::size_t{64} << 20;

// Where requests may have images read from, beside data URLs.
struct UrlAccess {
  // If there are any, only these hosts, at whatever address. Otherwise any host, at a public address.
  std::vector<std::string> domains;
  std::filesystem::path local_folder;  // For file URLs. Empty is none.
};

bool needs_download(std::string_view url);

// The bytes that a data, HTTP or file URL stands for. Its errors complete "The image cannot be read: ".
std::string read_url(const std::string& url, const UrlAccess& access, std::chrono::steady_clock::time_point deadline);

std::string data_url_of(std::string_view media_type, std::string_view bytes);

}  // namespace outrider::media
