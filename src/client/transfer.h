#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "net/http_client.h"
#include "outrider/error.h"

// Whole files to and from URLs.
namespace outrider::client {

// No connection was made.
class Unreachable : public Error {
 public:
  using Error::Error;
};

bool is_url(std::string_view text);
// Throws Unreachable or another Error, unless the server at `url` answered or the request was cancelled.
void check_connection(const net::HttpResponse& response, const std::string& url);

// These throw Error. An upload is a PUT, and is tried a few times.
void download(const std::string& url, const std::function<void(std::string_view piece)>& receive);
void upload(const std::filesystem::path& file, const std::string& url);

}  // namespace outrider::client
