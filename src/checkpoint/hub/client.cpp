#include "checkpoint/hub/client.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <optional>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "net/url.h"

namespace outrider {
namespace {

using namespace std::chrono_literals;
using Failure = HubResponse::Failure;

constexpr std::array<std::chrono::milliseconds, 6> kRetryDelays{500ms, 1s, 2s, 4s, 8s, 8s};
// A host without a network should say so soon.
constexpr int kRetriesWithoutConnection = 3;
constexpr std::chrono::seconds kLongestRequestedDelay = 10min;
constexpr std::size_t kMaxListingBytes = 64 << 20;
constexpr int kMaxListingPages = 1000;  // Of 1,000 files each.
constexpr std::int64_t kSmallFileBytes = 64 << 20;
// The Hub's storage refuses to send more than 50 GB in one response. Far less is asked for, so that common files take
// the same path as those.
constexpr std::int64_t kRangeBytes = 1 << 30;
constexpr std::string_view kTokenRefusal =
    "refused the token, which may have expired (it is --hf-token, HF_TOKEN or the stored one)";
constexpr std::string_view kLinkedEtag = "x-linked-etag";

std::optional<std::int64_t> number_after(std::string_view text, std::string_view prefix = "") {
  const std::size_t start = text.find(prefix);
  if (start == std::string_view::npos) return std::nullopt;
  std::int64_t value = -1;
  std::from_chars(text.data() + start + prefix.size(), text.data() + text.size(), value);
  return value < 0 ? std::nullopt : std::optional(value);
}

bool may_pass(const HubResponse& response) {
  constexpr std::array kStatuses{408, 429, 500, 502, 503, 504};
  if (response.failure == Failure::kNone) return std::count(kStatuses.begin(), kStatuses.end(), response.status) > 0;
  return response.failure == Failure::kUnreachable || response.failure == Failure::kBroken;
}

// From `RateLimit: "api";r=0;t=55` (none remain for 55 s) or `Retry-After: 55`.
std::chrono::seconds requested_delay(const HubResponse& response) {
  const std::string_view limit = response.header("ratelimit");
  const auto seconds =
      number_after(limit, "r=") == 0 ? number_after(limit, "t=") : number_after(response.header("retry-after"));
  return std::chrono::seconds(seconds.value_or(0));
}

std::string describe_failure(const HubResponse& response) {
  if (response.failure != Failure::kNone) return response.cause;
  const std::string_view message = response.header("x-error-message");
  return fmt::format("HTTP {}{}{}", response.status, message.empty() ? "" : ": ", message);
}

// From `Link: <URL>; rel="next"`. Empty on the last page.
std::string next_page(const HubResponse& response) {
  const std::string_view links = response.header("link");
  const std::size_t relation = links.find("rel=\"next\"");
  if (relation == std::string_view::npos) return "";
  const std::size_t start = links.rfind('<', relation) + 1;
  return std::string(links.substr(start, links.find('>', start) - start));
}

std::string_view bare_etag(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.starts_with('"')) etag.remove_prefix(1);
  if (etag.ends_with('"')) etag.remove_suffix(1);
  return etag;
}

[[noreturn]] void explain_transport(const HubResponse& response, const std::string& what) {
  const char* remedy = "check HF_ENDPOINT";
  if (response.failure == Failure::kUntrusted) {
    remedy = "if your network has its own certificate authority, name its bundle in SSL_CERT_FILE";
  } else if (response.failure == Failure::kUnreachable) {
    remedy = "check the network, HTTPS_PROXY and HF_ENDPOINT, or name a folder that holds the model";
  } else if (response.failure == Failure::kBroken) {
    remedy = "run again to resume, with a larger HF_HUB_DOWNLOAD_TIMEOUT or HF_HUB_ETAG_TIMEOUT on a slow network";
  }
  fail("cannot get {} from {}: {}; {}", what, response.origin, response.cause, remedy);
}

}  // namespace

// One file on its way to the disk.
struct HubClient::Transfer {
  const std::string& commit;
  const std::string& name;
  const HubFile& file;
  PartialFile& target;
  const Observer& observe;

  void restart() const {
    const std::int64_t dropped = target.size();
    target.clear();
    observe(-dropped);
  }

  // Of the next request. Nothing for a file that one response can hold.
  std::optional<std::int64_t> last_byte() const {
    if (file.size <= kRangeBytes) return std::nullopt;
    return std::min((target.size() / kRangeBytes + 1) * kRangeBytes, file.size) - 1;
  }

