#include "prompts/prompt_file.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <nlohmann/json.hpp>

#include "outrider/error.h"
#include "outrider/json.h"

namespace outrider {
namespace {

std::string path_with(const std::string& extension) {
  return testing::TempDir() + "prompts" + std::to_string(getpid()) + extension;
}

PromptSet read_set(const std::string& content, const std::string& extension = ".json",
                   const PromptLimits& limits = {}) {
  const std::shared_ptr<void> remover(nullptr, [&](void*) { std::filesystem::remove(path_with(extension)); });
  std::ofstream(path_with(extension)) << content;
  return read_prompt_files({path_with(extension)}, limits);
}

// Plain chats as "role:content|role:content; ", other prompts as they are, and then the problems' lines as "!LINE ".
// Or else the error.
std::string read(const std::string& content, const std::string& extension = ".json") {
  const std::size_t path_size = path_with(extension).size();
  std::string summary;
  try {
    const PromptSet set = read_set(content, extension);
    for (const std::string& prompt : set.prompts) {
      const Json body = Json::parse(prompt);
      if (body.size() > 1 || !body.contains("messages")) {
        summary += prompt;
        continue;
      }
      for (const Json& message : body["messages"]) {
        summary += message["role"].get<std::string>() + ":" + message["content"].get<std::string>();
        summary += &message == &body["messages"].back() ? "; " : "|";
      }
    }
    for (const std::string& warning : set.warnings)
      summary += "!" + std::to_string(std::stoi(warning.substr(std::size("skipped ") + path_size))) + " ";
  } catch (const Error& error) {
    summary = std::string(error.what()).substr(path_size);
  }
  return summary;
}

constexpr const char* kBoth = "user:a; user:b; ";

TEST(PromptFile, ReadsEveryLayoutWhateverTheName) {
  for (const char* content :
       {"a\nb", "\xEF\xBB\xBF a \r\n\r\nb\r\n", "a\rb\r", R"(["a", "b"])", R"([{"prompt": "a"}, {"Question": "b"},])",
        "{\"prompt\": \"a\"}\r\n\r\n{\"instruction\": \"b\", \"input\": \"\"}\r\n", "[\n\"a\",\n\"b\"\n]",
        "{\n\"prompts\": [\n\"a\",\n\"b\"\n]\n}", R"({"tags": ["x"], "text": "About", "prompts": ["a", "b"]})",
        "{\"prompts\":\n [\"a\",\n \"b\"]}", "[\"a\"\n, \"b\"\n]", "{ \"version\": 1\n, \"prompts\": [\"a\", \"b\"]}",
        R"({"version": 1, "items": [{"turns": ["a", "later"]}, {"turns": ["b"]}]})", R"({"prompt": ["a", "b"]})",
        R"({"conversations": [[{"from": "human", "value": "a"}], [{"from": "human", "value": "b"}]]})",
        "[{\"role\": \"user\", \"content\": \"a\"}]\n[{\"role\": \"user\", \"content\": \"b\"}]"}) {
    for (const char* extension : {".json", ".jsonl", ".txt", ""}) EXPECT_EQ(read(content, extension), kBoth) << content;
  }
  EXPECT_EQ(read("[\"a\", \"later\"]\n[\"b\"]"), kBoth);
  EXPECT_EQ(read("\"a\"\n\"b\"\n", ".jsonl"), kBoth);
}

TEST(PromptFile, ReadsTablesAndKeyedRecords) {
  for (const char* content :
       {R"({"question": ["a", "b"], "answer": ["x", "y"]})", R"({"text": ["a", "b"]})",
        R"({"turns": [["a", "later"], ["b"]]})", R"({"prompt": {"0": "a", "1": "b"}})",
        R"({"prompt": {"x": "a", "y": "b"}, "score": {"x": 1, "y": NaN}})",
        R"({"columns": ["id", "prompt"], "index": [0, 1], "data": [["x", "a"], ["y", "b"]]})",
        R"({"x": {"prompt": "a"}, "y": {"prompt": "b"}})", R"({"1": "a", "2": "b"})",
        R"({"x": [{"role": "user", "content": "a"}], "y": [{"role": "user", "content": "b"}]})",
        R"([{"instruction": "a", "input": NaN}, {"prompt": "b", "score": -Infinity, "messages": []}])",
        R"([{"messages": "[{\"role\": \"user\", \"content\": \"a\"}]"}, {"turns": "[\"b\", \"later\"]"}])",
        R"([{"role": "user", "prompt": "a", "text": "x"}, {"role": "chef", "prompt": "b", "text": "y"}])",
        R"([{"role": "teacher", "text": "a"}, {"role": "chef", "text": "b"}])"})
    EXPECT_EQ(read(content), kBoth) << content;
  EXPECT_EQ(read(R"({"instruction": ["a", null, "NaN"], "input": ["x", "y", NaN], "system": "s"})"),
            "system:s|user:a\n\nx; system:s|user:NaN; !1 ");
  EXPECT_EQ(read("{\"prompt\": \"a\"}\n{\"messages\": \"[{'role': 'user'}]\"}\n{\"prompt\": {\"text\": \"x\"}}"),
            "user:a; !2 !3 ");
}

TEST(PromptFile, KeepsWhatShapesARequestsPrompt) {
  const std::string chat =
      R"({"messages":[{"role":"user","content":"a"}],"tools":[{"type":"function"}],"chat_template_kwargs":{"x":false}})";
  const std::string completion = R"({"prompt":"<|user|>a","add_special_tokens":false})";
  for (const std::string& body : {chat, completion}) EXPECT_EQ(read("{\"body\": " + body + "}"), body);
  EXPECT_EQ(read(R"({"url": "/v1/completions", "body": {"prompt": ["a", "b"]}})"), R"({"prompt":"a"}{"prompt":"b"})");
}

TEST(PromptFile, LargeFilesAreReadLikeSmallOnes) {
  struct Layout {
    std::string start, before, after, between, end;
  };
  const Layout layouts[] = {{"", "", "", "\r\n", ""},
                            {"", R"({"prompt": ")", "\"}", "\n", "\n"},
                            {"[", R"({"prompt": ")", "\"}", ",", "]"},
                            {"[\n", "{\n\"prompt\": \"", "\"\n}", ",\n", "\n]\n"},
                            {"{\"data\": [\n", " \"", "\"", ",\n", "]}"}};
  for (const Layout& layout : layouts) {
    std::string content = layout.start;
    std::string expected;
    for (int i = 0; i < 100; ++i) {
      const std::string text = std::to_string(i) + std::string(i == 95 ? 2'200'000 : 12'000, 'x');
      content += (i == 0 ? "" : layout.between) + layout.before + text + layout.after;
      expected += "user:" + text + "; ";
    }
    EXPECT_TRUE(read(content + layout.end, "") == expected) << layout.start << layout.before;
  }
  std::string lines = "{\"prompt\": \"cut\n";
  for (int i = 0; i < 300; ++i) lines += R"({"prompt": "a", "padding": ")" + std::string(12'000, 'x') + "\"}\r\n";
  EXPECT_EQ(read(lines + "{\"id\": 1}\n{\"prompt\": \"b\"}"), std::string(kBoth) + "!1 !302 ");
}

