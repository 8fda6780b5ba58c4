#include "parallel/messages.h"

namespace outrider::parallel {
namespace {

void exchange_with(Link& link, int other, Link::Transfer transfer) {
  std::vector<Link::Transfer> transfers(link.ranks());
  transfers[other] = transfer;
  link.exchange(transfers);
}

}  // namespace

void send(Link& link, int to, std::span<const std::byte> message) {
  const std::size_t size = message.size();
  exchange_with(link, to, {.outgoing = std::as_bytes(std::span(&size, 1))});
  exchange_with(link, to, {.outgoing = message});
}

std::vector<std::byte> receive(Link& link, int from) {
  std::size_t size = 0;
  exchange_with(link, from, {.incoming = std::as_writable_bytes(std::span(&size, 1))});
  std::vector<std::byte> message(size);
  exchange_with(link, from, {.incoming = message});
  return message;
}

}  // namespace outrider::parallel
