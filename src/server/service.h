#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "outrider/engine.h"
#include "outrider/option_table.h"
#include "server/http/message.h"
#include "server/wire/field.h"

namespace outrider::server {

class AdapterRegistry;
class ApiError;
class Generations;
class Metrics;
class ResponseStore;

// What a request's `model` selects.
struct ServedModel {
  std::string name;
  const Tokenizer& tokenizer;
  const ChatTemplate& chat_template;
  const EngineInfo& info;
  int vocab_size;
  std::shared_ptr<Adapter> adapter;  // Null for the model itself.
};

// What the routes work with.
struct Service {
  const ServerOptions& options;
  const std::string& model_source;  // The Hub id or folder.
  std::int64_t started;             // In Unix time.
  Engine& engine;
  AdapterRegistry& adapters;
  Metrics& metrics;
  Generations& generations;
  const EngineOptions& engine_options;
  ResponseStore& responses;

  // The first served name if the field is absent. Throws ApiError for a name that is not served.
  ServedModel find_model(const Field& model) const;
  ApiError no_such_model(const std::string& name) const;
};

// Reading images takes long, and downloading them longer, so each has workers of its own.
enum class ImageWork : std::uint8_t { kNone, kDecoding, kDownloading };

// Thrown before a handler has changed anything, to have it run again on such a worker.
struct NeedsImageWorker : std::exception {
  explicit NeedsImageWorker(ImageWork needed) : work(needed) {}

  ImageWork work;
};

// One request, and the way to answer it.
struct Call {
  http::Request request;
  std::shared_ptr<http::Responder> responder;
  std::string id;  // From X-Request-Id, or random.
  bool send_id = false;
  std::int64_t tenant = 0;                         // Stands for its API key. Zero if the server has none.
  ImageWork image_work = ImageWork::kDownloading;  // The most that its thread may do.

  // From any thread, exactly once.
  void respond(http::Response response) const;
};

std::int64_t unix_time();

}  // namespace outrider::server
