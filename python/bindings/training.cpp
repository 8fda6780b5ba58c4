#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include "bindings/bindings.h"
#include "bindings/waiting.h"
#include "checkpoint/model_source.h"
#include "prompts/prompt_file.h"

// The files that `outrider train-draft` reads.
namespace outrider::python {
namespace {

// Each conversation as JSON, and the problems, which may quote bytes that are not UTF-8.
std::pair<std::vector<std::string>, nb::list> read_prompts(const std::filesystem::path& path) {
  const PromptFile file = interruptibly([path] { return read_prompt_file(path); });
  std::vector<std::string> conversations;
  conversations.reserve(file.conversations.size());
  for (const Json& conversation : file.conversations)
    conversations.push_back(conversation.dump(-1, ' ', false, Json::error_handler_t::replace));
  nb::list problems;
  for (const std::string& problem : file.problems)
    problems.append(nb::bytes(problem.data(), problem.size()).attr("decode")("utf-8", "replace"));
  return {std::move(conversations), std::move(problems)};
}

std::filesystem::path fetch_weights(const std::string& name, const std::string& download_dir,
                                    const std::string& token) {
  return interruptibly([=] {
    const ModelSource source(name, {.download_dir = download_dir, .token = token});
    source.fetch_weights(WeightFormat::kAuto);
    return source.folder();
  });
}

}  // namespace

void bind_training(nb::module_& module) {
  module.def("read_prompt_file", read_prompts);
  module.def("fetch_weights", fetch_weights);
}

}  // namespace outrider::python
