#pragma once

#include <curl/curl.h>

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace outrider::client {

// One HTTP exchange through libcurl.
class CurlRequest {
 public:
  using Receiver = std::function<void(std::string_view piece)>;

  explicit CurlRequest(const std::string& url);

  template <typename T>
  void set(CURLoption option, T value) {
    curl_easy_setopt(handle_.get(), option, value);
  }
  void add_header(const std::string& line);

  // Returns false if it was cancelled. Throws Unreachable, another Error, or whatever `receive` throws.
  bool perform(Receiver receive, std::function<bool()> cancelled = {});

  // From the first piece of the body on.
  int status() const;
  std::string_view content_type() const;

 private:
  static std::size_t on_body(char* data, std::size_t one, std::size_t size, void* self);
  static int on_progress(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t);

  std::string address_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_;
  Receiver receive_;
  std::function<bool()> cancelled_;
  std::exception_ptr exception_;  // It may not unwind through C.
};

}  // namespace outrider::client
