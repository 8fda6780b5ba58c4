#include "base/files.h"
#include "base/file_identity.h"
#include "base/parse_json.h"
#include "base/text_reader.h"

#include <gtest/gtest.h>

#include <functional>
#include <nlohmann/json.hpp>
#include <set>

#include "base/temporary_folder.h"
#include "outrider/error.h"

namespace outrider {
namespace {

testing::AssertionResult fails_with(std::string_view expected, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const bool found = std::string_view(error.what()).find(expected) != std::string_view::npos;
    return testing::AssertionResult(found) << error.what();
  }
  return testing::AssertionFailure() << "it succeeded";
}

std::string nested(int depth) { return std::string(depth, '[') + std::string(depth, ']'); }

TEST(Json, AgreesWithTheLibrarysOwnParser) {
  for (const char* text : {R"({"z": 1, "a": [true, null, -2, 1.5e3, 18446744073709551615], "m": {"": {}}})",
                           R"({"b": 1, "a": 2, "b": 3, "c": 4, "b": [5]})", R"("\ud83d\ude00\u0000")", "[]"}) {
    EXPECT_EQ(parse_json(text, "text").dump(), Json::parse(text).dump());
  }
}

TEST(Json, ReplacesHalfASurrogatePair) {
  for (const auto& [given, meant] : {std::pair{R"("cut \ud83d")", R"("cut \ufffd")"},
                                     {R"(["\uDE00\uD83D", "\udbff\u0041"])", R"(["\ufffd\ufffd", "\ufffdA"])"},
                                     {R"("\ud83d\ud83d\ude00\ude00")", R"("\ufffd\ud83d\ude00\ufffd")"},
                                     {R"({"\udc00": "\ud800\n"})", R"({"\ufffd": "\ufffd\n"})"},
                                     {R"("\\ud83d\\\ud83d\\ude00")", R"("\\ud83d\\\ufffd\\ude00")"},
                                     {R"("\ud7ff\ue000")", R"("\ud7ff\ue000")"}}) {
    EXPECT_EQ(parse_json(given, "text"), Json::parse(meant));
    EXPECT_TRUE(is_valid_json(given));
  }
  for (const char* text : {R"("\ud83")", R"("\ud83d\ude0")", R"("\ud83d)", R"(\ud83d)", R"("\ud83d\)"}) {
    EXPECT_TRUE(try_parse_json(text).is_discarded()) << text;
    EXPECT_FALSE(is_valid_json(text)) << text;
  }
}

TEST(Json, BoundsNesting) {
  EXPECT_EQ(parse_json(nested(kMaxJsonDepth), "body").dump(), nested(kMaxJsonDepth));
  EXPECT_TRUE(fails_with("body is nested more than", [] { parse_json(nested(kMaxJsonDepth + 1), "body"); }));
  EXPECT_TRUE(fails_with("body is nested more than", [] { parse_json(nested(1'000'000), "body"); }));
}

// Quadratic insertion would take minutes.
TEST(Json, ReadsAnObjectWithVeryManyKeys) {
  constexpr int kKeys = 300'000;
  std::string text = "{";
  for (int i = 0; i < kKeys; ++i) text += '"' + std::to_string(i) + "\":0,";
  text.back() = '}';
  EXPECT_EQ(parse_json(text, "vocabulary").size(), kKeys);
}

TEST(Json, SaysWhereTextIsMalformed) {
  EXPECT_TRUE(fails_with("body is not valid JSON at line 2, column 8", [] { parse_json("{\n  \"a\": ?}", "body"); }));
  EXPECT_TRUE(fails_with("out of range", [] { parse_json("1e999", "body"); }));
  for (const char* text : {"", "{} {}", "[1,]"}) EXPECT_THROW(parse_json(text, "body"), Error) << text;
}

TEST(Json, NeverQuotesTheOffendingText) {
  EXPECT_FALSE(fails_with("\xff", [] { parse_json("\"\xff\"", "body"); }));
  EXPECT_TRUE(fails_with("UTF-8", [] { parse_json("\"\xff\"", "body"); }));
}

TEST(Files, SkipsAByteOrderMarkInTextOnly) {
  const TemporaryFolder folder;
  const auto path = folder.write("config.json", "\xEF\xBB\xBF[1]");
  EXPECT_EQ(read_file(path).size(), 6);
  EXPECT_EQ(read_text_file(path), "[1]");
  EXPECT_EQ(read_json_file(path).dump(), "[1]");
}

TEST(Text, IsTheSameInEveryEncodingHoweverItIsCut) {
  using std::string_view_literals::operator""sv;
  for (const std::string_view bytes :
       {"é\n😀"sv, "\xEF\xBB\xBFé\n😀"sv, "\xFF\xFE\xE9\0\n\0\x3D\xD8\0\xDE"sv, "\xFE\xFF\0\xE9\0\n\xD8\x3D\xDE\0"sv,
        "\xFF\xFE\0\0\xE9\0\0\0\n\0\0\0\0\xF6\x01\0"sv}) {
    for (std::size_t size = 1; size <= bytes.size(); ++size) {
      TextDecoder decoder("it");
      std::string text;
      for (std::size_t at = 0; at < bytes.size(); at += size) text += decoder.decode(bytes.substr(at, size));
      EXPECT_EQ(text + decoder.decode("", true), "é\n😀");
    }
  }
  EXPECT_EQ(TextDecoder("it").decode("a\n"), "a\n");
}

TEST(Text, OtherBytesAreRefusedWithTheirLine) {
  using std::string_literals::operator""s;
  const TemporaryFolder folder;
  for (const auto& [bytes, cause] : {std::pair{"a\ncaf\xE9\n"s, "file is not valid UTF-8 at line 2"},
                                     {"a\n\xED\xA0\xBD"s, "file is not valid UTF-8 at line 2"},
                                     {"text\n\nb\0\n\0"s, "a NUL byte at line 3"},
                                     {"\xFF\xFE\n\0x"s, "file begins as UTF-16LE, but its line 2"},
                                     {"\xFE\xFF\0\n\xD8\x3D\0x"s, "file begins as UTF-16BE, but its line 2"}}) {
    const auto path = folder.write("file", bytes);
    EXPECT_TRUE(fails_with(cause, [&] { read_text_file(path); }));
  }
}

TEST(Files, AreKnownByEveryByte) {
  const TemporaryFolder folder;
  constexpr std::size_t kSize = (std::size_t{33} << 20) + 5;  // Enough for two threads.
  std::string bytes(kSize, 'a');
  const auto hash = [&](const char* name) { return hash_contents({{"weights", folder.write(name, bytes)}}); };
  std::set<std::uint64_t> hashes{hash("here"), hash("moved")};
  // Users' outputs store it.
  EXPECT_EQ(hashes, std::set<std::uint64_t>{16937263664863138783U});
  for (const std::size_t place : {std::size_t{0}, kSize / 3, kSize - 1}) {
    bytes[place] = 'b';
    EXPECT_TRUE(hashes.insert(hash("here")).second) << place;
  }
}

TEST(Files, NamesTheFileAndTheCause) {
  const TemporaryFolder folder;
  const auto pointer = folder.write("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(fails_with("tokenizer.json is a Git LFS pointer", [&] { read_json_file(pointer); }));
  EXPECT_TRUE(fails_with("absent: No such file", [&] { read_file(folder.path() / "absent"); }));
  EXPECT_TRUE(fails_with("Is a directory", [&] { read_file(folder.path()); }));
}

}  // namespace
}  // namespace outrider
