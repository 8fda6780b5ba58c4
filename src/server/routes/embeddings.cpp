#include <algorithm>
#include <bit>

#include "server/pooling/pooling_call.h"
#include "server/routes/routes.h"
#include "server/wire/base64.h"
#include "server/wire/field_checks.h"

namespace outrider::server::routes {
namespace {

bool wants_base64(const Body& body) {
  static_assert(std::endian::native == std::endian::little);
  read_one_of(body["embed_dtype"], {"float32"}, "float32");
  read_one_of(body["endianness"], {"native", "little"}, "native");
  return read_one_of(body["encoding_format"], {"float", "base64"}, "float") == "base64";
}

void write_floats(JsonWriter& json, std::span<const float> values) {
  json.begin_array();
  for (const float value : values) json.value(value);
  json.end_array();
}

void write_base64(JsonWriter& json, std::span<const float> values) { json.value(to_base64(std::as_bytes(values))); }

// Calls write(result) within an object that has the result's index.
template <typename Write>
PoolingCall::WriteList list_of(Write write) {
  return [write](JsonWriter& json, std::span<const ChoiceDelta> results) {
    json.key("data").begin_array();
    for (const ChoiceDelta& result : results) {
      write(json.begin_object().field("index", result.output.index), result);
      json.end_object();
    }
    json.end_array();
  };
}

}  // namespace

void embeddings(const Service& service, const Call& call) {
  const Body body(call.request);
  const auto write_vector = wants_base64(body) ? write_base64 : write_floats;
  PoolingCall pooling(service, call, body, PoolingTask::kEmbed, "input");
  pooling.add_inputs();
  pooling.start("embd-", list_of([=](JsonWriter& json, const ChoiceDelta& result) {
                  write_vector(json.field("object", "embedding").key("embedding"), result.output.pooled);
                }));
}

void classify(const Service& service, const Call& call) {
  const Body body(call.request);
  PoolingCall pooling(service, call, body, PoolingTask::kClassify, "input");
  pooling.add_inputs();
  const std::vector<std::string>& labels = service.engine.info().pooling.value().labels;
  pooling.start("classify-", list_of([&labels](JsonWriter& json, const ChoiceDelta& result) {
                  const std::vector<float>& probs = result.output.pooled;
                  const auto best = std::ranges::max_element(probs) - probs.begin();
                  json.field("label", best < std::ssize(labels) ? labels[best] : "LABEL_" + std::to_string(best));
                  write_floats(json.field("num_classes", probs.size()).key("probs"), probs);
                }));
}

void pooling(const Service& service, const Call& call) {
  const Body body(call.request);
  const bool as_base64 = wants_base64(body);
  const PoolingTask task = body["task"] ? read_pooling_task(body["task"].get<std::string>())
                                        : service.engine.info().pooling.value_or(PoolingInfo{}).task;
  PoolingCall pooling(service, call, body, task, "input");
  pooling.add_inputs();
  pooling.start("pool-", list_of([=](JsonWriter& json, const ChoiceDelta& result) {
                  const std::span<const float> values = result.output.pooled;
                  json.field("object", "pooling").key("data");
                  if (as_base64) return write_base64(json, values);
                  if (task != PoolingTask::kTokenEmbed) return write_floats(json, values);
                  const std::size_t width = values.size() / result.usage.prompt_tokens;
                  json.begin_array();
                  for (std::size_t first = 0; first < values.size(); first += width)
                    write_floats(json, values.subspan(first, width));
                  json.end_array();
                }));
}

}  // namespace outrider::server::routes
