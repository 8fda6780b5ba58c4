#include "net/public_address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace outrider::net {
namespace {

struct Subnet {
  const char* first;
  int bits;
};

// From IANA's registries of special-purpose addresses, and Azure's address for its own services.
constexpr Subnet kSpecialIpv4[] = {{"0.0.0.0", 8},        {"10.0.0.0", 8},     {"100.64.0.0", 10},  {"127.0.0.0", 8},
                                   {"168.63.129.16", 32}, {"169.254.0.0", 16}, {"172.16.0.0", 12},  {"192.0.0.0", 24},
                                   {"192.0.2.0", 24},     {"192.88.99.0", 24}, {"192.168.0.0", 16}, {"198.18.0.0", 15},
                                   {"198.51.100.0", 24},  {"203.0.113.0", 24}, {"224.0.0.0", 3}};
constexpr Subnet kGlobalIpv6[] = {{"2000::", 3}};
constexpr Subnet kSpecialIpv6[] = {{"2001::", 23}, {"2001:db8::", 32}, {"2002::", 16}, {"3fff::", 20}};
// These stand for the IPv4 address in their last four bytes.
constexpr Subnet kTranslatedIpv6[] = {{"::ffff:0:0", 96}, {"64:ff9b::", 96}};

bool is_within(int family, const std::uint8_t* address, std::span<const Subnet> subnets) {
  return std::ranges::any_of(subnets, [&](const Subnet& subnet) {
    std::array<std::uint8_t, sizeof(in6_addr)> first{};
    inet_pton(family, subnet.first, first.data());
    for (int bit = 0; bit < subnet.bits; ++bit) {
      if (((address[bit / 8] ^ first[bit / 8]) & 0x80 >> bit % 8) != 0) return false;
    }
    return true;
  });
}

}  // namespace

bool is_public_address(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    const in_addr& four = reinterpret_cast<const sockaddr_in&>(address).sin_addr;
    return !is_within(AF_INET, reinterpret_cast<const std::uint8_t*>(&four), kSpecialIpv4);
  }
  if (address.sa_family != AF_INET6) return false;
  const std::uint8_t* six = reinterpret_cast<const sockaddr_in6&>(address).sin6_addr.s6_addr;
  if (is_within(AF_INET6, six, kTranslatedIpv6)) return !is_within(AF_INET, six + 12, kSpecialIpv4);
  return is_within(AF_INET6, six, kGlobalIpv6) && !is_within(AF_INET6, six, kSpecialIpv6);
}

}  // namespace outrider::net
