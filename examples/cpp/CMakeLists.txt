cmake_minimum_required(VERSION 3.25)
project(stream LANGUAGES CXX)

find_package(outrider REQUIRED)
add_executable(stream stream.cpp)
target_link_libraries(stream PRIVATE outrider::outrider)