TEST(PromptFile, JsonLinesMayBeginWithALongRecord) {
  const std::string first = R"({"prompt": "a", "padding": ")" + std::string(1'200'000, 'x') + "\"}\n";
  EXPECT_EQ(read(first + R"({"prompt": "b"})", ".jsonl"), kBoth);
}

TEST(PromptFile, SkipsALineThatIsTooLong) {
  EXPECT_EQ(read("a\n" + std::string(std::size_t{65} << 20, 'x') + "\nb", ".txt"), std::string(kBoth) + "!2 ");
}

TEST(PromptFile, KeepsAnEvenSampleWithinTheLimits) {
  std::string lines;
  for (int i = 1000; i < 3000; ++i) lines += std::to_string(i) + "\n";
  const PromptSet set = read_set(lines + lines, ".txt", {.prompts = 200});
  ASSERT_EQ(set.prompts.size(), 200U);
  EXPECT_EQ(set.warnings, std::vector<std::string>{"kept a sample of 200 of the 4000 prompts"});
  EXPECT_TRUE(std::ranges::is_sorted(set.prompts));
  const auto is_early = [](const std::string& prompt) { return prompt.find("\"1") != std::string::npos; };
  EXPECT_NEAR(static_cast<double>(std::ranges::count_if(set.prompts, is_early)), 100, 25);
  EXPECT_EQ(read_set(lines, ".txt", {.bytes = 200 * set.prompts.front().size()}).prompts, set.prompts);
}

