#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace outrider::http {

// Why the server turns a request away.
struct Refusal {
  int status = 0;
  std::string reason;
};

// Reads one HTTP/1 request, within the limits on its header and its body.
class RequestParser {
 public:
  enum class Progress : std::uint8_t { kNeedsMore, kHeadDone, kDone, kRefused };

  RequestParser();
  ~RequestParser();

  // Takes what it can from the front of `input`. It stops once after the header, with kHeadDone.
  Progress feed(std::string& input);
  // From now on the body is read but not kept.
  void discard_body();

  Request& request();
  Refusal refusal() const;
  std::size_t held_bytes() const;
  std::size_t body_bytes() const;  // Received so far, whether kept or not.

  bool has_head() const;
  bool awaits_continue() const;
  bool is_head_only() const;
  // These two need the header.
  bool takes_chunks() const;
  bool keeps_alive() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// Such as "Not Found".
std::string_view reason_phrase(int status);

}  // namespace outrider::http
