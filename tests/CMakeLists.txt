find_package(GTest REQUIRED)

foreach(folder base media prompts options checkpoint text device parallel cache grammar models speculation engine cuda fuzz)
  add_subdirectory(${folder})
endforeach()
