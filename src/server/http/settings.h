#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace outrider::http {

inline constexpr std::size_t kMaxBodyBytes = std::size_t{32} << 20;
inline constexpr std::size_t kMaxHeaderBytes = std::size_t{64} << 10;
// For all requests together that are still arriving, or wait to be read by a route.
inline constexpr std::size_t kMaxHeldBytes = std::size_t{512} << 20;
inline constexpr std::size_t kMaxConnections = 65536;

using Seconds = std::chrono::duration<double>;

struct Timeouts {
  // Longer than clients and proxies keep an idle connection, so that they close it first and never reuse a dead one.
  Seconds idle{120};
  // For a handshake, for a request's whole header, and for a pause in its body.
  Seconds client{60};
  // A stream of events that has been silent for this long gets a comment. Zero sends none.
  Seconds stream_silence{0};
};

enum class ClientCertificate : std::uint8_t { kNone, kOptional, kRequired };

struct TlsSettings {
  std::string certificate_file;  // Empty serves plain HTTP.
  std::string key_file;
  std::string authorities_file;
  ClientCertificate client_certificate = ClientCertificate::kNone;
  std::string ciphers;
  bool refresh = false;
};

struct ServerSettings {
  std::string host;
  int port = 0;
  std::string socket_path;  // If set, it replaces the host and the port.
  TlsSettings tls;
  Timeouts timeouts;
  std::vector<std::string> allowed_hosts;
  bool needs_keys = false;  // Which a web page does not have, whatever Host it sends.
};

}  // namespace outrider::http
