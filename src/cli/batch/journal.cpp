#include "cli/batch/journal.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/parse_json.h"
#include "cli/batch/custom_id.h"
#include "cli/batch/record_id.h"

namespace outrider::cli::batch {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRecordStart = R"({"id":"outrider-v)";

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

// A file that is removed again, unless it has been renamed.
class Scratch : public File {
 public:
  explicit Scratch(const fs::path& path) : File(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600) {}
  ~Scratch() { unlink(name().c_str()); }
};

}  // namespace

struct Journal::Findings {
  std::vector<std::pair<std::size_t, Extent>> answers_v1;
  bool has_other_model = false;
};

Journal::Journal(const fs::path& path, mode_t mode, const Input& input, ModelIdentity& model)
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
  Findings findings;
  file_.read_lines([&](const Line& line) {
    ++lines;
    const std::string reason = resume_line(line, findings);
    if (reason.empty() || discard_stale) return;
    fail("cannot resume {}: its line {} {}; choose another output, or add --discard-stale to drop such lines",
         file_.name(), line.number, reason);
  });
  // Version 1 cannot show that files have changed, but the answers that were added to its own can.
  if (!findings.has_other_model && !findings.answers_v1.empty()) {
    for (const auto& [index, record] : findings.answers_v1) keep(index, record);
    log::warning(
        "{} answer(s) in {} are of version 1, which knows adapters, tokenizers, templates and Hub models only by "
        "name; if any of those has changed since, remove the file",
        findings.answers_v1.size(), file_.name());
  }
  if (lines > 0) log::info("{} already has {} of the {} answers", file_.name(), resumed_, input_.size());
  if (lines > resumed_) log::info("Its other {} line(s), being errors, stale or cut short, will go", lines - resumed_);
}

std::string Journal::resume_line(const Line& line, Findings& findings) {
  Json record = try_parse_json(line.text);
  const bool starts_as_record = line.text.starts_with(kRecordStart.substr(0, line.text.size()));
  if (record.is_discarded() && (starts_as_record || (!line.terminated && end_ > 0))) return "";  // It was cut short.
  end_ = line.extent.end() + 1;

  const std::optional<RecordId> id =
      RecordId::parse(record.is_object() && record["id"].is_string() ? record["id"].get<std::string>() : "");
  if (!id) return "was not written by this version of `outrider run-batch`";
  if (!record["error"].is_null()) return "";
  const std::string custom_id = read_custom_id(record, line.text);
  const std::optional<std::size_t> index = input_.find(custom_id, id->request);
  if (!index) return fmt::format("answers a request {:.200} that the input lacks or has changed", custom_id);
  if (id->model != (id->version == 1 ? model_.fingerprint_v1() : model_.fingerprint(input_.model(*index)))) {
    findings.has_other_model |= id->version != 1;
    return "came from another model, adapter, tokenizer or template, or from options that change answers, such as "
           "--seed";
  }
  if (id->max_model_len && id->max_model_len != max_model_len()) return "filled the context of another --max-model-len";

  // An editor may have put something before the first record, which must not end up before another.
  const std::size_t start = line.text.find('{');
  const Extent extent{line.extent.offset + start, line.extent.size - start};
  if (id->version == 1) {
    findings.answers_v1.emplace_back(*index, extent);
  } else {
    keep(*index, extent);
  }
  return "";
}

void Journal::keep(std::size_t index, Extent record) {
  if (!has(index)) ++resumed_;
  records_[index] = record;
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
  const RecordId id{.model = outcome.error == "null" ? model_.fingerprint(request.model) : 0,
                    .request = request.fingerprint,
                    .line = input_.line_number(index),
                    .max_model_len = outcome.fills_context ? std::optional(max_model_len()) : std::nullopt};
  const std::string record =
      fmt::format(R"({{"id":"{}","custom_id":{},"response":{{"status_code":{},)"
                  R"("request_id":"outrider-batch-{:016x}-{}","body":{}}},"error":{}}})"
                  "\n",
                  id.format(), request.custom_id, outcome.status, id.request, id.line, outcome.body, outcome.error);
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
