#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"
#include "server/pooling/pooling_call.h"
#include "server/routes/routes.h"
#include "server/wire/field_checks.h"

namespace outrider::server::routes {
namespace {

using Scores = std::function<std::vector<float>(std::span<const ChoiceDelta> results)>;

// Cohere's and Jina's clients may wrap each in an object.
std::vector<std::string> read_texts(const Field& field) {
  if (!field.is_string() && (!field.is_array() || field.is_blank()))
    field.expected("a string, or a list of at least one");
  std::vector<std::string> texts;
  for (const Field& item : field.is_string() ? std::vector{field} : field.items())
    texts.push_back((item.is_object() ? item["text"] : item).get<std::string>());
  return texts;
}

// Each document is scored against the one query, or against its own.
Scores add_pairs(PoolingCall& pooling, PoolingTask task, const std::vector<std::string>& queries,
                 const std::vector<std::string>& documents) {
  constexpr std::size_t kMostCopiedBytes = std::size_t{128} << 20;
  if (task != PoolingTask::kEmbed && queries.size() == 1 &&
      queries.front().size() * documents.size() > kMostCopiedBytes)
    reject("query",
           "the query's bytes times the number of documents is more than 128 MiB; shorten it, or split the request");
  const std::size_t embedded_queries = task == PoolingTask::kEmbed ? queries.size() : 0;
  for (std::size_t i = 0; i < embedded_queries; ++i) pooling.add_text(queries[i]);
  for (std::size_t i = 0; i < documents.size(); ++i)
    embedded_queries > 0 ? pooling.add_text(documents[i]) : pooling.add_pair(queries[i % queries.size()], documents[i]);
  return [=](std::span<const ChoiceDelta> results) {
    std::vector<float> scores;
    for (const ChoiceDelta& result : results.subspan(embedded_queries)) {
      const std::vector<float>& own = result.output.pooled;
      scores.push_back(embedded_queries > 0 ? cosine(results[scores.size() % embedded_queries].output.pooled, own)
                                            : own.front());
    }
    return scores;
  };
}

}  // namespace

void score(const Service& service, const Call& call) {
  using Names = std::pair<const char*, const char*>;
  constexpr std::array<Names, 4> kNames{
      {{"text_1", "text_2"}, {"data_1", "data_2"}, {"queries", "items"}, {"queries", "documents"}}};
  const Body body(call.request);
  const auto* names = std::ranges::find_if(kNames, [&](Names pair) { return static_cast<bool>(body[pair.second]); });
  const auto [first, second] = names == kNames.end() ? kNames.front() : *names;
  const PoolingTask task = scoring_task(service.engine.info());
  PoolingCall pooling(service, call, body, task, second);
  const std::vector<std::string> queries = read_texts(body[first]);
  const std::vector<std::string> documents = read_texts(body[second]);
  if (queries.size() != 1 && queries.size() != documents.size())
    reject(first, "{} must have one text, or as many as {}", first, second);
  pooling.start("score-", [scores_of = add_pairs(pooling, task, queries, documents)](JsonWriter& json, auto results) {
    json.key("data").begin_array();
    for (int index = 0; const float value : scores_of(results))
      json.begin_object().field("index", index++).field("object", "score").field("score", value).end_object();
    json.end_array();
  });
}

void rerank(const Service& service, const Call& call) {
  const Body body(call.request);
  const PoolingTask task = scoring_task(service.engine.info());
  PoolingCall pooling(service, call, body, task, "documents");
  std::vector<std::string> documents = read_texts(body["documents"]);
  const int top = body["top_n"] ? read_upper_bound(body["top_n"]) : 0;
  if (top < 0) reject("top_n", "top_n must be at least 0");
  const bool shows_documents = body["return_documents"].value_or(true);
  const Scores scores_of = add_pairs(pooling, task, {body["query"].get<std::string>()}, documents);
  pooling.start("rerank-", [=, documents = std::move(documents)](JsonWriter& json, auto results) {
    const std::vector<float> scores = scores_of(results);
    std::vector<int> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int index) { return scores[index]; });
    if (top > 0 && top < std::ssize(order)) order.resize(top);
    json.key("results").begin_array();
    for (const int index : order) {
      json.begin_object().field("index", index).field("relevance_score", scores[index]);
      if (shows_documents) json.key("document").begin_object().field("text", documents[index]).end_object();
      json.end_object();
    }
    json.end_array();
  });
}

}  // namespace outrider::server::routes
