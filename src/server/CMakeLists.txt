find_package(Boost 1.81 CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
# Its CMake package would also require the libraries of its own HTTP server.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

outrider_library(server
  SOURCES
    adapter_registry.cpp api.cpp prompt_tokens.cpp serve.cpp service.cpp worker_pool.cpp
    chat/call_counter.cpp chat/chat_format.cpp chat/chat_params.cpp chat/chat_prompt.cpp chat/chat_request.cpp
    chat/completion_params.cpp chat/reply_options.cpp chat/reply_parsing.cpp chat/sectioned_format.cpp
    chat/strict_tools.cpp chat/tool_schemas.cpp chat/tools.cpp
    generation/generations.cpp generation/ledger.cpp generation/queue_limits.cpp
    http/capacity.cpp http/connection.cpp http/hosts.cpp http/request_parser.cpp http/server.cpp
    http/socket_file.cpp http/socket_transport.cpp http/target.cpp http/tls.cpp
    logs/rejection_log.cpp logs/request_log.cpp logs/stats_log.cpp
    messages/messages_format.cpp messages/messages_request.cpp messages/messages_tools.cpp
    metrics/engine_series.cpp metrics/metrics.cpp metrics/metrics_port.cpp metrics/process.cpp metrics/traffic.cpp
    openai/completion_format.cpp openai/logprobs_writer.cpp openai/openai_format.cpp openai/openai_request.cpp
    openai/structured_request.cpp openai/timings.cpp openai/tokens_format.cpp
    pooling/pooling_call.cpp
    responses/request_echo.cpp responses/response_store.cpp responses/responses_format.cpp responses/responses_input.cpp
    responses/responses_request.cpp responses/responses_tools.cpp responses/stored_call.cpp
    routes/chat_completions.cpp routes/chat_completions_batch.cpp routes/completions.cpp routes/detokenize.cpp
    routes/invocations.cpp routes/lora_adapters.cpp routes/messages.cpp routes/models.cpp routes/page.cpp
    routes/probes.cpp routes/development.cpp routes/responses.cpp routes/tokenize.cpp routes/tokenizer_info.cpp
    routes/embeddings.cpp routes/generate.cpp routes/scores.cpp
    routing/api_keys.cpp routing/cors.cpp routing/route_table.cpp routing/router.cpp
    traces/collector.cpp traces/otlp.cpp traces/span.cpp traces/trace_settings.cpp traces/tracer.cpp
    wire/api_error.cpp wire/base64.cpp wire/field.cpp wire/field_checks.cpp wire/json_values.cpp wire/json_writer.cpp wire/random_id.cpp
  PUBLIC outrider_base
  PRIVATE outrider_chat outrider_checkpoint outrider_engine outrider_grammar outrider_reply
    outrider_net Boost::headers OpenSSL::SSL PkgConfig::prometheus)
target_include_directories(outrider_server SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})

add_subdirectory(page)
