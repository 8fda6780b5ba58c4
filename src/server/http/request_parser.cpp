#include "server/http/request_parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <optional>

#include "base/lower_case.h"
#include "server/http/ascii.h"
#include "server/http/settings.h"
#include "server/http/target.h"

namespace outrider::http {
namespace {

namespace beast = boost::beast;

// A header's items, over all its lines and in lower case.
std::vector<std::string> items_of(const Request& request, std::string_view name) {
  std::vector<std::string> items;
  for (const auto& [key, value] : request.headers) {
    if (key != name) continue;
    for (const std::string_view item : list_items(value)) items.push_back(lower_case(item));
  }
  return items;
}

// Beast takes a body of unknown coding for none, and would read it as the next request.
std::optional<Refusal> objection_to_codings(const Request& request, bool is_chunked) {
  const std::vector<std::string> transfer = items_of(request, "transfer-encoding");
  if (!transfer.empty() && !is_chunked)
    return Refusal{400, "the request's body has no known end; send Content-Length, or chunks in HTTP/1.1"};
  if (transfer.size() > 1) return Refusal{501, "the only Transfer-Encoding that is read is chunked"};
  // Some clients name a character set here, which does no harm.
  constexpr auto kCompressed = std::to_array<std::string_view>({"gzip", "x-gzip", "deflate", "compress", "br", "zstd"});
  const std::vector<std::string> content = items_of(request, "content-encoding");
  if (std::ranges::find_first_of(content, kCompressed) == content.end()) return std::nullopt;
  return Refusal{415, "a compressed body is not read; send it without Content-Encoding"};
}

}  // namespace

class RequestParser::Impl final : public beast::http::basic_parser<true> {
 public:
  Impl() {
    header_limit(kMaxHeaderBytes);
    body_limit(kMaxBodyBytes);
  }

  // Beast's own header limit holds for each call, not for their sum, and not for the framing of chunks.
  std::size_t take(std::string_view input) {
    const bool in_header = !is_header_done();
    const std::size_t used = put(boost::asio::const_buffer(input.data(), input.size()), error);
    if (in_header) header_bytes += used;
    const std::size_t unfinished = error == beast::http::error::need_more ? input.size() - used : 0;
    if (header_bytes + unfinished > kMaxHeaderBytes) error = beast::http::error::header_limit;
    if (error == beast::http::error::header_limit && version == 0 && input.find('\n') > kMaxHeaderBytes)
      objection = {414, fmt::format("the request's address is longer than {} KiB", kMaxHeaderBytes >> 10)};
    return used;
  }

  Request request;
  beast::error_code error;
  std::optional<Refusal> objection;  // To a request that Beast does not refuse, or not for the right reason.
  int version = 0;
  bool head_only = false;
  bool keeps_body = true;
  std::size_t header_bytes = 0;
  std::size_t body_bytes = 0;

 private:
  using Text = beast::string_view;
  using Code = beast::error_code;

  void on_request_impl(beast::http::verb verb, Text method, Text target, int number, Code& /*code*/) override {
    head_only = verb == beast::http::verb::head;
    request.method = head_only ? "GET" : std::string(method);
    request.path = path_of(target);
    // It comes before the header's, which it overrules (RFC 9112, 3.2.2).
    if (const std::string_view host = authority_of(target); !host.empty()) request.headers.emplace_back("host", host);
    if (const std::size_t mark = target.find('?'); mark != Text::npos)
      request.query = std::string(target.substr(mark + 1));
    version = number;
  }

  // A trailer is dropped, so that nothing changes a header after it has been judged.
  void on_field_impl(beast::http::field /*field*/, Text name, Text value, Code& /*code*/) override {
    if (is_header_done()) {
      header_bytes += name.size() + value.size();
    } else {
      request.headers.emplace_back(lower_case(name), std::string(value));
    }
  }

  void on_header_impl(Code& /*code*/) override {
    objection = objection_to_codings(request, chunked() && version >= 11);
  }

  std::size_t on_body_impl(Text piece, Code& /*code*/) override {
    if (keeps_body) request.body.append(piece.data(), piece.size());
    body_bytes += piece.size();
    return piece.size();
  }

  std::size_t on_chunk_body_impl(std::uint64_t /*left*/, Text piece, Code& code) override {
    return on_body_impl(piece, code);
  }

  void on_response_impl(int /*status*/, Text /*reason*/, int /*version*/, Code& /*code*/) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/, Code& /*code*/) override {}
  void on_chunk_header_impl(std::uint64_t /*size*/, Text /*extensions*/, Code& /*code*/) override {}
  void on_finish_impl(Code& /*code*/) override {}
};

RequestParser::RequestParser() : impl_(std::make_unique<Impl>()) {}

RequestParser::~RequestParser() = default;

RequestParser::Progress RequestParser::feed(std::string& input) {
  const bool had_head = has_head();
  std::size_t used = 0;
  impl_->error = {};
  while (used < input.size() && !impl_->error && !impl_->is_done() && has_head() == had_head) {
    used += impl_->take(std::string_view(input).substr(used));
  }
  input.erase(0, used);
  if (impl_->objection || (impl_->error && impl_->error != beast::http::error::need_more)) return Progress::kRefused;
  if (has_head() != had_head) return Progress::kHeadDone;
  return impl_->is_done() ? Progress::kDone : Progress::kNeedsMore;
}

void RequestParser::discard_body() { impl_->keeps_body = false; }

Request& RequestParser::request() { return impl_->request; }

Refusal RequestParser::refusal() const {
  if (impl_->objection) return *impl_->objection;
  if (impl_->error == beast::http::error::body_limit) {
    return {413, fmt::format("the request's body is larger than {} MiB", kMaxBodyBytes >> 20)};
  }
  if (impl_->error == beast::http::error::header_limit) {
    return {431, fmt::format("the request's header is larger than {} KiB", kMaxHeaderBytes >> 10)};
  }
  return {400, "the request is not valid HTTP: " + impl_->error.message()};
}

std::size_t RequestParser::held_bytes() const {
  const Request& request = impl_->request;
  return impl_->header_bytes + request.headers.capacity() * sizeof(Headers::value_type) + request.body.size();
}

std::size_t RequestParser::body_bytes() const { return impl_->body_bytes; }

bool RequestParser::has_head() const { return impl_->is_header_done(); }

bool RequestParser::awaits_continue() const {
  return !impl_->is_done() && takes_chunks() && lower_case(impl_->request.header("expect")) == "100-continue";
}

bool RequestParser::is_head_only() const { return impl_->head_only; }

bool RequestParser::takes_chunks() const { return impl_->version >= 11; }

bool RequestParser::keeps_alive() const { return takes_chunks() && impl_->keep_alive(); }

std::string_view reason_phrase(int status) { return beast::http::obsolete_reason(beast::http::int_to_status(status)); }

}  // namespace outrider::http
