#include "checkpoint/model_source.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/file_names.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/hub/snapshot.h"
#include "options/model_names.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

bool is_hub_name(std::string_view name) {
  constexpr std::size_t kMaxLength = 96;
  const auto is_word = [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_'; };
  return !name.empty() && name.size() <= kMaxLength && is_word(name.front()) && is_word(name.back()) &&
         std::all_of(name.begin(), name.end(), [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         name.find("--") == std::string_view::npos && name.find("..") == std::string_view::npos;
}

// OWNER/NAME, or a bare name for the oldest models.
bool is_hub_id(std::string_view id) {
  const std::size_t slash = id.find('/');
  return is_hub_name(id.substr(0, slash)) && (slash == std::string_view::npos || is_hub_name(id.substr(slash + 1)));
}

// Where SOURCE:QUANTIZATION or OWNER/NAME/FILE.gguf divides, if it is either.
std::size_t find_gguf_choice(std::string_view name) {
  const std::size_t colon = name.rfind(':');
  if (colon != std::string_view::npos && colon > 0 && is_hub_name(name.substr(colon + 1))) return colon;
  const std::size_t slash = name.find('/', name.find('/') + 1);
  return name.ends_with(".gguf") && is_hub_id(name.substr(0, slash)) ? slash : std::string_view::npos;
}

void check_local_folder(const fs::path& folder) {
  std::error_code error;
  if (const fs::directory_iterator probe(folder, error); error) {
    fail("cannot read the folder {}: {}", folder.string(), error.message());
  }
  if (fs::is_directory(folder / "snapshots", error) && list_files(folder).empty()) {
    fail("{} is a model's place in the Hugging Face cache; name its Hub id, or one of the folders in its snapshots/",
         folder.string());
  }
}

}  // namespace

ModelSource::ModelSource(const std::string& folder_or_hub_id, const SourceOptions& options) {
  const std::string name = redirect_model(folder_or_hub_id);
  if (name != folder_or_hub_id) log::info("VLLM_MODEL_REDIRECT_PATH leads from {} to {}", folder_or_hub_id, name);
  const fs::path path = expand_home(name);
  std::error_code ignored;
  if (gguf::is_file(path)) {
    folder_ = gguf::part_names(path).front();
  } else if (const std::size_t cut = fs::exists(path, ignored) ? std::string::npos : find_gguf_choice(name);
             cut != std::string::npos) {
    open(name.substr(0, cut), name.substr(cut + 1), options);
  } else {
    open(name, "", options);
  }
}

void ModelSource::open(const std::string& source, const std::string& gguf_model, const SourceOptions& options) {
  const fs::path path = expand_home(source);
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) {
    check_local_folder(path);
    const FileNames names = gguf_model.empty() ? list_files(path) : gguf::list_candidates(path);
    const bool is_gguf = !gguf_model.empty() || gguf::is_implied(names, options.is_for_description);
    folder_ = is_gguf ? path / gguf::choose_model(names, gguf_model, source) : path;
  } else if (fs::exists(status)) {
    fail("{} is a file; name the folder that holds the model's files, a .gguf file or a Hub id", source);
  } else if (source.ends_with(".gguf")) {
    fail("cannot open {}: {}; check its path", source, error.message());
  } else if (is_hub_id(source)) {
    refuse_id_of_other_hub(source);
    snapshot_ = std::make_unique<HubSnapshot>(source, options);
    snapshot_->choose_gguf(gguf_model, options.is_for_description);
  } else {
    fail("'{}' is neither a folder ({}) nor a Hub id such as HuggingFaceTB/SmolLM2-135M-Instruct; check its spelling",
         source, error.message());
  }
}

fs::path ModelSource::folder() const { return snapshot_ ? snapshot_->model_path() : folder_; }

ModelSource::~ModelSource() = default;

void ModelSource::fetch_weights(WeightFormat format, WeightRole role) const {
  if (snapshot_) snapshot_->fetch_weights(format, role);
}

fs::path ModelSource::fetch_projector() const {
  if (snapshot_) return snapshot_->fetch_projector();
  const fs::path folder = fs::absolute(folder_).parent_path();
  const std::optional<std::string> name = gguf::choose_projector(list_files(folder), folder_.native());
  return name ? folder / *name : "";
}

bool ModelSource::must_download(WeightFormat format, WeightRole role) const {
  return snapshot_ && snapshot_->must_download(format, role);
}

bool ModelSource::is_folder_without_weights() const {
  return !snapshot_ && !gguf::is_file(folder_) && std::ranges::none_of(list_files(folder_), looks_like_weights);
}

}  // namespace outrider
