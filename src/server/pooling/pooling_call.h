#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "engine/pooling/pooling_prompts.h"
#include "server/generation/reply_format.h"
#include "server/service.h"
#include "server/wire/json_writer.h"

namespace outrider::server {

// What the routes of embeddings and scores share: the body's common fields, and the reply around its list.
class PoolingCall {
 public:
  // Writes the list's key and the list. It gets a result for each request, in order.
  using WriteList = std::function<void(JsonWriter& json, std::span<const ChoiceDelta> results)>;

  // `field` is the one that an input's faults are blamed on.
  PoolingCall(const Service& service, const Call& call, const Body& body, PoolingTask task, std::string field);

  // Those of `input`, or of `messages`.
  void add_inputs();
  void add_text(const std::string& text);
  void add_pair(const std::string& query, const std::string& document);

  // `id_prefix` is such as "embd-".
  void start(std::string_view id_prefix, WriteList write_list);

 private:
  void add(const std::function<Request()>& make);

  const Service& service_;
  const Call& call_;
  const Body& body_;
  std::string field_;
  ServedModel model_;
  Json template_kwargs_;
  PoolingPrompts prompts_;
  std::vector<Request> requests_;
  std::int64_t tokens_ = 0;
  std::int64_t values_ = 0;  // Of the reply.
};

}  // namespace outrider::server
