#include "net/public_address.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>

namespace outrider::net {
namespace {

// Nothing is connected to.
bool is_public(const char* text) {
  sockaddr_in four{.sin_family = AF_INET};
  if (inet_pton(AF_INET, text, &four.sin_addr) == 1) return is_public_address(reinterpret_cast<sockaddr&>(four));
  sockaddr_in6 six{.sin6_family = AF_INET6};
  EXPECT_EQ(inet_pton(AF_INET6, text, &six.sin6_addr), 1) << text;
  return is_public_address(reinterpret_cast<sockaddr&>(six));
}

TEST(PublicAddress, RefusesThisHostAndItsNetworks) {
  for (const char* address : {"0.0.0.0",
                              "10.255.0.1",
                              "100.64.0.0",
                              "100.127.255.255",
                              "127.8.9.1",
                              "169.254.3.4",
                              "172.16.0.0",
                              "172.31.255.255",
                              "192.168.1.1",
                              "198.19.0.1",
                              "224.0.0.1",
                              "255.255.255.255",
                              "::",
                              "::1",
                              "::10.0.0.1",
                              "::ffff:127.0.0.1",
                              "64:ff9b::10.0.0.1",
                              "64:ff9b:1::1",
                              "2001::1",
                              "2002:a00:1::",
                              "fc00::1",
                              "fd12::3",
                              "fe80::1",
                              "fec0::1",
                              "ff02::1"})
    EXPECT_FALSE(is_public(address)) << address;
}

TEST(PublicAddress, TakesTheirNeighbours) {
  for (const char* address :
       {"1.0.0.0", "9.255.255.255", "11.0.0.0", "100.128.0.0", "172.15.255.255", "172.32.0.0", "192.169.0.0",
        "223.255.255.255", "::ffff:11.0.0.0", "64:ff9b::11.0.0.0", "2001:200::1", "2a00::1"})
    EXPECT_TRUE(is_public(address)) << address;
}

}  // namespace
}  // namespace outrider::net
