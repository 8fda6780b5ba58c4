// Walks every flag of vLLM, as listed in vllm_flags.txt.
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "outrider/error.h"
#include "outrider/option_table.h"

namespace outrider {
namespace {

using Words = std::vector<std::string>;

struct Flag {
  std::string treatment;
  Words spellings;
  Words typical;
  Words initial;
};

std::vector<Flag> read_flags() {
  std::vector<Flag> flags;
  std::ifstream file(VLLM_FLAGS);
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    std::vector<Words> columns(1);
    std::istringstream words(line);
    for (std::string word; words >> word;) {
      if (word == "|") {
        columns.emplace_back();
      } else {
        columns.back().push_back(word == "''" ? "" : word);
      }
    }
    flags.push_back({columns.at(0).at(0), columns.at(1), columns.at(2), columns.at(3)});
  }
  return flags;
}

Words command(const std::string& spelling, Words value) {
  if (value == Words{"on"}) return {spelling};
  if (value == Words{"off"}) return {"--no-" + spelling.substr(2)};
  value.insert(value.begin(), spelling);
  return value;
}

// One of the list's three words, or else the error.
std::string treatment_of(const Words& words, const std::string& name) {
  try {
    const Configuration config = parse_flags(words);
    if (!config.engine.model.empty() && words.front() != "--model") return "a value was taken for the model";
    return config.ignored.empty() ? "implemented" : "ignored";
  } catch (const Error& error) {
    const std::string message = error.what();
    return message.find(name + " is refused") == 0 ? "refused" : message;
  }
}

TEST(VllmFlags, EachIsImplementedIgnoredOrRefusedByName) {
  const std::vector<Flag> flags = read_flags();
  ASSERT_GT(flags.size(), 300U);
  for (const Flag& flag : flags) {
    for (const std::string& spelling : flag.spellings) {
      EXPECT_EQ(treatment_of(command(spelling, flag.typical), flag.spellings.front()), flag.treatment) << spelling;
    }
  }
}

TEST(VllmFlags, EveryDefaultPasses) {
  Words all;
  for (const Flag& flag : read_flags()) {
    if (flag.initial == Words{"-"}) continue;
    const Words words = command(flag.spellings.front(), flag.initial);
    EXPECT_EQ(treatment_of(words, words.front()), flag.treatment == "ignored" ? "ignored" : "implemented")
        << words.front();
    all.insert(all.end(), words.begin(), words.end());
  }
  EXPECT_NO_THROW(parse_flags(all));
}

}  // namespace
}  // namespace outrider
