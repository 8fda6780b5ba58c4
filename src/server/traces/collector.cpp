#include "server/traces/collector.h"

#include <arpa/inet.h>
#include <curl/curl.h>

#include <cstdint>
#include <memory>
#include <string_view>

#include "base/error.h"

namespace outrider::server {
namespace {

constexpr long kTimeoutSeconds = 10;
constexpr int kPollMilliseconds = 100;

using HeaderList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

// A byte that says "not compressed", and the length.
void add_grpc_frame(std::string& message) {
  const std::uint32_t length = htonl(static_cast<std::uint32_t>(message.size()));
  message.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  message.insert(0, 1, '\0');
}

HeaderList header_list(const TraceSettings& settings) {
  curl_slist* list = curl_slist_append(nullptr, "Expect:");
  list = curl_slist_append(
      list, settings.is_grpc ? "Content-Type: application/grpc" : "Content-Type: application/x-protobuf");
  if (settings.is_grpc) list = curl_slist_append(list, "TE: trailers");
  for (const auto& [name, value] : settings.headers) {
    list = curl_slist_append(list, fmt::format("{}: {}", name, value).c_str());
  }
  return {list, curl_slist_free_all};
}

// gRPC's verdict comes as a header or as a trailer, and libcurl reports both here.
std::size_t note_grpc_status(char* data, std::size_t /*one*/, std::size_t size, void* status) {
  constexpr std::string_view kName = "grpc-status: ";
  if (const std::string_view line(data, size); line.starts_with(kName)) {
    *static_cast<std::string*>(status) = line.substr(kName.size(), line.find_first_of("\r\n") - kName.size());
  }
  return size;
}

std::size_t discard(char* /*data*/, std::size_t /*one*/, std::size_t size, void* /*unused*/) { return size; }

void configure(CURL* handle, const TraceSettings& settings) {
  curl_easy_setopt(handle, CURLOPT_URL, settings.url.c_str());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "outrider");
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_TIMEOUT, kTimeoutSeconds);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, discard);
  if (!settings.authorities_file.empty()) curl_easy_setopt(handle, CURLOPT_CAINFO, settings.authorities_file.c_str());
  if (settings.is_grpc && settings.url.starts_with("http:")) {
    curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE});
    curl_easy_setopt(handle, CURLOPT_PROXY, "");  // A proxy would be spoken to in HTTP/1.
  }
}

// Each batch has a connection of its own, as libcurl 7.88 cannot reuse one that began as HTTP/2.
CURLcode perform(CURL* handle, const std::function<bool()>& gives_up) {
  const std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi(curl_multi_init(), curl_multi_cleanup);
  curl_multi_add_handle(multi.get(), handle);
  int count = 0;
  while (curl_multi_perform(multi.get(), &count) == CURLM_OK && count > 0 && !gives_up()) {
    curl_multi_poll(multi.get(), nullptr, 0, kPollMilliseconds, nullptr);
  }
  const CURLMsg* outcome = curl_multi_info_read(multi.get(), &count);
  const CURLcode code = outcome != nullptr ? outcome->data.result : CURLE_OPERATION_TIMEDOUT;
  curl_multi_remove_handle(multi.get(), handle);
  return code;
}

}  // namespace

void send_to_collector(const TraceSettings& settings, std::string message, const std::function<bool()>& gives_up) {
  if (settings.is_grpc) add_grpc_frame(message);
  const HeaderList headers = header_list(settings);
  std::string grpc_status = "missing";
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(), curl_easy_cleanup);
  configure(handle.get(), settings);
  curl_easy_setopt(handle.get(), CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(handle.get(), CURLOPT_POSTFIELDS, message.data());
  curl_easy_setopt(handle.get(), CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(message.size()));
  curl_easy_setopt(handle.get(), CURLOPT_HEADERFUNCTION, note_grpc_status);
  curl_easy_setopt(handle.get(), CURLOPT_HEADERDATA, &grpc_status);

  if (const CURLcode code = perform(handle.get(), gives_up); code != CURLE_OK) fail("{}", curl_easy_strerror(code));
  long status = 0;
  curl_easy_getinfo(handle.get(), CURLINFO_RESPONSE_CODE, &status);
  if (status / 100 != 2) fail("it answered with the HTTP status {}", status);
  if (settings.is_grpc && grpc_status != "0") fail("its gRPC status is {}", grpc_status);
}

}  // namespace outrider::server
