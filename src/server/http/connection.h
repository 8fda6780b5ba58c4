#pragma once

#include <boost/asio/basic_stream_socket.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <chrono>
#include <functional>
#include <memory>

#include "server/http/server.h"

namespace outrider::http {

using Executor = boost::asio::io_context::executor_type;
using Socket = boost::asio::basic_stream_socket<boost::asio::generic::stream_protocol, Executor>;

// One client's requests, answered in order. These methods are for the network thread only.
class Connection {
 public:
  // Starts serving `socket`. `on_close` is called once, and never from within `open`.
  static std::shared_ptr<Connection> open(Socket socket, Application& application,
                                          std::function<void(const Connection*)> on_close);
  virtual ~Connection() = default;

  virtual void close() = 0;
  // Closes as soon as no request is being answered.
  virtual void drain() = 0;
  // Closes if the client has kept the connection waiting for too long.
  virtual void expire(std::chrono::steady_clock::time_point now) = 0;
};

}  // namespace outrider::http
