outrider_test(options SOURCES options_test.cpp LIBRARIES outrider_options)
target_compile_definitions(options_test PRIVATE OPTIONS_PAGE="${OUTRIDER_ROOT}/docs/options.md")
