find_package(GTest REQUIRED)

foreach(folder base prompts options checkpoint text device cache grammar speculation engine)
  add_subdirectory(${folder})
endforeach()
