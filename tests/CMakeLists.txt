find_package(GTest REQUIRED)

foreach(folder base options checkpoint text device cache models sampling speculation engine server cli)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
