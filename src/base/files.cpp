#include "base/files.h"

#include <iconv.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"

namespace outrider {
namespace {

// Windows PowerShell's `>` writes UTF-16. The byte-order mark says which way round, and is dropped.
std::string from_utf16(std::string bytes, const std::filesystem::path& path) {
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  if (iconv_t converter = iconv_open("UTF-8", "UTF-16"); reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &in, &unread, &out, &room);
    iconv_close(converter);
  }
  if (unread > 0) fail("{} cannot be read as UTF-16, though it begins so; save it as UTF-8", path.string());
  text.resize(text.size() - room);
  return text;
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string content;
  std::array<char, 65536> chunk;
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    content.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) fail("cannot read {}: {}", path.string(), std::strerror(errno));
  if (content.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself; install git-lfs and run `git lfs pull` in its folder",
         path.string());
  }
  return content;
}

std::string read_text_file(const std::filesystem::path& path) {
  std::string text = read_file(path);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) text = from_utf16(std::move(text), path);
  if (text.find('\0') < 4) fail("{} is not text in UTF-8; save it as that", path.string());
  return text;
}

Json read_json_file(const std::filesystem::path& path) { return parse_json(read_text_file(path), path.string()); }

}  // namespace outrider