TEST(PromptFile, TakesProseThatResemblesJsonAsItIs) {
  EXPECT_EQ(read("{\"x\": 1}\na\nb", ".txt"), "user:{\"x\": 1}; " + std::string(kBoth));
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
  EXPECT_EQ(read("[\n {\n  \"prompt\": \"a\"\n },\n {\n  \"prompt\": \"x\n },\n {\n  \"prompt\": \"b\"\n }\n]"),
            std::string(kBoth) + "!5 ");
  EXPECT_EQ(read(R"([{"prompt": "a"}, {"prompt": NaN}, {"prompt": "b"}])"), std::string(kBoth) + "!1 ");
  EXPECT_EQ(read(R"([NaN, "a", "b"])"), std::string(kBoth) + "!1 ");
  EXPECT_EQ(read(R"({"x": "c", "y": {"prompt": "a"}, "z": {"prompt": "b"}})"), std::string(kBoth) + "!1 ");
  EXPECT_NE(read_set("[\n\"x\"\n\"y\"\n\"z\",\n\"a\"]").warnings.at(0).find(":2-4: "), std::string::npos);
  EXPECT_EQ(read("a\ncaf\xE9\nb", ".txt"), std::string(kBoth) + "!2 ");
  EXPECT_EQ(read("a" + std::string(99, '\n') + "c" + '\0' + "d\nb", ".txt"), std::string(kBoth) + "!100 ");
}

TEST(PromptFile, ReadsUtf16) {
  for (const std::u16string_view text : {u"\ufeffa\r\n😀\r\n", u"\ufeff[\r\n  \"a\",\r\n  {\"prompt\": \"😀\"}\r\n]"}) {
    const std::string bytes(reinterpret_cast<const char*>(text.data()), 2 * text.size());
    EXPECT_EQ(read(bytes, ".txt"), "user:a; user:😀; ");
  }
}

TEST(PromptFile, ReplacesHalfASurrogatePair) {
  EXPECT_EQ(read(R"([{"prompt": "a\ud83d"}, "\ude00b", "c"])"), "user:a\ufffd; user:\ufffdb; user:c; ");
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
  EXPECT_PRED2(says, read("```json\n[\n  \"a\",\n  \"b\"\n]\n```\n", ".txt"), "remove the lines with ```");
  EXPECT_PRED2(says, read("{\n \"prompt\": \"a\"\n}\n{\n \"prompt\": \"b\"\n}"), "line 4, column 1");
  EXPECT_PRED2(says, read("[\n \"a\",\n {\"prompt\": \"b\",\n \"c\"\n]"), ":2: the list does not end");
  EXPECT_PRED2(says, read("[\n \"a\"],\n \"b\"\n]"), ":2: the list ends here");
  EXPECT_PRED2(says, read("// Mine\n[\"a\", \"b\"]"), "JSON has no comments");
  EXPECT_PRED2(says, read("[\"a\", \"b\"]\nDone"), "the file goes on");
  EXPECT_PRED2(says, read(R"({"x": {"prompt": "a"}, "tags": ["y"]})"), "records beside one");
  EXPECT_PRED2(says, read(R"({"instruction": "a", "data": ["b"]})"), "more in `data`");
  EXPECT_PRED2(says, read("id,prompt\n1,a", ".csv"), "table");
}

}  // namespace
}  // namespace outrider
