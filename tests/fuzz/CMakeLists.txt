# With the address sanitizer these programs are libFuzzer's. In any other build they only replay the files that they are
# given.
add_library(fuzz_harness STATIC harness.cpp)
target_include_directories(fuzz_harness PUBLIC ${OUTRIDER_ROOT}/tests)
target_link_libraries(fuzz_harness PUBLIC outrider_base)

if(OUTRIDER_SANITIZER STREQUAL address)
  # Only the libraries that hold parsers report their coverage.
  foreach(library base media prompts checkpoint text chat reply grammar sampling server)
    target_compile_options(outrider_${library} PRIVATE
      -fsanitize=fuzzer-no-link -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/uncovered.txt)
  endforeach()
  target_link_options(fuzz_harness INTERFACE -fsanitize=fuzzer)
  add_library(fuzz_text_mutator OBJECT text_mutator.cpp)
  target_link_libraries(fuzz_text_mutator PRIVATE fuzz_harness)
else()
  target_sources(fuzz_harness PRIVATE replay.cpp)
  target_compile_options(fuzz_harness PUBLIC -O0)
  add_library(fuzz_text_mutator INTERFACE)
endif()

function(outrider_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_harness ${ARGN})
endfunction()

outrider_fuzzer(gguf outrider_chat outrider_checkpoint outrider_text)
outrider_fuzzer(image outrider_media)
outrider_fuzzer(pickle outrider_checkpoint)
outrider_fuzzer(prompts fuzz_text_mutator outrider_prompts)
outrider_fuzzer(reply fuzz_text_mutator outrider_reply outrider_text)
outrider_fuzzer(request fuzz_text_mutator outrider_engine outrider_server)
add_dependencies(fuzz_request outrider)  # It parses the grammars.
outrider_fuzzer(safetensors fuzz_text_mutator outrider_checkpoint)
outrider_fuzzer(template fuzz_text_mutator outrider_chat outrider_text)
outrider_fuzzer(tokenizer fuzz_text_mutator outrider_text)
