#pragma once

#include <openssl/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "server/http/settings.h"

namespace outrider::http {

// The server's certificate, and what it asks of clients.
class TlsContext {
 public:
  // Throws Error naming the flag and the file at fault.
  explicit TlsContext(TlsSettings settings);

  // If the settings ask for it, loads the files again once they have changed. Bad ones leave the old ones in force.
  void refresh();

 private:
  friend class TlsSession;

  const TlsSettings settings_;
  std::string file_versions_;
  std::shared_ptr<SSL_CTX> context_;
};

// Empty for plain HTTP. Throws Error if the settings are incomplete, or a file is unusable.
std::optional<TlsContext> open_tls(const TlsSettings& tls);

// The server's side of one connection, over a socket that does not block.
class TlsSession {
 public:
  // What the socket must offer before the same call is made again.
  enum class Need : std::uint8_t { kNothing, kInput, kRoom };
  struct Outcome {
    std::size_t bytes = 0;  // Zero with kNothing is the end of the connection.
    Need need = Need::kNothing;
  };

  TlsSession(const TlsContext& context, int socket);

  Outcome read(std::span<char> buffer);
  Outcome write(std::string_view bytes);
  // Tells the client that nothing was cut off, if that takes no waiting.
  void say_goodbye();

 private:
  Outcome outcome_of(int result, std::size_t bytes);

  std::unique_ptr<SSL, void (*)(SSL*)> session_;
  bool has_ended_ = false;
};

}  // namespace outrider::http
