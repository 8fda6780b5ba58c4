outrider_library(cache SOURCES block_pool.cpp draft_blocks.cpp encoder_cache.cpp paging.cpp prefix_tree.cpp state_pool.cpp PUBLIC outrider_base)
