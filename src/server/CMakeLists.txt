find_package(Boost 1.81 CONFIG REQUIRED)
find_package(CURL 7.66 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
# Its CMake package would also require the libraries of its own HTTP server.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

outrider_library(server
  SOURCES
    adapter_registry.cpp api.cpp api_error.cpp api_keys.cpp cors.cpp field.cpp generations.cpp json_writer.cpp
    ledger.cpp logprobs_writer.cpp metrics.cpp metrics_port.cpp openai_format.cpp openai_request.cpp random_id.cpp
    request_log.cpp route_table.cpp router.cpp serve.cpp service.cpp stats_log.cpp structured_request.cpp timings.cpp
    worker_pool.cpp
    http/capacity.cpp http/connection.cpp http/request_parser.cpp http/server.cpp http/socket_file.cpp
    http/socket_transport.cpp http/target.cpp http/tls.cpp
    metrics/engine_series.cpp metrics/process.cpp metrics/traffic.cpp
    routes/chat_completions.cpp routes/chat_completions_batch.cpp routes/completions.cpp routes/detokenize.cpp
    routes/invocations.cpp routes/lora_adapters.cpp routes/messages.cpp routes/models.cpp routes/page.cpp
    routes/probes.cpp routes/reset_prefix_cache.cpp routes/responses.cpp routes/tokenize.cpp routes/tokenizer_info.cpp
    traces/collector.cpp traces/otlp.cpp traces/span.cpp traces/trace_settings.cpp traces/tracer.cpp
  PUBLIC outrider_base
  PRIVATE outrider_checkpoint outrider_engine Boost::headers CURL::libcurl OpenSSL::SSL PkgConfig::prometheus)
target_include_directories(outrider_server SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})

foreach(folder chat messages page responses translation)
  add_subdirectory(${folder})
endforeach()
