outrider_test(options SOURCES options_test.cpp vllm_flags_test.cpp vllm_variables_test.cpp LIBRARIES outrider_options)
target_compile_definitions(options_test PRIVATE
  OPTIONS_PAGE="${OUTRIDER_ROOT}/docs/options.md" VLLM_FLAGS="${CMAKE_CURRENT_SOURCE_DIR}/vllm_flags.txt"
  VLLM_VARIABLES="${CMAKE_CURRENT_SOURCE_DIR}/vllm_variables.txt")
