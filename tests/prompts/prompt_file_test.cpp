#include "prompts/prompt_file.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "outrider/error.h"

namespace outrider {
namespace {

// The conversations as "role:content|role:content; ", and then the problems' lines as "!LINE ". Or else the error.
std::string read(const std::string& content, const std::string& extension = ".json") {
  const std::string path = testing::TempDir() + "prompts" + std::to_string(getpid()) + extension;
  std::ofstream(path) << content;
  std::string summary;
  try {
    const PromptFile file = read_prompt_file(path);
    for (const Json& messages : file.conversations) {
      for (const Json& message : messages) {
        summary += message["role"].get<std::string>() + ":" + message["content"].get<std::string>();
        summary += &message == &messages.back() ? "; " : "|";
      }
    }
    for (const std::string& problem : file.problems)
      summary += "!" + std::to_string(std::stoi(problem.substr(path.size() + 1))) + " ";
  } catch (const Error& error) {
    summary = std::string(error.what()).substr(path.size());
  }
  std::filesystem::remove(path);
  return summary;
}

constexpr const char* kBoth = "user:a; user:b; ";

TEST(PromptFile, ReadsEveryLayoutWhateverTheName) {
  for (const char* content :
       {"a\nb", "\xEF\xBB\xBF a \r\n\r\nb\r\n", "a\rb\r", R"(["a", "b"])", R"([{"prompt": "a"}, {"Question": "b"},])",
        "{\"prompt\": \"a\"}\r\n\r\n{\"instruction\": \"b\", \"input\": \"\"}\r\n",
        "{\n  \"prompt\": \"a\"\n}\n{\n  \"prompt\": \"b\"\n}\n", R"({"tags": ["x"], "prompts": ["a", "b"]})",
        R"({"version": 1, "items": [{"turns": ["a", "later"]}, {"turns": ["b"]}]})", R"({"prompt": ["a", "b"]})",
        R"({"conversations": [[{"from": "human", "value": "a"}], [{"from": "human", "value": "b"}]]})",
        "[{\"role\": \"user\", \"content\": \"a\"}]\n[{\"role\": \"user\", \"content\": \"b\"}]"}) {
    for (const char* extension : {".json", ".jsonl", ".txt", ""}) EXPECT_EQ(read(content, extension), kBoth) << content;
  }
  EXPECT_EQ(read("```json\n[\n  \"a\",\n  \"b\"\n]\n```\n", ".txt"), kBoth);
  EXPECT_EQ(read("\"a\"\n\"b\"\n", ".jsonl"), kBoth);
}

TEST(PromptFile, TakesProseThatResemblesJsonAsItIs) {
  EXPECT_EQ(read("[INST] a\n{name} b", ".txt"), "user:[INST] a; user:{name} b; ");
  EXPECT_EQ(read("{\"x\": 1} as YAML\n\"b\"", ".txt"), "user:{\"x\": 1} as YAML; user:\"b\"; ");
}

TEST(PromptFile, BuildsConversations) {
  EXPECT_EQ(read(R"({"instruction": "a", "context": "b", "text": "reply", "system": "s"})"), "system:s|user:a\n\nb; ");
  EXPECT_EQ(read(R"({"conversations": [{"from": "gpt", "value": "x"}, {"from": "human", "value": "a"},
      {"from": "gpt", "value": "b"}, {"from": "human", "value": "c"}, {"from": "gpt", "value": "d"}]})"),
            "user:a|assistant:b|user:c; ");
  EXPECT_EQ(read(R"([{"role": "system", "content": "s"}, {"role": "user", "content": "a"}])"), "system:s|user:a; ");
  EXPECT_EQ(read(R"({"custom_id": "1", "body": {"messages": [{"role": "user", "content": [{"text": "a"}]}]}}
{"custom_id": "2", "body": {"input": "b", "instructions": "s"}})"),
            "user:a; system:s|user:b; ");
}

TEST(PromptFile, ABadEntryIsNumberedAndLosesNoOther) {
  EXPECT_EQ(read("{\"prompt\": \"cut\n{\"prompt\": \"a\"}\n\nwords, words\n{\"id\": 1}\n{\"prompt\": 5}\n"
                 "{\"prompt\": \" \"}\n{\"prompt\": \"b\"}\n{\"prompt\": "),
            std::string(kBoth) + "!1 !4 !5 !6 !7 !9 ");
  EXPECT_EQ(
      read("[\n {\n  \"prompt\": \"a\"\n },\n {\n  \"prompt\": \"x\n },\n {\n  \"prompt\": \"b\"\n },\n {\n  \"pr"),
      std::string(kBoth) + "!5 !11 ");
  EXPECT_EQ(read(R"([{"prompt": "a"}, {"prompt": NaN}, {"prompt": "b"}])"), std::string(kBoth) + "!1 ");
  EXPECT_EQ(read("a\ncaf\xE9\nb", ".txt"), std::string(kBoth) + "!2 ");
}

TEST(PromptFile, NamesWhyAFileIsUseless) {
  const auto says = [](const std::string& error, const char* cause) { return error.find(cause) != std::string::npos; };
  EXPECT_PRED2(says, read(" \n"), "has no prompts");
  EXPECT_PRED2(says, read("[]"), "has no prompts");
  EXPECT_PRED2(says, read(R"({"id": 1})"), ":1: it has none of the keys prompt");
  EXPECT_PRED2(says, read(R"({"instruction": null, "text": "reply"})"), "`instruction` is null");
  EXPECT_PRED2(says, read(R"({"a": ["x"], "b": ["y"]})"), "several lists");
  EXPECT_PRED2(says, read("\xFF\xFEx"), "UTF-16");
  EXPECT_PRED2(says, read("\x1F\x8B\x08"), "compressed");
  EXPECT_PRED2(says, read("PAR1\x15\x04"), "Parquet");
  EXPECT_PRED2(says, read("id,prompt\n1,a", ".csv"), "table");
}

}  // namespace
}  // namespace outrider
