pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

add_executable(outrider
  bench_command.cpp cache_commands.cpp completion.cpp doctor_command.cpp main.cpp model_flags.cpp quantize_command.cpp
  run_batch_command.cpp serve_command.cpp signals.cpp talk_commands.cpp terminal.cpp train_command.cpp
  batch/custom_id.cpp batch/destination.cpp batch/file.cpp batch/fingerprint.cpp batch/fingerprint_v1.cpp batch/input.cpp
  batch/journal.cpp batch/model_identity.cpp batch/record_id.cpp batch/runner.cpp
  doctor/child_process.cpp doctor/speed_parts.cpp doctor/speed_report.cpp
  talk/conversation.cpp talk/fitting_format.cpp talk/paste_mode.cpp talk/piped_input.cpp talk/prompt_reader.cpp
  talk/reply_printer.cpp talk/slash_commands.cpp)
target_link_libraries(outrider PRIVATE
  outrider_bench outrider_client outrider_engine outrider_grammar_parser outrider_options outrider_prompts
  outrider_quantization outrider_server PkgConfig::libedit)
target_include_directories(outrider SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
outrider_batch_sources(outrider)
