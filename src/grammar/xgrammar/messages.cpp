#include "grammar/xgrammar/messages.h"

#include <sys/socket.h>

#include <cereal/archives/binary.hpp>
#include <cereal/types/common.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <cerrno>
#include <sstream>

namespace outrider::grammar {
namespace {

// `transfer` is send or recv. Signals may cut either short.
template <typename Byte, typename Transfer>
bool transfer_all(Transfer transfer, int socket, Byte* bytes, std::size_t size) {
  while (size > 0) {
    const ssize_t done = transfer(socket, bytes, size, MSG_NOSIGNAL);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return false;
    bytes += done;
    size -= done;
  }
  return true;
}

}  // namespace

template <typename Message>
bool send_message(int socket, const Message& message) {
  std::ostringstream stream;
  cereal::BinaryOutputArchive{stream}(message);
  const std::string_view bytes = stream.view();
  const std::size_t size = bytes.size();
  return transfer_all(send, socket, reinterpret_cast<const char*>(&size), sizeof size) &&
         transfer_all(send, socket, bytes.data(), size);
}

template <typename Message>
std::optional<Message> receive_message(int socket) {
  std::size_t size = 0;
  if (!transfer_all(recv, socket, reinterpret_cast<char*>(&size), sizeof size)) return {};
  std::string bytes(size, '\0');
  if (!transfer_all(recv, socket, bytes.data(), size)) return {};
  std::istringstream stream(std::move(bytes));
  Message message;
  cereal::BinaryInputArchive{stream}(message);
  return message;
}

template bool send_message(int, const ParseRequest&);
template bool send_message(int, const ParseReply&);
template std::optional<ParseRequest> receive_message(int);
template std::optional<ParseReply> receive_message(int);

}  // namespace outrider::grammar
