#include "base/files.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"
#include "base/text_reader.h"

namespace outrider {
namespace {

void refuse_lfs_pointer(std::string_view content, const std::filesystem::path& path) {
  if (!content.starts_with("version https://git-lfs")) return;
  fail("{} is a Git LFS pointer, not the file itself; install git-lfs and run `git lfs pull` in its folder",
       path.string());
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
  refuse_lfs_pointer(content, path);
  return content;
}

std::string read_text_file(const std::filesystem::path& path) {
  std::string text = TextReader(path).read_rest();
  refuse_lfs_pointer(text, path);
  check_text(text, path.string());
  return text;
}

Json read_json_file(const std::filesystem::path& path) { return parse_json(read_text_file(path), path.string()); }

}  // namespace outrider
