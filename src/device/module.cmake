# A module shares C++ types with the program that loads it, so both carry a digest of the headers that declare them.
set(interface_headers
  include/outrider/error.h include/outrider/logprobs.h include/outrider/token.h
  src/base/block_format.h src/base/coded_matrix.h src/base/dtype.h src/base/host_tensor.h src/base/log.h
  src/device/activation.h src/device/buffer.h src/device/cuda/module.h src/device/device.h
  src/device/draft_tree.h src/device/forward_batch.h src/device/futures.h src/device/link.h src/device/operations.h
  src/device/paged_tensor.h src/device/recurrence.h src/device/selection.h src/device/sparse_operations.h
  src/device/stream_operations.h src/device/weight_spec.h)
set(digests "")
foreach(header ${interface_headers})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${OUTRIDER_ROOT}/${header})
  file(SHA256 ${OUTRIDER_ROOT}/${header} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest "${digests}")
string(SUBSTRING ${digest} 0 16 digest)
set(OUTRIDER_DEVICE_INTERFACE ${digest} CACHE INTERNAL "")

# outrider_cuda_module(NAME SOURCES...) defines lib/libNAME.so, which exports only the entry point.
function(outrider_cuda_module name)
  set(folder ${OUTRIDER_ROOT}/src/device/cuda)
  add_library(${name} MODULE ${ARGN} ${folder}/entry_point.cpp)
  set_source_files_properties(${folder}/entry_point.cpp PROPERTIES
    COMPILE_DEFINITIONS OUTRIDER_DEVICE_INTERFACE="${OUTRIDER_DEVICE_INTERFACE}")
  outrider_batch_sources(${name})
  target_link_libraries(${name} PRIVATE outrider_device ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE LINKER:--version-script=${folder}/exports.map ${OUTRIDER_NO_UNDEFINED})
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib LINK_DEPENDS ${folder}/exports.map)
endfunction()
