#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

namespace outrider::http {

// A client's stream of bytes, encrypted or not. One read and one write may be pending at a time.
class Transport {
 public:
  // Gets the number of bytes moved, which is zero once the stream has ended. It never runs within the call that it is
  // given to, and must keep the transport and the buffer alive.
  using Done = std::function<void(std::size_t bytes)>;

  virtual ~Transport() = default;

  virtual void read_some(std::span<char> buffer, Done done) = 0;
  virtual void write_some(std::string_view bytes, Done done) = 0;
  virtual void end_output() = 0;
  virtual void close() = 0;
  // Runs `task` on the network thread. Only this method may be called from another.
  virtual void post(std::function<void()> task) = 0;
};

}  // namespace outrider::http
