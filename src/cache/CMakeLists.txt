outrider_library(cache
  SOURCES
    block_pool.cpp
    disk_store.cpp
    draft_blocks.cpp
    encoder_cache.cpp
    offload_store.cpp
    paging.cpp
    prefix_tree.cpp
    state_pool.cpp
  PUBLIC outrider_base)
target_include_directories(outrider_cache SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
