#include "server/http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/stat.h>

#include <new>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace outrider::http {
namespace {

// The first of OpenSSL's errors is the cause, and the rest say how far it travelled.
std::string take_error() {
  const unsigned long code = ERR_peek_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return std::generic_category().message(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "no reason given";
}

void load_identity(SSL_CTX* context, const TlsSettings& settings) {
  if (SSL_CTX_use_certificate_chain_file(context, settings.certificate_file.c_str()) != 1) {
    fail("cannot use --ssl-certfile {}: {}; it must hold a certificate chain in PEM", settings.certificate_file,
         take_error());
  }
  // Otherwise OpenSSL would ask on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  const std::string& key_file = settings.key_file.empty() ? settings.certificate_file : settings.key_file;
  if (SSL_CTX_use_PrivateKey_file(context, key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    fail("cannot use the key in {}: {}; --ssl-keyfile must hold the certificate's own key, in PEM without a password",
         key_file, take_error());
  }
}

void load_authorities(SSL_CTX* context, const TlsSettings& settings) {
  const std::string& file = settings.authorities_file;
  if (!file.empty() && SSL_CTX_load_verify_locations(context, file.c_str(), nullptr) != 1) {
    fail("cannot use --ssl-ca-certs {}: {}; it must hold certificates in PEM", file, take_error());
  }
  if (settings.client_certificate == ClientCertificate::kNone) return;
  if (file.empty()) fail("--ssl-cert-reqs needs --ssl-ca-certs, the authorities that sign clients' certificates");
  const bool is_required = settings.client_certificate == ClientCertificate::kRequired;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | (is_required ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0), nullptr);
  // Without a name, a verified client that resumes its session is turned away.
  static constexpr unsigned char kName[] = "outrider";
  SSL_CTX_set_session_id_context(context, kName, sizeof kName);
}

std::shared_ptr<SSL_CTX> load(const TlsSettings& settings) {
  ERR_clear_error();
  std::shared_ptr<SSL_CTX> owner(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* context = owner.get();
  if (context == nullptr) fail("cannot start OpenSSL: {}", take_error());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  if (!settings.ciphers.empty() && SSL_CTX_set_cipher_list(context, settings.ciphers.c_str()) != 1) {
    fail("cannot use --ssl-ciphers {}: {}; `openssl ciphers` lists the names", settings.ciphers, take_error());
  }
  load_identity(context, settings);
  load_authorities(context, settings);
  return owner;
}

// Changes when a file is written or replaced, also behind a symbolic link, as Kubernetes does it.
std::string file_versions(const TlsSettings& settings) {
  std::string versions;
  for (const std::string* path : {&settings.certificate_file, &settings.key_file, &settings.authorities_file}) {
    struct stat file{};
    stat(path->c_str(), &file);
    versions += fmt::format("{} {} {}.{},", file.st_ino, file.st_size, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
  }
  return versions;
}

}  // namespace

TlsContext::TlsContext(TlsSettings settings)
    : settings_(std::move(settings)), file_versions_(file_versions(settings_)), context_(load(settings_)) {}

void TlsContext::refresh() {
  if (!settings_.refresh) return;
  const std::string versions = file_versions(settings_);
  if (std::exchange(file_versions_, versions) == versions) return;
  try {
    context_ = load(settings_);
    log::info("The TLS files have changed, and new connections use them");
  } catch (const Error& error) {
    log::warning("The TLS files have changed, but the old ones stay in force: {}", error.what());
  }
}

std::optional<TlsContext> open_tls(const TlsSettings& tls) {
  if (!tls.certificate_file.empty()) return TlsContext(tls);
  if (!tls.key_file.empty() || !tls.authorities_file.empty() || tls.client_certificate != ClientCertificate::kNone) {
    fail("--ssl-keyfile, --ssl-ca-certs and --ssl-cert-reqs need --ssl-certfile, the server's own certificate");
  }
  return std::nullopt;
}

TlsSession::TlsSession(const TlsContext& context, int socket) : session_(SSL_new(context.context_.get()), SSL_free) {
  if (!session_ || SSL_set_fd(session_.get(), socket) != 1) throw std::bad_alloc();
  SSL_set_accept_state(session_.get());
}

TlsSession::Outcome TlsSession::read(std::span<char> buffer) {
  ERR_clear_error();
  std::size_t bytes = 0;
  const int result = SSL_read_ex(session_.get(), buffer.data(), buffer.size(), &bytes);
  return outcome_of(result, bytes);
}

TlsSession::Outcome TlsSession::write(std::string_view bytes) {
  ERR_clear_error();
  std::size_t written = 0;
  const int result = SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &written);
  return outcome_of(result, written);
}

void TlsSession::say_goodbye() {
  if (!std::exchange(has_ended_, true) && SSL_is_init_finished(session_.get()) == 1) SSL_shutdown(session_.get());
}

TlsSession::Outcome TlsSession::outcome_of(int result, std::size_t bytes) {
  switch (SSL_get_error(session_.get(), result)) {
    case SSL_ERROR_NONE:
      return {.bytes = bytes};
    case SSL_ERROR_WANT_READ:
      return {.need = Need::kInput};
    case SSL_ERROR_WANT_WRITE:
      return {.need = Need::kRoom};
    case SSL_ERROR_ZERO_RETURN:
      return {};
    default:
      has_ended_ = true;
      log::debug("A TLS connection failed: {}", take_error());
      return {};
  }
}

}  // namespace outrider::http
