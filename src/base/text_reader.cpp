#include "base/text_reader.h"

#include <fcntl.h>
#include <iconv.h>
#include <poll.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace outrider {
namespace {

constexpr std::size_t kLongestMark = 4;
constexpr std::size_t kTextPieceBytes = 1 << 16;

struct ByteOrderMark {
  std::string_view bytes;
  const char* encoding;
};

// UTF-32LE's begins with UTF-16LE's.
constexpr std::array<ByteOrderMark, 5> kByteOrderMarks{{{"\xEF\xBB\xBF", "UTF-8"},
                                                        {{"\xFF\xFE\0\0", 4}, "UTF-32LE"},
                                                        {{"\0\0\xFE\xFF", 4}, "UTF-32BE"},
                                                        {"\xFF\xFE", "UTF-16LE"},
                                                        {"\xFE\xFF", "UTF-16BE"}}};

}  // namespace

class TextDecoder::Converter {
 public:
  Converter(const char* encoding, const std::string& name)
      : encoding_(encoding), name_(name), iconv_(iconv_open("UTF-8", encoding)) {
    if (reinterpret_cast<std::intptr_t>(iconv_) == -1)
      fail("{} is in {}, which cannot be read here; save it as UTF-8", name_, encoding_);
  }
  Converter(const Converter&) = delete;
  ~Converter() { iconv_close(iconv_); }

  std::string convert(std::string_view bytes, bool are_last) {
    pending_ += bytes;
    std::string text(2 * pending_.size(), '\0');  // Two bytes become at most three.
    char* in = pending_.data();
    char* out = text.data();
    std::size_t left = pending_.size();
    std::size_t room = text.size();
    iconv(iconv_, &in, &left, &out, &room);
    const bool is_malformed = left > 0 && (are_last || errno != EINVAL);
    text.resize(text.size() - room);
    pending_.erase(0, pending_.size() - left);
    line_ += std::ranges::count(text, '\n');
    if (is_malformed) fail("{} begins as {}, but its line {} is not that; save it as UTF-8", name_, encoding_, line_);
    return text;
  }

 private:
  const char* encoding_;
  const std::string& name_;
  iconv_t iconv_;
  std::string pending_;  // The start of a character.
  std::int64_t line_ = 1;
};

TextDecoder::TextDecoder(std::string name) : name_(std::move(name)) {}

TextDecoder::~TextDecoder() = default;

std::string TextDecoder::decode(std::string_view bytes, bool are_last) {
  if (!has_started_) {
    start_ += bytes;
    // Whoever wrote a short line may be waiting for its answer.
    if (start_.size() < kLongestMark && !start_.ends_with('\n') && !are_last) return "";
    has_started_ = true;
    bytes = start_;
    const auto mark =
        std::ranges::find_if(kByteOrderMarks, [&](const auto& one) { return bytes.starts_with(one.bytes); });
    found_mark_ = mark != kByteOrderMarks.end();
    if (found_mark_) bytes.remove_prefix(mark->bytes.size());
    if (found_mark_ && mark != kByteOrderMarks.begin()) converter_ = std::make_unique<Converter>(mark->encoding, name_);
  }
  return converter_ ? converter_->convert(bytes, are_last) : std::string(bytes);
}

TextReader::TextReader(const std::filesystem::path& path)
    : name_(path.string()), decoder_(name_), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (!descriptor_.is_open()) fail("cannot read {}: {}", name_, std::strerror(errno));
}

TextReader::TextReader(int descriptor, std::string name)
    : name_(std::move(name)), decoder_(name_), descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) {
  if (!descriptor_.is_open()) fail("cannot read {}: {}", name_, std::strerror(errno));
}

std::string TextReader::read_piece() {
  std::array<char, kTextPieceBytes> bytes;
  std::string text;
  while (text.empty() && !has_ended_) {
    const ssize_t count = read(descriptor_.get(), bytes.data(), bytes.size());
    if (count >= 0) {
      has_ended_ = count == 0;
      text = decoder_.decode({bytes.data(), static_cast<std::size_t>(count)}, has_ended_);
    } else if (errno == EAGAIN) {  // Node.js, for one, hands on pipes that do not block.
      pollfd input{.fd = descriptor_.get(), .events = POLLIN};
      poll(&input, 1, -1);
    } else if (errno != EINTR) {
      fail("cannot read {}: {}", name_, std::strerror(errno));
    }
  }
  return text;
}

std::string TextReader::read_rest() {
  std::string text;
  while (!has_ended_) text += read_piece();
  return text;
}

void check_text(std::string_view bytes, std::string_view what) {
  const auto* units = reinterpret_cast<const std::uint8_t*>(bytes.data());
  for (std::int64_t next = 0; next < std::ssize(bytes);) {
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t size = utf8proc_iterate(units + next, std::ssize(bytes) - next, &character);
    if (character > 0) {
      next += size;
      continue;
    }
    const auto line = std::count(bytes.begin(), bytes.begin() + next, '\n') + 1;
    const std::string place = bytes.find('\n') == std::string_view::npos ? "" : fmt::format(" at line {}", line);
    if (character < 0) fail("{} is not valid UTF-8{}; save the file as UTF-8", what, place);
    fail("{} is not text in UTF-8, having a NUL byte{}; save the file as UTF-8, or as UTF-16 with a byte-order mark",
         what, place);
  }
}

std::string LineEnds::as_line_feeds(std::string_view piece) {
  std::string text;
  text.reserve(piece.size());
  for (const char byte : piece) {
    if (byte != '\n' || !after_return_) text += byte == '\r' ? '\n' : byte;
    after_return_ = byte == '\r';
  }
  return text;
}

}  // namespace outrider
