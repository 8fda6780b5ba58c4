find_package(Boost 1.81 CONFIG REQUIRED)
# Its CMake package would also require the libraries of its own HTTP server.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

outrider_library(server
  SOURCES
    adapter_registry.cpp api.cpp
    api_error.cpp field.cpp generations.cpp json_writer.cpp logprobs_writer.cpp metrics.cpp
    openai_format.cpp openai_request.cpp router.cpp serve.cpp service.cpp stats_log.cpp structured_request.cpp
    worker_pool.cpp
    http/connection.cpp http/server.cpp
    routes/chat_completions.cpp routes/completions.cpp routes/detokenize.cpp routes/models.cpp routes/probes.cpp
    routes/chat_completions_batch.cpp routes/lora_adapters.cpp routes/messages.cpp routes/page.cpp routes/responses.cpp
    routes/tokenize.cpp
  PUBLIC outrider_base
  PRIVATE outrider_engine Boost::headers PkgConfig::prometheus)

foreach(folder chat messages page responses)
  add_subdirectory(${folder})
endforeach()
