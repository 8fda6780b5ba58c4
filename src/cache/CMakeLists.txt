outrider_library(cache SOURCES block_pool.cpp PUBLIC outrider_base)
