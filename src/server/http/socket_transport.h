#pragma once

#include <boost/asio/basic_stream_socket.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <memory>

#include "server/http/tls.h"
#include "server/http/transport.h"

namespace outrider::http {

using Executor = boost::asio::io_context::executor_type;
using Protocol = boost::asio::generic::stream_protocol;
using Socket = boost::asio::basic_stream_socket<Protocol, Executor>;

// Speaks TLS unless `tls` is null. The handshake happens within the first read.
std::unique_ptr<Transport> open_transport(Socket socket, const TlsContext* tls);

}  // namespace outrider::http
