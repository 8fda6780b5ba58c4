#include "checkpoint/hub/partial_file.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <vector>

#include "base/error.h"

namespace outrider {

PartialFile::PartialFile(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666)),
      hash_(nullptr, EVP_MD_CTX_free) {
  if (!descriptor_.is_open()) fail_to_write(path_);
  hash_.reset(EVP_MD_CTX_new());
  if (!hash_ || EVP_DigestInit_ex(hash_.get(), EVP_sha256(), nullptr) != 1) fail("OpenSSL does not provide SHA-256");
  hash_existing_bytes();
}

void PartialFile::hash_existing_bytes() {
  std::vector<char> buffer(1 << 20);
  while (const ssize_t count = read(descriptor_.get(), buffer.data(), buffer.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return clear();
    EVP_DigestUpdate(hash_.get(), buffer.data(), count);
    size_ += count;
  }
}

std::string PartialFile::sha256() const {
  const decltype(hash_) copy(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  EVP_MD_CTX_copy_ex(copy.get(), hash_.get());
  EVP_DigestFinal_ex(copy.get(), digest.data(), nullptr);
  std::string digits;
  for (const unsigned char byte : digest) digits += fmt::format("{:02x}", byte);
  return digits;
}

void PartialFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(path_);
    EVP_DigestUpdate(hash_.get(), bytes.data(), count);
    size_ += count;
    bytes.remove_prefix(count);
  }
}

void PartialFile::clear() {
  if (ftruncate(descriptor_.get(), 0) != 0) fail_to_write(path_);
  EVP_DigestInit_ex(hash_.get(), EVP_sha256(), nullptr);
  size_ = 0;
}

void PartialFile::rename_to(const std::filesystem::path& target) {
  if (fdatasync(descriptor_.get()) != 0 && errno != EINVAL) fail_to_write(path_);
  if (std::rename(path_.c_str(), target.c_str()) != 0) fail_to_write(target);
}

void fail_to_write(const std::filesystem::path& path, std::error_code error) {
  const bool is_full = error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EFBIG;
  fail("cannot write {}: {}; {}, or {}", path.string(), error.message(),
       is_full ? "make room and run again to resume" : "make the cache writable", kMoveTheCache);
}

void fail_to_write(const std::filesystem::path& path) { fail_to_write(path, {errno, std::generic_category()}); }

}  // namespace outrider
