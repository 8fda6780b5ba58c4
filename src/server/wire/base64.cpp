#include "server/wire/base64.h"

#include <openssl/evp.h>

namespace outrider::server {

std::string to_base64(std::span<const std::byte> bytes) {
  std::string digits((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(digits.data()), reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return digits;
}

}  // namespace outrider::server
