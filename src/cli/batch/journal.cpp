#include "cli/batch/journal.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/parse_json.h"

namespace outrider::cli::batch {
namespace {

namespace fs = std::filesystem;

// An id goes on with the fingerprints of the model and the request, and the line's number.
constexpr std::string_view kIdPrefix = "outrider-v1-";
constexpr std::string_view kRecordStart = R"({"id":"outrider-v1-)";

File open_locked(const fs::path& path, mode_t mode) {
  while (true) {
    File file(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW, mode);
    // Some network file systems have no locks, which is no reason to refuse them.
    if (flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      fail("another run is writing {}; wait for it, or choose another output", path.string());
    // A run that has just finished may have replaced the file that was opened.
    if (struct stat named{}; stat(path.c_str(), &named) == 0 && named.st_ino == file.status().st_ino) return file;
  }
}

// Discarded if the text is not JSON.
Json parse_record(std::string_view text) {
  try {
    return parse_json(text, "a record");
  } catch (const Error&) {
    return Json::value_t::discarded;
  }
}

// Removes a fingerprint and its dash.
std::uint64_t take_fingerprint(std::string_view& id) {
  std::uint64_t print = 0;
  const char* end = std::from_chars(id.data(), id.data() + id.size(), print, 16).ptr;
  id.remove_prefix(std::min<std::size_t>(id.size(), end - id.data() + 1));
  return print;
}

// A file that is removed again, unless it has been renamed.
class Scratch : public File {
 public:
  explicit Scratch(const fs::path& path) : File(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600) {}
  ~Scratch() { unlink(name().c_str()); }
};

}  // namespace

Journal::Journal(const fs::path& path, mode_t mode, const Input& input, std::uint64_t model)
    : input_(input),
      model_(model),
      existed_(access(path.c_str(), F_OK) == 0),
      path_(path),
      file_(open_locked(path, mode)),
      records_(input.size()) {}

Journal::~Journal() {
  if (!existed_ && !finished_ && lseek(file_.descriptor(), 0, SEEK_END) == 0) unlink(path_.c_str());
}

void Journal::resume(bool discard_stale) {
  std::size_t lines = 0;
  file_.read_lines([&](const Line& line) {
    ++lines;
    const std::string reason = resume_line(line);
    if (reason.empty() || discard_stale) return;
    fail("cannot resume {}: its line {} {}; choose another output, or add --discard-stale to drop such lines",
         file_.name(), line.number, reason);
  });
  if (lines > 0) log::info("{} already has {} of the {} answers", file_.name(), resumed_, input_.size());
  if (lines > resumed_) log::info("Its other {} line(s), being errors, stale or cut short, will go", lines - resumed_);
}

std::string Journal::resume_line(const Line& line) {
  Json record = parse_record(line.text);
  const bool starts_as_record = line.text.starts_with(kRecordStart.substr(0, line.text.size()));
  if (record.is_discarded() && (starts_as_record || (!line.terminated && end_ > 0))) return "";  // It was cut short.
  end_ = line.extent.end() + 1;

  const std::string id = record.is_object() && record["id"].is_string() ? record["id"].get<std::string>() : "";
  if (!id.starts_with(kIdPrefix)) return "was not written by this version of `outrider run-batch`";
  if (!record["error"].is_null()) return "";
  std::string_view prints = std::string_view(id).substr(kIdPrefix.size());
  if (take_fingerprint(prints) != model_)
    return "came from another model, or from options that change its answers, such as --seed";
  const std::string custom_id = record["custom_id"].dump();
  const std::optional<std::size_t> index = input_.find(custom_id, take_fingerprint(prints));
  if (!index) return fmt::format("answers a request {:.200} that the input lacks or has changed", custom_id);
  if (!has(*index)) ++resumed_;
  records_[*index] = line.extent;
  return "";
}

void Journal::check_room() const {
  constexpr std::size_t kProbeBytes = 4096;
  Scratch(scratch_path()).write(std::string(kProbeBytes, ' '));
}

void Journal::add(std::size_t index, const Request& request, const Outcome& outcome) {
  if (!std::exchange(appending_, true)) {
    // The last record's own ending may be missing.
    file_.truncate(end_ > 0 ? end_ - 1 : 0);
    if (end_ > 0) file_.write("\n");
  }
  const std::string record = fmt::format(R"({0}{1:016x}-{2:016x}-{3}","custom_id":{4},"response":{{"status_code":{5},)"
                                         R"("request_id":"outrider-batch-{2:016x}-{3}","body":{6}}},"error":{7}}})"
                                         "\n",
                                         kRecordStart, model_, request.fingerprint, input_.line_number(index),
                                         request.custom_id, outcome.status, outcome.body, outcome.error);
  file_.write(record);
  records_[index] = {end_, record.size() - 1};
  end_ += record.size();
}

bool Journal::is_in_order() const {
  std::uint64_t offset = 0;
  for (const Extent& record : records_) {
    if (record.offset != offset) return false;
    offset = record.end() + 1;
  }
  return offset == static_cast<std::uint64_t>(file_.status().st_size);
}

// A copy replaces the file, so that no moment finds it with less than it had.
void Journal::finish() {
  finished_ = true;
  if (is_in_order()) return file_.sync();
  const Scratch sorted(scratch_path());
  for (const Extent& record : records_) sorted.write(file_.read(record) + '\n');
  fchmod(sorted.descriptor(), file_.status().st_mode & ACCESSPERMS);
  sorted.sync();
  if (std::rename(sorted.name().c_str(), path_.c_str()) != 0)
    fail("{} has every result, but cannot be replaced by a sorted copy: {}", file_.name(), std::strerror(errno));
}

fs::path Journal::scratch_path() const {
  return path_.parent_path() / fmt::format(".{}.outrider-tmp", path_.filename().string());
}

}  // namespace outrider::cli::batch
