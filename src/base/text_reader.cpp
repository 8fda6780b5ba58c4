#include "base/text_reader.h"

#include <fcntl.h>
#include <poll.h>
#include <unicode/ucnv.h>
#include <unicode/utf8.h>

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

}  // namespace

class TextDecoder::Converter {
 public:
  Converter(const char* encoding, const std::string& name) : encoding_(encoding), name_(name) {
    UErrorCode status = U_ZERO_ERROR;
    source_.adoptInstead(ucnv_open(encoding, &status));
    target_.adoptInstead(ucnv_open("UTF-8", &status));
    ucnv_setToUCallBack(source_.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
    if (U_FAILURE(status) != 0) fail("{} is in {}, which cannot be read here; save it as UTF-8", name_, encoding_);
  }

  std::string convert(std::string_view bytes, bool are_last) {
    // Room for what the last call held back, and for a character from every byte.
    std::string text(U8_MAX_LENGTH * (bytes.size() + kLongestMark), '\0');
    char* out = text.data();
    const char* in = bytes.empty() ? "" : bytes.data();
    UErrorCode status = U_ZERO_ERROR;
    ucnv_convertEx(target_.getAlias(), source_.getAlias(), &out, out + text.size(), &in, in + bytes.size(),
                   pivot_.data(), &pivot_read_, &pivot_written_, pivot_.data() + pivot_.size(), 0,
                   static_cast<UBool>(are_last), &status);
    text.resize(out - text.data());
    line_ += std::ranges::count(text, '\n');
    if (U_SUCCESS(status) != 0) return text;
    fail("{} begins as {}, but its line {} is not that; save it as UTF-8", name_, encoding_,
         line_ + std::count(pivot_read_, pivot_written_, u'\n'));
  }

 private:
  const char* encoding_;
  const std::string& name_;
  icu::LocalUConverterPointer source_;
  icu::LocalUConverterPointer target_;
  std::array<UChar, 1024> pivot_{};
  UChar* pivot_read_ = pivot_.data();
  UChar* pivot_written_ = pivot_.data();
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
    std::int32_t mark = 0;
    UErrorCode status = U_ZERO_ERROR;
    const auto size = static_cast<std::int32_t>(std::min(start_.size(), kLongestMark));
    const char* encoding = ucnv_detectUnicodeSignature(start_.data(), size, &mark, &status);
    found_mark_ = encoding != nullptr;
    if (found_mark_ && std::string_view(encoding) != "UTF-8") converter_ = std::make_unique<Converter>(encoding, name_);
    bytes = std::string_view(start_).substr(mark);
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
    UChar32 character = 0;
    U8_NEXT(units, next, std::ssize(bytes), character);
    if (character > 0) continue;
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
