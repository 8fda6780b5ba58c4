# The sanitizers of the presets asan and tsan, which need Clang.
set(OUTRIDER_SANITIZER "" CACHE STRING "address (with undefined behaviour, and the fuzzers), thread, or empty for none")

if(NOT OUTRIDER_SANITIZER)
  return()
elseif(OUTRIDER_SANITIZER STREQUAL address)
  # The check of virtual tables opens a pipe, so it reports falsely in a process that is out of descriptors.
  set(sanitizer_flags -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  # An index beyond a container's size may still lie within its allocation.
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_compile_definitions(OUTRIDER_ADDRESS_SANITIZER)
elseif(OUTRIDER_SANITIZER STREQUAL thread)
  set(sanitizer_flags -fsanitize=thread)
else()
  message(FATAL_ERROR "OUTRIDER_SANITIZER must be address or thread, not ${OUTRIDER_SANITIZER}.")
endif()
add_compile_options(${sanitizer_flags})
add_link_options(${sanitizer_flags})
# A shared library finds the sanitizer's runtime in the program that loads it.
unset(OUTRIDER_NO_UNDEFINED)