  // A server may ignore the range and send the whole file.
  void begin(const net::HttpResponse& response) const {
    const std::string_view range = response.status == 206 ? response.header("content-range") : "bytes 0";
    const std::int64_t first = number_after(range, "bytes ").value_or(-1);
    const std::int64_t last = number_after(range, "-").value_or(file.size - 1);
    const bool is_this_file = last < file.size && number_after(range, "/").value_or(file.size) == file.size;
    // It may also compress what it was asked not to, and then the length is not the file's.
    const std::string_view coding = response.header("content-encoding");
    const bool is_plain = coding.empty() || coding == "identity";
    const auto length = number_after(is_plain ? response.header("content-length") : "");
    if (!is_this_file || (first != 0 && first != target.size()) || (length && *length != last + 1 - first))
      mismatch(response);
    if (first != target.size()) restart();
  }

  void append(const net::HttpResponse& response, std::string_view piece) const {
    if (std::ssize(piece) > file.size - target.size()) {
      restart();
      mismatch(response);
    }
    target.append(piece);
    observe(std::ssize(piece));
  }

  [[noreturn]] void mismatch(const net::HttpResponse& response) const {
    fail("{} sent something other than the {} bytes of {}; check for a proxy or a login page in the way",
         response.origin, file.size, name);
  }
};

HubClient::HubClient(HubSettings settings, std::string repository)
    : settings_(std::move(settings)),
      repository_(std::move(repository)),
      session_(settings_.endpoint, settings_.token) {}

HubListing HubClient::list(const std::string& revision) {
  std::string text;
  const HubResponse response = get_text(
      fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, repository_, net::escape_url(revision)), text);
  if (!response.succeeded()) explain(response, revision, "");
  std::optional<HubListing> listing = parse_revision(text);
  if (!listing || (is_hash(revision, kCommitDigits) && listing->commit != revision)) {
    fail("{} did not answer for {} as the Hub does; check HF_ENDPOINT, and for a proxy or a login page in the way",
         response.origin, repository_);
  }
  add_tree(*listing);
  return std::move(*listing);
}

// The tree gives every size and hash at once. Some mirrors lack it, and are then asked file by file.
void HubClient::add_tree(HubListing& listing) {
  std::string url =
      fmt::format("{}/api/models/{}/tree/{}?recursive=true", settings_.endpoint, repository_, listing.commit);
  for (int page = 0; page < kMaxListingPages && !url.empty(); ++page) {
    std::string text;
    const HubResponse response = get_text(url, text);
    if (!response.succeeded() || !parse_tree_page(text, listing)) return;
    url = next_page(response);
  }
}

HubFile HubClient::describe(const std::string& commit, const std::string& name) {
  const HubRequest request{
      .url = file_url(commit, name), .timeout = settings_.listing_timeout, .final_header = kLinkedEtag};
  HubResponse response = send(request);
  for (int failures = 0; should_retry(response, failures);) response = send(request);

  // The redirect to a large file's storage describes the file itself.
  const bool linked = !response.header(kLinkedEtag).empty();
  if (!response.succeeded() && !linked) explain(response, commit, name);
  const std::string etag(bare_etag(response.header(linked ? kLinkedEtag : "etag")));
  std::optional<std::int64_t> size = number_after(response.header("x-linked-size"));
  if (!size && linked) size = number_after(send({request.url, request.timeout}).header("content-length"));
  if (!size && !linked) size = number_after(response.header("content-length"));

  const HubFile file{size.value_or(-1), etag, is_hash(etag, kSha256Digits) ? etag : ""};
  if (!file.is_described()) {
    fail("{} gave no usable size and ETag for {} of {}; check HF_ENDPOINT", response.origin, name, repository_);
  }
  return file;
}

std::string HubClient::read_range(const std::string& commit, const std::string& name, std::int64_t first,
                                  std::int64_t count) {
  struct Enough : std::exception {};
  for (int failures = 0;;) {
    std::string bytes;
    std::int64_t skipped = 0;  // A server may ignore the range and send the whole file.
    const auto receive = [&](const net::HttpResponse& reply, std::string_view piece) {
      skipped = reply.status == 206 ? 0 : first;
      if (std::ssize(bytes.append(piece)) >= skipped + count) throw Enough();
    };
    try {
      HubResponse response =
          send({file_url(commit, name), settings_.download_timeout, first, first + count - 1, receive});
      if (response.succeeded()) response = {{Failure::kBroken, "the file ended early", response.origin}};
      if (!should_retry(response, failures)) explain(response, commit, name);
    } catch (const Enough&) {
      return bytes.substr(skipped, count);
    }
  }
}

void HubClient::download(const std::string& commit, const std::string& name, const HubFile& file, PartialFile& target,
                         const Observer& observe) {
  const Transfer transfer{commit, name, file, target, observe};
  // Without a checksum nothing would show that what an earlier process left is damaged, and a small file is soon here.
  const bool has_checksum = is_hash(file.sha256, kSha256Digits);
  if (target.size() > file.size || (!has_checksum && file.size <= kSmallFileBytes)) target.clear();
  // A second try does without whatever an earlier process left.
  for (int tries = 0; tries < 2; ++tries) {
    receive_rest(transfer);
    if (!has_checksum || target.sha256() == file.sha256) return;
    transfer.restart();
  }
  fail("{} of {} arrived damaged twice (its SHA-256 is not the published one); check the proxy or mirror in use", name,
       repository_);
}

