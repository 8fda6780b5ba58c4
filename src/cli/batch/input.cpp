#include "cli/batch/input.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"
#include "base/text_reader.h"
#include "cli/batch/custom_id.h"
#include "cli/batch/fingerprint.h"
#include "client/transfer.h"
#include "net/url.h"

namespace outrider::cli::batch {
namespace {

constexpr std::string_view kPrefix = "/v1";
constexpr auto kUrls = std::to_array<std::string_view>({"/v1/chat/completions", "/v1/completions", "/v1/responses",
                                                        "/v1/messages", "/v1/chat/completions/batch", "/v1/embeddings",
                                                        "/v1/score", "/v1/rerank", "/score", "/rerank"});

std::string name_of_source(const std::string& source) {
  return client::is_url(source) ? net::without_secrets(source) : source;
}

bool is_plain_file(const std::string& source) {
  if (std::error_code ignored; client::is_url(source) || !std::filesystem::is_regular_file(source, ignored))
    return false;
  TextReader reader(source);
  reader.read_piece();
  return !reader.found_mark();
}

// Lines are read twice, by their place, so what can be read only once or must be converted is copied.
File open_source(const std::string& source) {
  if (is_plain_file(source)) return {source, O_RDONLY};
  File copy = File::temporary();
  TextDecoder decoder(name_of_source(source));
  const auto keep = [&](std::string_view piece) { copy.write(decoder.decode(piece)); };
  client::is_url(source) ? client::download(source, keep) : File(source, O_RDONLY).read_pieces(keep);
  copy.write(decoder.decode("", true));
  return copy;
}

// Each of their lines would be an error that does not name the cause.
void refuse_other_formats(const File& file, const std::string& name) {
  const std::string start = file.read({0, 2});
  if (start == "\x1F\x8B") fail("{} is compressed; unpack it, or give it as `-i <(zcat FILE)`", name);
  if (start.find('\0') != std::string::npos) check_text(start, name);
}

Json parse_object(std::string_view text) {
  check_text(text, "it");
  Json line;
  try {
    line = parse_json(text, "it");
  } catch (const Error& error) {
    if (text.find("}\r{") != std::string_view::npos) fail("it has several requests; end lines with LF or CRLF, not CR");
    // The parser sees one line, and would call it the first.
    constexpr std::string_view kPlace = "line 1, ";
    std::string message = error.what();
    if (const std::size_t place = message.find(kPlace); place != std::string::npos) message.erase(place, kPlace.size());
    fail("{}", message);
  }
  if (!line.is_object()) fail("it is not a JSON object; each request must be one, on a line of its own");
  return line;
}

std::string read_route(Json& line) {
  const Json& method = line["method"];
  if (!method.is_null() && !(method.is_string() && strcasecmp(method.get<std::string>().c_str(), "POST") == 0))
    fail("its method must be POST, not {:.100}", method.dump());
  const std::string url = line["url"].is_string() ? line["url"].get<std::string>() : "";
  if (std::ranges::find(kUrls, url) == kUrls.end())
    fail("its url is {:.200}, and must be one of {}", line["url"].dump(), fmt::join(kUrls, ", "));
  return url.substr(url.starts_with(kPrefix) ? kPrefix.size() : 0);
}

// The engine would seed by order of arrival, which an interruption changes.
std::string read_body(Json& body, std::string_view custom_id, std::optional<std::int64_t> seed) {
  if (!body.is_object()) fail("it needs a body that is a JSON object");
  if (body.contains("stream") && !body["stream"].is_null() && body["stream"] != false)
    fail("a batch cannot stream; remove `stream` from its body");
  body.erase("background");  // Its record would be a promise, which nobody could redeem.
  constexpr int kSpareBits = 2;
  if (seed && (body["seed"].is_null() || body["seed"] == -1))
    body["seed"] = fingerprint(custom_id, *seed) >> kSpareBits;
  return body.dump();
}

Request parse_request(std::string_view text, std::optional<std::int64_t> seed) {
  Request request{.fingerprint = fingerprint(text)};
  try {
    Json line = parse_object(text);
    request.fingerprint = fingerprint(line.dump());
    request.custom_id = read_custom_id(line, text);
    if (!line["custom_id"].is_string() && !line["custom_id"].is_number())
      fail("it needs a custom_id that is a string or a number");
    request.route = read_route(line);
    request.body = read_body(line["body"], request.custom_id, seed);
    Json& body = line["body"];
    if (body["model"].is_string()) request.model = body["model"].get<std::string>();
    request.truncates_to_context = body["truncate_prompt_tokens"] == -1 || body["truncation"] == "auto";
  } catch (const Error& error) {
    request.fault = error.what();
  }
  return request;
}

}  // namespace

Input::Input(const std::string& source, std::optional<std::int64_t> seed) : file_(open_source(source)), seed_(seed) {
  const std::string name = name_of_source(source);
  refuse_other_formats(file_, name);
  file_.read_lines([&](const Line& line) {
    const Request request = parse_request(line.text, seed_);
    first_with_id_.emplace(batch::fingerprint(request.custom_id), entries_.size());
    entries_.push_back({line.extent, line.number, request.fingerprint, &*models_.insert(request.model).first});
  });
  if (size() > 0 && file_.read({entries_.front().extent.offset, 1}) == "[" &&
      file_.read({entries_.back().extent.end() - 1, 1}) == "]")
    fail("{} is a JSON array, not one request a line; convert it with `jq -c '.[]'`", name);
}

std::uint64_t Input::fingerprint() const {
  std::uint64_t print = 0;
  for (const Entry& entry : entries_) print += entry.fingerprint;
  return print;
}

std::optional<std::size_t> Input::find(std::string_view custom_id, std::uint64_t fingerprint) const {
  const auto found = first_with_id_.find(batch::fingerprint(custom_id));
  if (found == first_with_id_.end() || entries_[found->second].fingerprint != fingerprint) return std::nullopt;
  return found->second;
}

Request Input::read(std::size_t index) const {
  const Entry& entry = entries_[index];
  Request request = parse_request(file_.read(entry.extent), seed_);
  if (request.fingerprint != entry.fingerprint)
    fail("{} changed during the run, at line {}; run the same command to go on", file_.name(), entry.number);
  const std::size_t first = first_with_id_.at(batch::fingerprint(request.custom_id));
  if (request.fault.empty() && first != index)
    request.fault = fmt::format("its custom_id is that of line {} too, and must be unique", line_number(first));
  return request;
}

}  // namespace outrider::cli::batch