void HubClient::receive_rest(const Transfer& transfer) {
  const PartialFile& target = transfer.target;
  std::int64_t furthest = target.size();
  for (int failures = 0; target.size() < transfer.file.size;) {
    bool begun = false;
    const auto receive = [&](const net::HttpResponse& reply, std::string_view piece) {
      if (!std::exchange(begun, true)) transfer.begin(reply);
      transfer.append(reply, piece);
    };
    HubResponse response = send({file_url(transfer.commit, transfer.name), settings_.download_timeout, target.size(),
                                 transfer.last_byte(), receive});
    if (target.size() == transfer.file.size) return;
    if (target.size() > furthest) {
      furthest = target.size();
      failures = 0;
      if (response.succeeded() && response.status == 206) continue;
    }
    if (response.succeeded()) response = {{Failure::kBroken, "the file ended early", response.origin}};
    if (!should_retry(response, failures)) explain(response, transfer.commit, transfer.name);
  }
}

HubResponse HubClient::send(const HubRequest& request) {
  static std::atomic<bool> has_warned = false;  // Each file has a client of its own.
  HubResponse response = session_.send(request);
  if (response.was_token_refused && response.failure == Failure::kNone && response.status < 400 &&
      !has_warned.exchange(true)) {
    log::warning("The Hub {}, so public files are fetched without it", kTokenRefusal);
  }
  return response;
}

std::string HubClient::file_url(const std::string& commit, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repository_, commit, net::escape_url(name, "/"));
}

HubResponse HubClient::get_text(const std::string& url, std::string& text) {
  const auto receive = [&](const net::HttpResponse& response, std::string_view piece) {
    if (text.append(piece).size() > kMaxListingBytes)
      fail("{} sent a listing without end; check HF_ENDPOINT", response.origin);
  };
  for (int failures = 0;;) {
    text.clear();
    HubResponse response = send({.url = url, .timeout = settings_.listing_timeout, .receive = receive});
    if (!should_retry(response, failures)) return response;
  }
}

// Waits before it returns true.
bool HubClient::should_retry(const HubResponse& response, int& failures) const {
  const int limit =
      response.failure == Failure::kUnreachable ? kRetriesWithoutConnection : static_cast<int>(kRetryDelays.size());
  const std::chrono::seconds requested = requested_delay(response);
  if (!settings_.retry || !may_pass(response) || failures >= limit || requested > kLongestRequestedDelay) return false;
  const std::chrono::duration<double> delay = requested + kRetryDelays.at(failures++);
  log::warning("{} ({}); trying again in {} s", response.origin, describe_failure(response), delay.count());
  std::this_thread::sleep_for(delay);
  return true;
}

void HubClient::explain(const HubResponse& response, const std::string& revision, const std::string& name) const {
  const std::string what = name.empty() ? repository_ : fmt::format("{} of {}", name, repository_);
  if (response.failure != Failure::kNone) explain_transport(response, what);

  const std::string_view code = response.header("x-error-code");
  std::string authorize = settings_.token.empty() ? "set HF_TOKEN to an access token of yours"
                                                  : "use a token that is valid and may read it";
  if (response.was_token_refused) authorize += fmt::format(": the Hub {}", kTokenRefusal);
  if (code == "GatedRepo") {
    fail("{} is gated: request access at {}/{}, and {}", repository_, response.origin, repository_, authorize);
  }
  if (code == "RevisionNotFound" && name.empty()) {
    fail("{} has no revision '{}'; name one of its branches, tags or commits", repository_, revision);
  }
  if (response.status == 404 && !name.empty() && code != "RepoNotFound") {
    fail("{} does not have {} at commit {}; delete the model from {} to get its present version", response.origin, what,
         revision, settings_.cache.string());
  }
  // The Hub answers alike for a private repository and a missing one, and mirrors for a missing revision too.
  if (code == "RepoNotFound" || (name.empty() && (response.status == 401 || response.status == 404))) {
    const std::string at = code.empty() && revision != "main" ? fmt::format(" with a revision '{}'", revision) : "";
    fail("'{}' is neither a folder nor a model{} that {} shows; check its spelling, or if it is private, {}",
         repository_, at, response.origin, authorize);
  }
  const bool denied = response.status == 401 || response.status == 403;
  fail("{} refused {} ({}); {}", response.origin, what, describe_failure(response),
       denied                   ? fmt::format("check the name, and {}", authorize)
       : response.status == 429 ? "wait and run again; requests with an HF_TOKEN have a higher rate limit"
                                : "run again later to resume");
}

}  // namespace outrider
